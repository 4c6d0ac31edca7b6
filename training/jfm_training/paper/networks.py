r"""The two backbones of the paper's Appendix B, and the field :math:`J(x_\tau, x_t, q_t)` around them."""

import torch
from torch import Tensor, nn

from jfm_training.paper.method import Backbone

JOINT_TYPES = 32


class Block(nn.Module):
    """A pre-norm transformer block on tokens of shape (J, B, W)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, z: Tensor) -> Tensor:
        z = z + self.attend(self.attention_norm(z))
        out: Tensor = z + self.feed_forward(z)
        return out

    def attend(self, z: Tensor) -> Tensor:
        """`self.attention(z, z, z)`, with the batch as the last axis.

        Torch's own route multiplies thousands of 3 × 4 matrices one by one; this one vectorises over them.
        """
        attention, tokens = self.attention, int(z.shape[0])
        width, heads, size = attention.embed_dim, attention.num_heads, attention.head_dim
        packed = torch.addmm(
            attention.in_proj_bias[:, None], attention.in_proj_weight, z.reshape(-1, width).T
        )
        query, key, value = packed.reshape(3, heads, size, tokens, -1).unbind()
        scores = (query.unsqueeze(3) * key.unsqueeze(2)).sum(1) * size**-0.5  # (heads, J, J, B)
        mixed = (scores.softmax(2).unsqueeze(1) * value.unsqueeze(2)).sum(3)  # (heads, size, J, B)
        out: Tensor = attention.out_proj(mixed.reshape(width, -1).T)
        return out.reshape(tokens, -1, width)


class Lstm(nn.Module):
    """Stacked LSTM layers that run along the finger, palm outward, on tokens of shape (J, B, W)."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, layers)

    def forward(self, z: Tensor) -> Tensor:
        out: Tensor = self.lstm(z)[0]
        return out


class JacobianNetwork(nn.Module):
    """Rows [x_τ, x_t, q_t] to J, shape (d, m), flattened by rows.

    A token is `token_width` pose channels of x_τ and of x_t, with its own servo where there are as many
    servos as tokens, else with all of them. It gives those channels' rows of J. Inputs and J are scaled to
    the training data, so that the learning rate means the same in any unit.
    """

    centre: Tensor
    spread: Tensor
    gain: Tensor

    def __init__(self, backbone: Backbone, *, pose: int, servos: int, token_width: int) -> None:
        super().__init__()
        self.input_width, self.shape = 2 * pose + servos, (pose, servos)
        tokens = pose // token_width
        own, q = torch.arange(pose).reshape(tokens, -1), 2 * pose + torch.arange(servos)
        self.columns = torch.cat(
            [own, pose + own, q[:, None] if servos == tokens else q.expand(tokens, -1)], 1
        )
        width = 64 if backbone == "transformer" else 128
        self.project = nn.Linear(self.columns.shape[1], width)
        self.joint_type = nn.Embedding(max(JOINT_TYPES, tokens), width)
        self.encoder = (
            nn.Sequential(Block(width, 16), Block(width, 16)) if backbone == "transformer" else Lstm(width, 2)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, token_width * servos))
        self.register_buffer("centre", torch.zeros(self.input_width))
        self.register_buffer("spread", torch.ones(self.input_width))
        self.register_buffer("gain", torch.ones(()))

    def forward(self, rows: Tensor) -> Tensor:
        tokens = ((rows - self.centre) / self.spread)[:, self.columns].transpose(0, 1)
        z = self.project(tokens) + self.joint_type.weight[: len(self.columns), None]
        out: Tensor = self.head(self.encoder(z))
        return out.transpose(0, 1).flatten(1) * self.gain

    def jacobian(self, x_tau: Tensor, x_t: Tensor, q_t: Tensor) -> Tensor:
        """Shape (B, d, m)."""
        return self.forward(torch.cat([x_tau, x_t, q_t], 1)).reshape(-1, *self.shape)

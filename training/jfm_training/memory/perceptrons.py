"""Small networks side by side, which train as quickly as one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

WARM_UP_STEPS, ROUND_STEPS = 50, 250
BATCH = 384  # examples in a step, of all members together


class Schedule(NamedTuple):
    steps: int
    rate: float
    report: Callable[[int, float], None]  # takes the steps done since its last call, and the latest loss


class Perceptrons(nn.Module):
    """(B, inputs) to (members, B, outputs), through two hidden layers. They start at zero."""

    def __init__(self, members: int, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        sizes = [(inputs, width), (width, width), (width, outputs)]
        self.weights = nn.ParameterList(torch.randn(members, a, b) / math.sqrt(3 * a) for a, b in sizes)
        self.biases = nn.ParameterList(torch.zeros(members, 1, b) for _, b in sizes)
        nn.init.zeros_(self.weights[-1])
        self._members = members
        self.requires_grad_(False)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = inputs.expand(self._members, -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases)):
            hidden = torch.baddbmm(bias, nn.functional.silu(hidden) if layer else hidden, weight)
        return hidden

    def learn(
        self,
        inputs: Tensor,
        targets: Tensor,
        shown: Tensor,
        schedule: Schedule,
        *,
        huber: float,
        decay: float,
    ) -> None:
        """Fit each member to its `targets` (members, n, outputs) where it is `shown` (members, n) them."""
        rows, members, steps = (
            [each.nonzero()[:, 0] for each in shown],
            torch.arange(len(shown)),
            schedule.steps,
        )
        self.requires_grad_(True)
        optimiser = torch.optim.AdamW(self.parameters(), betas=(0.9, 0.98), weight_decay=decay, fused=True)
        for first in range(0, steps, ROUND_STEPS):
            size = min(ROUND_STEPS, steps - first), BATCH // len(rows)
            picks = torch.stack([own[torch.randint(len(own), size)] for own in rows], dim=1)
            for step, pick, wanted in zip(range(first, steps), picks, targets[members[:, None], picks]):
                share = min(1, (step + 1) / WARM_UP_STEPS) * (1 - step / steps)
                optimiser.param_groups[0]["lr"] = share * schedule.rate
                optimiser.zero_grad()
                batch = inputs.index_select(0, pick.flatten()).reshape(*pick.shape, -1)
                loss = nn.functional.huber_loss(self(batch), wanted, delta=huber)
                torch.autograd.backward(loss)
                optimiser.step()
            schedule.report(len(picks), loss.item())
        self.requires_grad_(False)

import numpy as np
import pytest
import torch

from jfm_training.paper.fit import Schedule, Transitions, loss
from jfm_training.paper.method import Method
from jfm_training.paper.networks import Block, JacobianNetwork


def test_a_block_equals_torchs_pre_norm_encoder_layer_in_values_and_gradients():
    torch.manual_seed(0)
    ours = Block(64, 16).double()
    stock = torch.nn.TransformerEncoderLayer(64, 16, 128, 0.0, "gelu", batch_first=True, norm_first=True)
    torch.nn.init.normal_(ours.attention.in_proj_bias)
    stock.norm1, stock.self_attn = ours.attention_norm, ours.attention
    stock.norm2, stock.linear1, _, stock.linear2 = ours.feed_forward
    z = torch.randn(3, 5, 64, dtype=torch.float64)
    outputs = ours(z), stock(z)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.sin().sum(), list(ours.parameters())) for out in outputs)
    )


@pytest.mark.parametrize(
    ("backbone", "width", "encoder"),
    [("transformer", 64, 2 * (4 * 64 * 65 + 128 * 65 + 64 * 129 + 4 * 64)), ("lstm", 128, 2 * 4 * 128 * 258)],
)
def test_the_networks_have_the_sizes_of_appendix_b(backbone, width, encoder):
    network = JacobianNetwork(backbone, pose=9, servos=3, token_width=3)
    assert network.columns[1].tolist() == [3, 4, 5, 12, 13, 14, 19]
    assert sum(p.numel() for p in network.parameters()) == (7 + 1 + 32 + 2) * width + encoder + 9 * (
        width + 1
    )
    assert network.jacobian(torch.zeros(4, 9), torch.zeros(4, 9), torch.zeros(4, 3)).shape == (4, 9, 3)


def test_the_losses_are_equations_3_to_5():
    torch.manual_seed(0)
    network = JacobianNetwork("transformer", pose=2, servos=3, token_width=1)
    x, q, dx, dq = batch = Transitions(*(torch.randn(6, width) for width in (2, 3, 2, 3)))
    tau = torch.rand(6, 1)

    def mse(jacobian):
        return (dx - torch.bmm(jacobian, dq[..., None])[..., 0]).square().sum(1).mean()

    start, end = network.jacobian(x + tau * dx, x, q), network.jacobian(x + tau * dx, x + dx, q + dq)
    expected = mse(start) + 3 * (start - end).square().sum((1, 2)).mean()
    torch.testing.assert_close(loss(network, batch, tau, Method(consistency=3), 1.0), expected)
    torch.testing.assert_close(
        loss(network, batch, tau, Method(flow=False), 1.0), mse(network.jacobian(x, x, q))
    )


def test_the_schedule_is_the_papers_and_keeps_its_shape_when_shortened():
    full, short = Schedule.of(8000, None), Schedule.of(8000, 2500)
    assert full.steps == 800 * 32
    np.testing.assert_allclose([full.rate(step) for step in (0, 3000, 10**6)], [1e-7, 1e-4, 5e-6])
    np.testing.assert_allclose([short.rate(s) for s in (150, 2400)], [full.rate(s) for s in (1500, 24000)])
    assert [done for done in range(1, full.steps + 1) if full.is_due(done, 50)] == list(
        range(1600, 25601, 1600)
    )

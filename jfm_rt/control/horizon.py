r"""The linear part of the mechanics, unrolled over the predictive controller's horizon.

The servos follow the *drive* :math:`u`, the goal less what load and friction take of it. The joints obey

.. math:: M\ddot\theta + B\dot\theta + K\theta = P\tilde q + n(t)

with the mechanics' own matrices at mid-range. All that those leave out is in the torque :math:`n`, which the
controller evaluates along the path that it wants. So the matrices never change, and on that path are right.

Each quantity here is linear in the unknowns and the knowns, and is held as its coefficients: an array whose
last axis runs over all of them.
"""

import math
from typing import NamedTuple

import numpy as np

from jfm_rt.arrays import Array, interpolate
from jfm_rt.field.mechanics import STEP_S, Mechanics
from jfm_rt.field.parameters import LAGS

HORIZON = 2.2  # in lags of the loop
FEWEST_STEPS, USUAL_STEPS = 6, 18
KNOTS = (0, 0.12, 0.3, 0.55, 1)  # as shares of the horizon
NODES = 9


class Grid:
    """Times in [s] from now.

    Attributes:
        times: Whole periods apart, by `step`.
        knots: The plan, which is straight in between.
        nodes: Where the forecast is compared with the target and the limits.
    """

    def __init__(self, lag: float, period: float) -> None:
        """`lag` is the time from a goal to the glove's showing it."""
        self.lag, self.period = lag, period
        self.step = period * max(1, round(HORIZON * lag / USUAL_STEPS / period))
        steps = max(FEWEST_STEPS, round(HORIZON * lag / self.step))
        self.times = self.step * np.arange(steps + 1)
        self.knots = self.step * np.unique(np.round(np.multiply(KNOTS, steps - 1)))
        self.nodes = np.linspace(0, self.times[-1], NODES)


class Unknowns(NamedTuple):
    plan: Array  # (m, knots) the drive
    settling: Array  # (m,) σ
    overload: Array  # (m,) how far the plan passes a tendon's limits, where it must
    overrun: Array  # (n,) and a joint's


class Knowns(NamedTuple):
    angle: Array  # (n,) θ now
    speed: Array
    q: Array  # (m,)
    turning: Array  # (m,) its speed
    ahead: Array  # (LAGS m,) as in `mechanics.Finger`
    last: Array  # (m,) the drive of one step ago
    before: Array  # and of two
    error: Array  # (n,) e
    stretch: Array  # (m,) now, within its limits
    torque: Array  # (n, nodes) n(t)
    wanted: Array  # (n, nodes)
    unstretched: Array  # (m, nodes) q̃ - p' θ at which a cord is just taut
    one: Array


class Forecast(NamedTuple):
    drive: Array  # (m, times)
    turning: Array  # (m, times)
    angle: Array  # (n, nodes)
    taut: Array  # (m, nodes) the q̃ at which each cord is just taut
    stretch: Array


def variables(m: int, n: int, grid: Grid) -> tuple[Unknowns, Knowns]:
    """Each as its own coefficients."""
    shapes = [(m, len(grid.knots)), (m,), (m,), (n,), (n,), (n,), (m,), (m,), (LAGS * m,), (m,), (m,)]
    shapes += [(n,), (m,), (n, NODES), (n, NODES), (m, NODES), (1,)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    units = [unit.reshape(*shape, -1) for unit, shape in zip(np.split(np.eye(ends[-1]), ends[:-1]), shapes)]
    return Unknowns(*units[:4]), Knowns(*units[4:])


def between(times: Array, knots: Array, values: Array) -> Array:
    """`values` (channels, knots, coefficients) at other times, along straight lines."""
    found: Array = interpolate(times, knots, np.eye(len(knots))) @ values
    return found


def unroll(mechanics: Mechanics, grid: Grid, plan: Array, known: Knowns) -> Forecast:
    substeps = math.ceil(grid.step / STEP_S - 1e-6)
    dt = grid.step / substeps
    times = dt * np.arange(len(grid.times) * substeps)
    # A goal is held for a period. Within a substep of several periods, their mean counts.
    sent = (
        grid.period * np.floor(times / grid.period + 1e-6)
        if grid.period > dt
        else times + (dt - grid.period) / 2
    )
    drive, torques = between(sent, grid.knots, plan), between(times, grid.nodes, known.torque)
    (angle, speed, q, turning, ahead), rows = known[:5], []
    for step in range(torques.shape[1]):
        seen = mechanics.seen(q, ahead)
        rows.append((turning, seen, angle))
        torque = mechanics.pulling @ seen - mechanics.stiffness @ angle + torques[:, step]
        speed = speed + dt * mechanics.mobility @ (torque - mechanics.damping @ speed)
        turning = mechanics.drive.accelerated(turning, drive[:, step] - q, dt)
        angle, q, ahead = angle + dt * speed, q + dt * turning, mechanics.lagged(ahead, dt * turning, dt)
    turning, seen, angle = (np.stack(each, axis=1) for each in zip(*rows[::substeps]))
    seen, angle = (between(grid.nodes, grid.times, each) for each in (seen, angle))
    taut = np.tensordot(mechanics.arms, angle, 1) + known.unstretched
    return Forecast(between(grid.times, grid.knots, plan), turning, angle, taut, seen - taut)

r"""The predictive controller's one QP, over the plan :math:`u` and the excesses :math:`\epsilon` over limits:

.. math:: \min\ \operatorname{mean} \|\theta - r\|^2 + \operatorname{mean} \|\lambda\,\ddot u\|^2
          + \|C\sigma - e\|^2 + \|W\epsilon\|^2

within the limits on travel, speed, tension and joints. :math:`\lambda` is the error that the model makes per
acceleration of the goals, so the first two terms add up to the error that is to be expected.

The third finds how much of the present error :math:`e` any change of stretch :math:`\sigma` could close, and
the next tick's :math:`r` asks for no more. A plan that aimed further would for ever wind up for a throw.

Only the knowns change from tick to tick. So the unknowns are counted from the plan that would be best with no
limits, in units that make the cost :math:`\|z\|^2`, and all that is left to a tick is to move the bounds.
"""

from typing import NamedTuple

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.control.horizon import Forecast, Grid, Knowns, Unknowns, between, unroll, variables
from jfm_rt.control.limits import CLOSING_LAGS, Limits
from jfm_rt.control.qp import Problem
from jfm_rt.field.mechanics import Mechanics

CHECKS = 3  # of tension and joints along a plan
PASSING = 1.1  # on the way, a forecast of tension may be this much over what may last
EXCESS_COST = 30.0  # W: passing a limit costs as much as an error so many times as large
IDLE_LOAD, SHARING_COST = 0.25, 0.03  # of tendons that a finger has to spare
RIDGE = 0.01  # on σ, of which spare tendons leave many that are alike

Constraint = tuple[
    Array, Array, Array
]  # values (channels, times, coefficients), and their bounds (channels,)


class Linear(NamedTuple):
    """Values that are `of_solution @ z + of_knowns @ knowns`."""

    of_solution: Array
    of_knowns: Array


class Programme:
    """A tick sets `bounds`, the problem's l and then its u, to `lower - used @ knowns` and likewise.

    Attributes:
        first: (rows, m) what the bounds on the first drive add to those.
        margin: (rows, n) what a further margin from each joint's limits takes from both sides.
        carried: What the next tick needs of this one's solution: the first drive, the servos' speed that
            follows it, the error that is in reach, and the cords' stretch at the later nodes.
    """

    def __init__(self, mechanics: Mechanics, grid: Grid, limits: Limits) -> None:
        unknown, known = variables(mechanics.m, mechanics.n, grid)
        forecast = unroll(mechanics, grid, unknown.plan, known)
        cost = _rows(_costs(mechanics, grid, limits, unknown, known, forecast))
        constraints = _constraints(mechanics, grid, limits, unknown, known, forecast)

        size = len(_rows(list(unknown)))
        root = np.linalg.cholesky(cost[:, :size].T @ cost[:, :size])
        units = np.linalg.inv(root).T
        unlimited = -units @ units.T @ cost[:, :size].T @ cost[:, size:]

        def condensed(parts: list[Array]) -> Linear:
            values = _rows(parts)
            return Linear(values[:, :size] @ units, values[:, :size] @ unlimited + values[:, size:])

        turning = between(np.array([grid.period + grid.step]), grid.times, forecast.turning)
        beyond = known.error - limits.bending @ unknown.settling
        self.carried = condensed([unknown.plan[:, 0], turning, beyond, forecast.stretch[:, 1:]])
        values, *sides = zip(*constraints.values())
        rows = condensed(list(values))
        scale = 1 / np.linalg.norm(rows.of_solution, axis=1, keepdims=True)
        self.first, self.used = scale * np.eye(len(scale), mechanics.m), scale * rows.of_knowns
        self.lower, self.upper = (
            scale
            * np.concatenate([bound.repeat(each.shape[1]) for each, bound in zip(values, side)])[:, None]
            for side in sides
        )
        ends = np.cumsum([each[..., 0].size for each in values]).tolist()
        self.margin = np.zeros((len(scale), mechanics.n))
        self.bounds = np.zeros(2 * len(scale))
        lower, upper = np.split(self.bounds, 2)
        named = dict(zip(constraints, map(slice, [0, *ends], ends)))
        self.margin[named["joints"]] = scale[named["joints"]] * np.eye(mechanics.n).repeat(CHECKS, axis=0)
        self.problem = Problem(
            np.eye(size), np.zeros(size), scale * rows.of_solution, lower, upper, named, bounds_only=True
        )


def _costs(
    mechanics: Mechanics, grid: Grid, limits: Limits, unknown: Unknowns, known: Knowns, forecast: Forecast
) -> list[Array]:
    """Whose squares add up to the cost. All are in [rad] of the joints."""
    drive = np.concatenate([known.before[:, None], known.last[:, None], forecast.drive[:, :-1]], axis=1)
    leverage = np.linalg.norm(mechanics.jacobian, axis=0)[:, None].clip(0.1)
    # Pulls that move no joint. Rounding must not couple the fingers, which would fill the QP's matrices.
    spare = np.eye(mechanics.m) - np.linalg.pinv(mechanics.jacobian) @ mechanics.jacobian
    spare *= np.abs(mechanics.arms) @ np.abs(mechanics.arms).T > 0
    return [
        _mean(forecast.angle[:, 1:] - known.wanted[:, 1:]),
        _mean(mechanics.parameters.roughness[..., None] * np.diff(drive, 2, axis=1) / grid.step**2),
        SHARING_COST * spare @ (forecast.stretch[:, -1] - IDLE_LOAD * limits.tightest[:, None] * known.one),
        limits.bending @ unknown.settling - known.error,
        RIDGE * leverage * unknown.settling,
        EXCESS_COST * leverage * unknown.overload,
        EXCESS_COST * unknown.overrun,
    ]


def _constraints(
    mechanics: Mechanics, grid: Grid, limits: Limits, unknown: Unknowns, known: Knowns, forecast: Forecast
) -> dict[str, Constraint]:
    # A goal is judged by what it does once it acts. Else a plan could put its limits off for ever.
    acting = float(np.median(mechanics.parameters.servo_lag[:, 0] + mechanics.delay)) + grid.period / 2
    sent = np.linspace(0, max(grid.nodes[-1] - acting, grid.step), CHECKS)
    stretch = between(sent, grid.times, forecast.drive) - between(sent + acting, grid.nodes, forecast.taut)
    # A joint may close only a share of its gap to a limit, so a forecast that is too small does no harm.
    share, now = -np.expm1(-(sent + acting) / (CLOSING_LAGS * grid.lag)), known.angle[:, None]
    heading = now + (between(sent + acting, grid.nodes, forecast.angle) - now) / share[:, None]
    speeds, nothing = np.diff(unknown.plan, axis=1) / np.diff(grid.knots)[:, None], np.zeros(mechanics.m)
    overload, overrun = unknown.overload[:, None], unknown.overrun[:, None]
    return {
        "first goal": (unknown.plan[:, :1], nothing, nothing),
        "speed": (speeds, -limits.speed, limits.speed),
        "travel": (unknown.plan[:, -1:] + overload, -limits.travel, limits.travel),
        "tension": (stretch + overload, limits.slackest, PASSING * limits.tightest),
        "joints": (heading + overrun, limits.low, limits.high),
        "joints at rest": (
            now + (limits.bending @ unknown.settling)[:, None] + overrun,
            limits.low,
            limits.high,
        ),
        "tension at rest": ((known.stretch + unknown.settling)[:, None], limits.slackest, limits.tightest),
    }


def _rows(parts: list[Array]) -> Array:
    return np.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])


def _mean(values: Array) -> Array:
    """Scaled so that the sum of squares is a mean over time."""
    scaled: Array = values / np.sqrt(values.shape[1])
    return scaled

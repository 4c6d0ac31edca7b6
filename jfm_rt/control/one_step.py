r"""The paper's Eq. 8, solved every tick:

.. math:: \min_{\Delta q} \|J \Delta q - \Delta x^*\|^2 + \lambda^2 \|\Delta q\|^2

The servos follow late, so asking for the whole error each tick would ring. :math:`\Delta x^*` is the share of
it that the loop's lag allows, and :math:`\Delta q` is added to the last goal.

With no forecast, the limits are on this step. Goals stay between slack and tight, and a step may close only a
share of the gap that the motion already under way will leave to a joint's limit.
"""

import math
from collections.abc import Sequence
from operator import add

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.control.base import Setup
from jfm_rt.control.limits import CLOSING_LAGS, MARGIN, Limits
from jfm_rt.control.linear import linear_fingers
from jfm_rt.control.qp import Problem
from jfm_rt.estimation.state import State
from jfm_rt.rig.calibration import Calibration
from jfm_rt.safety.witnesses import clip

EXCESS_COST = 10.0  # passing a joint's limit costs as much as an error so many times as large
STRAY = 0.7  # the largest error that is acted on, in gaps to the nearest limit
SPARE_LEAD = 0.05  # [rad] beyond what a servo needs at top speed and full load
SPARE_SLACK = 0.1  # in stretches, since nothing foresees when a tendon will be needed


class OneStep:
    """The controller that the paper describes. Its unknowns are Δq, then each joint's excess over its limits.

    Args:
        gain: Error closed per lag of the loop. More is quicker, and rings.
        damping: λ, relative to the Jacobian's size. More is calmer, and slower in weak directions.
    """

    look = np.empty(0)

    def __init__(self, setup: Setup, *, gain: float = 0.7, damping: float = 0.07) -> None:
        rig, calibration, linear = setup.rig, setup.calibration, linear_fingers(setup.rig, setup.calibration)
        m, n, d, period = len(rig.tendons), len(rig.joints), len(rig.pose_names), 1 / rig.rate_hz
        limits, size = Limits.of(rig, calibration), max(finger.size for finger in linear)
        self._fingers, self._share = rig.fingers, gain * period / (limits.lag + period / 2)

        # [J, 0 | -Δx*] over the diagonal of λ and the excess cost: one product of it holds the whole cost.
        self._stacked, self._queries = np.zeros((d + m + n, m + n + 1)), []
        jacobian, diagonal = np.zeros((n, m)), np.full(m + n, EXCESS_COST * size)
        for i, finger in enumerate(rig.fingers):
            block = np.ix_(finger.pose, finger.tendons)
            self._stacked[block] = linear[i].jacobian + 1e-9  # a field may fill what calibration found empty
            jacobian[np.ix_(finger.joints, finger.tendons)] = calibration.fingers[i].jacobian
            diagonal[finger.tendons] = damping * linear[i].size
            if setup.field:
                places = np.ravel_multi_index(block, self._stacked.shape)
                self._queries.append((setup.field.fingers[i].query(), finger.tendons, finger.pose, places))
        self._stacked[d:, :-1] = np.diag(diagonal)
        self._excess, self._scale = self._stacked[:d, -1], 1 / size**2
        self._product = self._stacked.T @ self._stacked[:, :-1] * self._scale

        self._steps, self._bounds = _StepLimits(limits, calibration, jacobian, size), np.zeros((2, m + n))
        rows = np.block([[np.eye(m, m + n)], [jacobian / size, np.eye(n)]])
        named = {"first goal": slice(0, m), "joints": slice(m, m + n)}
        lower, upper = self._bounds
        self.problems = [Problem(self._product[:-1], self._product[-1], rows, lower, upper, named)]

    def start(self, state: State) -> None:
        self._steps.start(state)

    def build(self, state: State, target: Sequence[float], ahead: Array) -> Problem:
        q, x, stacked = state.q, state.x, self._stacked
        for query, tendons, pose, places in self._queries:
            stacked.put(places, query(state.dt, [q[i] for i in tendons], [x[i] for i in pose]))
        lower, upper, gaps = self._steps.update(state)
        self._bounds[...] = lower, upper
        excess = [now - wanted for wanted, now in zip(target, x)]
        for finger in self._fingers:
            # Any motion of a finger may go astray into a joint that is near a limit.
            most = STRAY * max(min([gaps[j] for j in finger.joints]) + MARGIN, MARGIN / 4)
            share = self._share * most / max(most, math.hypot(*[excess[i] for i in finger.pose]))
            for i in finger.pose:
                excess[i] *= share
        self._excess[...] = excess
        stacked.T.dot(stacked[:, :-1], self._product)
        self._product *= self._scale
        return self.problems[0]

    def goal(self, state: State, solution: Array) -> list[float]:
        return list(map(add, state.goal, solution.tolist()))


class _StepLimits:
    """The bounds on Δq, and on `jacobian` Δq over its `size`."""

    def __init__(self, limits: Limits, calibration: Calibration, jacobian: Array, size: float) -> None:
        self._limits, self._jacobian, self._size = limits, jacobian, size
        yielding, stretch, lag = np.transpose(
            [(t.yield_rad, t.stretch_rad, t.servo_lag_s) for t in calibration.tendons]
        )
        lead = np.maximum(lag, limits.lag / 2) * limits.speed + yielding + SPARE_LEAD
        slack, tight = limits.slackest - SPARE_SLACK * stretch, limits.tightest * (1 + yielding / stretch)
        self._margins = np.transpose([slack, tight, lead]).tolist()
        self._ends = np.transpose([limits.low, limits.high]).tolist()

    def start(self, state: State) -> None:
        # Each as it was one lag ago.
        self._paths = [tendon.taken_up for tendon in state.tendons]
        self._aims, self._angles = self._jacobian.dot(state.goal).tolist(), list(state.joints)

    def update(self, state: State) -> tuple[list[float], list[float], list[float]]:
        """The lower and upper bounds, and each joint's gap to its nearer limit."""
        trailing = state.dt / (self._limits.lag + state.dt)
        lower, upper, gaps, paths, aims, angles = [], [], [], self._paths, self._aims, self._angles
        tendons = zip(state.tendons, state.q, state.goal, *self._limits.box(state), self._margins)
        for i, (tendon, q, goal, least, most, (slack, tight, lead)) in enumerate(tendons):
            # A goal acts one lag after the pose was seen, by when a moving path has come as far again.
            coming = tendon.taken_up - paths[i]
            paths[i] += trailing * coming
            low, high = tendon.taut + slack, tendon.taut + tight
            low, high = (low + coming, high) if coming < 0 else (low, high + coming)
            lower.append(clip(clip(low, q - lead, q + lead), least, most) - goal)
            upper.append(clip(clip(high, q - lead, q + lead), least, most) - goal)
        share = trailing / CLOSING_LAGS / self._size
        joints = zip(state.joints, self._jacobian.dot(state.goal).tolist(), self._ends)
        for j, (angle, aim, (low, high)) in enumerate(joints):
            aims[j] += trailing * (aim - aims[j])
            angles[j] += trailing * (angle - angles[j])
            back, forth = sorted(
                (aim - aims[j], angle - angles[j])
            )  # by the goals sent, and by its own speed
            upper.append(share * (high - angle - forth))
            lower.append(min(share * (low - angle - back), upper[-1]))
            gaps.append(min(angle - low, high - angle))
        return lower, upper, gaps

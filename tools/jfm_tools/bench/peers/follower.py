"""What every peer does around its control law: take up slack, start softly, and keep the goals in bounds."""

from collections.abc import Sequence

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.estimation.state import State
from jfm_rt.loop.policy import Policy
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.targets.reference import Extrapolation, SoftStart
from jfm_rt.targets.target import Target

MOST_LOAD = 0.82  # of the load at which a servo stalls, as for our controller
SLACK_LOAD, SLACK_MM = 0.1, 0.2  # a goal may go below taut by the stretch of this load, and this much more
TAUT_WITHIN = 0.02  # [rad]


class Follower(Policy):
    """Drives a rig of one finger, whose pose is its joint angles, by steps of the goals.

    Each step is added to the goal that was really sent, so nothing winds up against a bound.

    Attributes:
        look: The times from now at which the law wants to know the target [s].
        size: The typical singular value of the calibrated Jacobian, to which weights are relative.
    """

    look: Array

    def __init__(self, rig: Rig, calibration: Calibration, target: Target) -> None:
        (finger,) = calibration.fingers
        self.period, self.lag, self.delay = 1 / rig.rate_hz, finger.lag_s, calibration.glove.delay_s
        self.loop_lag = self.lag + self.delay + self.period / 2
        self.size = float(np.linalg.norm(finger.jacobian) / np.sqrt(min(np.shape(finger.jacobian))))
        self._source, self._extrapolation = target, Extrapolation(len(rig.joints))
        self._margins = [  # of a goal, below and above the taut point [rad]
            (
                SLACK_LOAD * found.stretch_rad + SLACK_MM / tendon.spool_radius_mm,
                MOST_LOAD
                * min(found.most_load(tendon), calibration.full_load)
                * (found.stretch_rad + found.yield_rad),
            )
            for tendon, found in zip(rig.tendons, calibration.tendons)
        ]
        self._soft_start: SoftStart | None = None
        self._earlier: list[float] = []  # what the joints had taken up one lag ago

    def law(self, state: State, ahead: Array) -> tuple[Array, Array]:
        """The step wanted (m,), and the Hessian (m, m) of what it costs to take another.

        Args:
            ahead: The target at each of `look`, shape (len(look), d).
        """
        raise NotImplementedError

    def propose(self, state: State) -> Sequence[float] | None:
        self.target = wanted = self._source.now(state)
        if wanted is None or state.elapsed > self._source.duration:
            return None
        if self._soft_start is None:
            if any(tendon.taut - goal > TAUT_WITHIN for tendon, goal in zip(state.tendons, state.goal)):
                return [max(tendon.taut, goal) for tendon, goal in zip(state.tendons, state.goal)]
            self._soft_start = SoftStart(state.elapsed, state.x, wanted)
            self._earlier = [tendon.taken_up for tendon in state.tendons]
        times = state.elapsed + self.look
        ahead = self._source.ahead(times)
        if ahead is None:
            ahead = self._extrapolation.ahead(state.elapsed, state.dt, wanted, self.look)
        if times[0] < self._soft_start.end:
            ahead = ahead + self._soft_start.gap(times)
        step = nearest_within(*self.law(state, ahead), *self._bounds(state))
        return [goal + change for goal, change in zip(state.goal, step.tolist())]

    def _bounds(self, state: State) -> tuple[Array, Array]:
        """On the step: no tendon winds up slack or pulls to its cap, and the guard has nothing to cut."""
        bounds, share = [], state.dt / (self.lag + self.delay + state.dt)
        for i, (tendon, (slack, tight)) in enumerate(zip(state.tendons, self._margins)):
            # A goal acts one lag after the pose was seen, by when a moving path has come as far again.
            coming = tendon.taken_up - self._earlier[i]
            self._earlier[i] += share * coming
            ends = tendon.taut - slack + min(coming, 0.0), tendon.taut + tight + max(coming, 0.0)
            bounds.append([min(max(end, state.lower[i]), state.upper[i]) - state.goal[i] for end in ends])
        lower, upper = np.array(bounds).T
        return lower, upper


def nearest_within(wanted: Array, hessian: Array, lower: Array, upper: Array) -> Array:
    """Holds the step that is furthest out at its bound, lets the others make up for it, and so on."""
    step, free = wanted.copy(), np.ones(len(wanted), bool)
    while (excess := step - step.clip(lower, upper)).any():
        worst = np.abs(excess).argmax()
        step[worst], free[worst] = step.clip(lower, upper)[worst], False
        pull = hessian[free][:, ~free] @ (step - wanted)[~free]
        step[free] = wanted[free] - np.linalg.solve(hessian[free][:, free], pull)
    return step

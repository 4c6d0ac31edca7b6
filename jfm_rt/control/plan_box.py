"""The box of the predictive controller's QP."""

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.control.linear import LinearFinger


class PlanBox:
    """Both bounds are one (2 K, m) array, lower above upper, since broadcasting is slow for a tick.

    Args:
        follow: (K, K), from the forecast to the pose on which each cell's goal will act.
        seconds: (K,), from the last goal to each cell.
    """

    def __init__(self, finger: LinearFinger, follow: Array, seconds: Array) -> None:
        cells = len(seconds)
        self._outward = np.repeat([-1.0, 1.0], cells)[:, None] * np.ones(len(finger.travel))
        self._follow, self._arms = np.r_[-follow, follow], finger.moment_arms.T.copy()
        self._each = np.repeat(np.eye(2), cells, axis=0)
        self._last = np.tile(np.eye(cells + 1)[0], (2 * cells, 1))
        self._from_plan = self._last - np.tile(np.eye(cells + 1)[1:], (2, 1))
        travel, reach = np.tile(finger.travel, (2 * cells, 1)), np.outer(np.tile(seconds, 2), finger.speed)
        self._travel, self._reach = (-travel, travel), (-reach, reach)

    def __call__(self, taut: tuple[list[float], list[float]], goals: Array, motion: Array) -> Array:
        """Bounds (2, K m) on the plan's change: `taut` here or along the forecast; within travel and speed.

        `goals` holds the last goal and then the plan, shape (K + 1, m).
        """
        # The forecast may only widen the box. If it could push a bound past the goal, it would drive itself.
        widening = np.maximum(self._follow.dot(motion).dot(self._arms), 0.0) * self._outward
        steps = _clip(self._each.dot(taut) + widening, *self._travel) - self._last.dot(goals)
        bounds: Array = _clip(steps, *self._reach) + self._from_plan.dot(goals)
        return bounds.reshape(2, -1)


def _clip(values: Array, low: Array, high: Array) -> Array:
    clipped: Array = np.minimum(np.maximum(values, low), high)  # quicker than np.clip
    return clipped

"""Stops the goals once a resting target is as near as it will get, so that the finger does not hunt."""

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.state import State

SMOOTHING_S = 0.08
PATIENCE_S = 0.35  # a hold begins when neither pose nor goals have got anywhere in this time
GOAL_TOLERANCE = 0.006  # [rad], a few encoder steps
LEAST_TOLERANCE = 0.001  # [rad] of the pose, for a glove with less noise than that


class Hold:
    def __init__(self, noise: float) -> None:
        self._tolerance = max(noise, LEAST_TOLERANCE)
        self._smooth: Array | None = None  # [error, goal]
        self._holding = False

    def release(self) -> None:
        self._smooth, self._holding = None, False

    def holds(self, state: State, error: Array) -> bool:
        """Call every tick while the target rests. A hold ends when the error changes by more than noise."""
        d, now = len(error), np.concatenate([error, state.goal])
        if self._smooth is None:
            self._smooth, self._mark, self._marked = now, now, state.elapsed
        self._smooth = self._smooth + state.dt / (SMOOTHING_S + state.dt) * (now - self._smooth)
        moved = np.abs(self._smooth - self._mark)
        if (
            moved[:d].max() > self._tolerance * (2 if self._holding else 1)
            or moved[d:].max() > GOAL_TOLERANCE
        ):
            self._mark, self._marked = self._smooth, state.elapsed
        self._holding = state.elapsed - self._marked > PATIENCE_S
        return self._holding

"""Stops the goals once a resting target is as near as it will get, so that the finger does not hunt."""

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.control.linear import LinearFinger
from jfm_rt.state import State

SMOOTHING_S = 0.08
PATIENCE_S = 0.35  # a hold begins when neither pose nor goals have got anywhere in this time
STILL, DISTURBED, ARRIVED = 1.3, 2.2, 4.0  # changes of the error, in glove noises
LEAST_NOISE = 0.001  # [rad]


class Hold:
    def __init__(self, finger: LinearFinger) -> None:
        self._noise = max(finger.noise, LEAST_NOISE)
        self._goal_noise = 3 * self._noise / finger.size
        self._smooth: Array | None = None  # [error, goal]
        self._untouched, self._holding = True, False

    def release(self) -> None:
        self._smooth, self._untouched, self._holding = None, False, False

    def holds(self, state: State, error: Array) -> bool:
        """Call every tick while the target rests. A hold ends when the error changes by more than noise."""
        d, now = len(error), np.concatenate([error, state.goal])
        if self._smooth is None:
            self._smooth, self._mark, self._marked = now, now, state.elapsed
            # A finger that is asked to stay where it was found has nothing to search for.
            if self._untouched and np.abs(error).max() < ARRIVED * self._noise:
                self._smooth[:d], self._marked = 0.0, -np.inf
        self._smooth = self._smooth + state.dt / (SMOOTHING_S + state.dt) * (now - self._smooth)
        moved = np.abs(self._smooth - self._mark)
        limit = ARRIVED if self._marked == -np.inf else DISTURBED if self._holding else STILL
        if moved[:d].max() > limit * self._noise or moved[d:].max() > self._goal_noise:
            self._mark, self._marked = self._smooth, state.elapsed
        self._holding = state.elapsed - self._marked > PATIENCE_S
        return self._holding

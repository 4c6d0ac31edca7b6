"""Rests a finger's servos once a resting target is as near as it will get.

The glove's noise would otherwise keep the gears chattering, and friction keep the finger hunting.
"""

from collections.abc import Sequence

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.estimation.state import State
from jfm_rt.rig import Finger

SMOOTHING_S = 0.08
PATIENCE_S = 0.35  # a hold begins when neither pose nor goals have got anywhere in this time


class Hold:
    def __init__(self, finger: Finger, error: Array, jacobian: Array) -> None:
        """`error` (n,) is the model's usual miss, which is how far counts as nowhere."""
        self._finger, self._target = finger, list[float]()
        self._nowhere = np.r_[error, np.linalg.norm(error) / np.linalg.norm(jacobian, axis=0).clip(0.1)]
        self._smooth = self._mark = self._nowhere  # [joints, goals]
        self._marked, self._mean, self._count = 0.0, self._nowhere, 0  # the mean is since the mark

    def narrow(self, state: State, target: Sequence[float], lower: list[float], upper: list[float]) -> None:
        """Close the box on its next goals, if it is holding."""
        finger = self._finger
        own = [target[i] for i in finger.pose]
        now = np.array([state.joints[j] for j in finger.joints] + [state.goal[i] for i in finger.tendons])
        self._smooth = self._smooth + state.dt / (SMOOTHING_S + state.dt) * (now - self._smooth)
        if own != self._target:
            self._target, self._smooth, self._mark = own, now, now + np.inf
        if (np.abs(self._smooth - self._mark) > self._nowhere).any():
            self._mark, self._marked, self._count = self._smooth, state.elapsed, 0
        if state.elapsed - self._marked <= PATIENCE_S:
            self._count += 1
            self._mean = self._mean + (now - self._mean) / self._count
            return
        self._mark = self._mean
        for i, goal in zip(finger.tendons, self._mean[len(finger.joints) :].tolist()):
            lower[i] = upper[i] = min(max(goal, lower[i]), upper[i])

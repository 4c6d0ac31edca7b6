"""From a target to what controllers aim at: a soft start, and a guess at where a live target is going."""

import math
from collections.abc import Sequence

import numpy as np

from jfm_rt.arrays import Array

SOFT_START_S = 1.0  # at least
SOFT_START_SPEED = 0.8  # [rad/s] on average, at most
SMOOTHING_S, STEADY_S = 0.01, 0.02  # of a live target's speed, and of its acceleration
POWERS = np.arange(3)[:, None]
LONGEST_PAUSE_S = 0.15  # a live target that has not changed for this long is at rest


class SoftStart:
    """The gap between the pose and a first target, fading out."""

    def __init__(self, time: float, pose: Sequence[float], target: Sequence[float]) -> None:
        self._gap, self._start = np.subtract(pose, target), time
        self._seconds = max(SOFT_START_S, float(np.abs(self._gap).max()) / SOFT_START_SPEED)
        self.end = time + self._seconds

    def gap(self, times: Array) -> Array:
        """Shape (len(times), d)."""
        done = np.clip((times - self._start) / self._seconds, 0.0, 1.0)
        return np.outer((1 + np.cos(math.pi * done)) / 2, self._gap)


class Extrapolation:
    """Continues a live target at its present speed, and with as much of its acceleration as is steady.

    The speed is the smaller of its last two slopes, and zero if they disagree in sign, so a jump is not
    mistaken for a motion and overshot. The acceleration a counts by (mean(a)² / mean(a²))², which is
    near 1 for a smooth target and near 0 for a noisy one.
    """

    def __init__(self, d: int) -> None:
        self._pose: Sequence[float] = ()
        self._changed, self._interval = 0.0, LONGEST_PAUSE_S
        self._slope = self._agreed = self._still = [0.0] * d
        self._motion = [(0.0, 0.0, 0.0)] * d  # speed, mean(a), mean(a²)

    def ahead(self, time: float, dt: float, pose: Sequence[float], look: Array) -> Array:
        """The poses at the times `look` from now, shape (len(look), d)."""
        if not self._pose:
            self._pose, self._changed = pose, time
        waited = time - self._changed
        if pose != self._pose:
            slope = [(new - old) / waited for new, old in zip(pose, self._pose)] if waited else self._still
            previous = self._slope if self._interval < LONGEST_PAUSE_S else self._still
            self._agreed = [
                (a if abs(a) < abs(b) else b) if a * b > 0.0 else 0.0 for a, b in zip(slope, previous)
            ]
            self._pose, self._slope, self._changed, self._interval, waited = pose, slope, time, waited, 0.0
        if waited > min(1.5 * self._interval + dt, LONGEST_PAUSE_S):
            self._slope = self._agreed = self._still
            self._motion = [(0.0, 0.0, 0.0)] * len(pose)
        share, motion, terms = dt / (STEADY_S + dt), [], []
        for now, agreed, (speed, mean, square) in zip(pose, self._agreed, self._motion):
            change = (agreed - speed) / (SMOOTHING_S + dt)
            speed, mean, square = (
                speed + dt * change,
                mean + share * (change - mean),
                square + share * (change * change - square),
            )
            steady = mean * (mean * mean / square) ** 2 if square else 0.0
            motion.append((speed, mean, square))
            terms.append((now, speed + steady * (SMOOTHING_S + self._interval), steady / 2))
        self._motion = motion
        poses: Array = np.dot(terms, (look + waited) ** POWERS).T
        return poses

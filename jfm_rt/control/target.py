"""Where the pose should be: known ahead as a trajectory, or arriving live."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.state import State


class Target:
    """Lives in the loop's process. Poses have the rig's pose channels, in [rad]."""

    duration = math.inf  # the run ends with it [s]

    def now(self, state: State) -> Sequence[float] | None:
        """The pose wanted at this tick; None before a live source has given any."""
        raise NotImplementedError

    def ahead(self, times: Array) -> Array | None:
        """The poses at these times since the first tick, shape (len(times), d); None for a live source."""
        return None

    def receive(self, message: Any) -> None:
        """Take a message from the supervisor."""


class Trajectory(Target):
    """Straight lines between poses (N, d) at rising times (N,); before and after, it holds its ends."""

    def __init__(self, times: Array, poses: Array, *, duration: float | None = None) -> None:
        self.times, self.poses = times, poses
        self.duration = float(times[-1]) if duration is None else duration
        self._slopes = np.diff(poses, axis=0, append=poses[-1:]) / np.diff(times, append=np.inf)[:, None]

    def now(self, state: State) -> list[float]:
        pose: list[float] = self.ahead(np.array([state.elapsed]))[0].tolist()
        return pose

    def ahead(self, times: Array) -> Array:
        times = np.maximum(times, self.times[0])
        rows = self.times.searchsorted(times, side="right") - 1
        poses: Array = self.poses[rows] + self._slopes[rows] * (times - self.times[rows])[:, None]
        return poses

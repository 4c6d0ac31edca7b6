"""Where the pose should be: known ahead as a trajectory, or arriving live."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.estimation.state import State


class Target:
    """Gives the pose wanted at each tick, in the loop's process: the rig's pose channels, in [rad]."""

    duration = math.inf  # the run ends with it [s]

    def opened(self, notify: Callable[[str], None]) -> AbstractContextManager[None]:
        """Hold any device of its own open for the run. `notify` takes what the user should know."""
        return nullcontext()

    def now(self, state: State) -> Sequence[float] | None:
        """The pose wanted at this tick; None before a live source has given any."""
        raise NotImplementedError

    def ahead(self, times: Array) -> Array | None:
        """The poses at these times since the first tick, shape (len(times), d); None for a live source."""
        return None

    def receive(self, message: Any) -> None:
        """Take a message from the supervisor."""


class Trajectory(Target):
    """Straight lines between poses (N, d) at rising times (N,). Before them it holds the first pose; after
    them it holds the last, or with `repeat` goes through its last `repeat` seconds again and again."""

    def __init__(
        self, times: Array, poses: Array, *, duration: float | None = None, repeat: float = 0.0
    ) -> None:
        self.times, self.poses, self._repeat = times, poses, repeat
        self.duration = float(times[-1]) if duration is None else duration
        self._turn_back = float(times[-1]) - repeat / 4 if repeat else math.inf
        self._knots = array("d", times.tolist())  # quicker to search for one time
        # Line k serves the times that have k knots behind them. The first and the last are level.
        self._starts, self._origins = np.r_[times[0], times], np.vstack([poses[0], poses], dtype=float)
        self._slopes = np.pad(np.diff(poses, axis=0) / np.diff(times)[:, None], ((1, 1), (0, 0)))

    def now(self, state: State) -> list[float]:
        time = state.elapsed - self._rewind(state.elapsed)
        k = bisect_right(self._knots, time)
        since = time - self._starts.item(k)
        return [x + slope * since for x, slope in zip(self._origins[k].tolist(), self._slopes[k].tolist())]

    def ahead(self, times: Array) -> Array:
        if rewind := self._rewind(times.item(0)):
            times = times - rewind
        k = self.times.searchsorted(times, "right")
        poses: Array = self._slopes.take(k, 0)
        poses *= (times - self._starts[k])[:, None]
        poses += self._origins.take(k, 0)
        return poses

    def _rewind(self, time: float) -> float:
        """Whole repeats to take off, early enough that a look ahead still finds poses."""
        late = time - self._turn_back
        return math.ceil(late / self._repeat) * self._repeat if late > 0.0 else 0.0

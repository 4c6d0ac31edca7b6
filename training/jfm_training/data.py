"""Training data as plain arrays."""

from dataclasses import dataclass

import numpy as np

from jfm_rt.arrays import Array


@dataclass(frozen=True)
class Trial:
    """An unbroken run of finite rows with rising times. Nothing is ever differenced across two trials."""

    t: Array  # (N,) [s]
    q: Array  # (N, m) measured servo positions
    x: Array  # (N, d)
    goal: Array | None = None  # (N, m) the command sent at each row, just after its q and x were read

    def __len__(self) -> int:
        return len(self.t)

    def rows(self, which: slice) -> "Trial":
        return Trial(
            self.t[which], self.q[which], self.x[which], None if self.goal is None else self.goal[which]
        )

    def channels(self, servos: list[int], pose: list[int]) -> "Trial":
        return Trial(
            self.t, self.q[:, servos], self.x[:, pose], None if self.goal is None else self.goal[:, servos]
        )


def usual_step(trials: list[Trial]) -> float:
    """The median row spacing in [s]."""
    return float(np.median(np.concatenate([np.diff(trial.t) for trial in trials])))

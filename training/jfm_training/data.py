"""Training data as plain arrays."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jfm_rt.arrays import Array, interpolate
from jfm_training.streams import mean_held

GAP_STEPS, SHORTEST_GAP_S = 4, 0.05
TRIALS_TO_SPLIT_WHOLE = 8


@dataclass(frozen=True)
class Trial:
    """An unbroken run of finite rows with rising times. Nothing is ever differenced across two trials."""

    t: Array  # (N,) [s]
    q: Array  # (N, m) measured servo positions
    x: Array  # (N, d)
    goal: Array | None = None  # (N, m) the command sent at each row, just after its q and x were read
    steered: bool = False  # it followed a target, so its commands are feedback
    recorded_as: str = ""  # its digest before any conversion
    pose_age: float = 0.0  # how much older than in these rows a pose was on average, as the loop saw it [s]

    def __len__(self) -> int:
        return len(self.t)

    def rows(self, which: slice) -> "Trial":
        goal = None if self.goal is None else self.goal[which]
        return Trial(self.t[which], self.q[which], self.x[which], goal, self.steered, pose_age=self.pose_age)

    def resampled(self, step: float) -> "Trial":
        """At even times, as the loop saw it, with the mean goal from each time to the next."""
        t = np.arange(self.t[0], self.t[-1] + step / 100, step)
        goal = None if self.goal is None else mean_held(t, self.t, self.goal)
        return Trial(t, interpolate(t, self.t, self.q), interpolate(t - self.pose_age, self.t, self.x), goal)

    def channels(self, servos: list[int], pose: list[int]) -> "Trial":
        return replace(self.with_servos(lambda q: q[:, servos]), x=self.x[:, pose])

    def with_servos(self, convert: Callable[[Array], Array]) -> "Trial":
        return replace(self, q=convert(self.q), goal=None if self.goal is None else convert(self.goal))

    @property
    def key(self) -> str:
        """The name by which a model remembers having met it."""
        return self.recorded_as or self.digest()

    def digest(self) -> str:
        """Recognises these rows again, whatever the file is called."""
        return hashlib.sha256(np.column_stack([self.t, self.q, self.x]).tobytes()).hexdigest()[:16]


class Span(NamedTuple):
    trial: int
    start: int
    stop: int


def usual_step(trials: list[Trial]) -> float:
    """The median row spacing in [s]."""
    return float(np.median(np.concatenate([np.diff(trial.t) for trial in trials])))


def longest_step(t: Array) -> float:
    """The spacing in [s] beyond which two rows have a gap between them."""
    return max(GAP_STEPS * float(np.median(np.diff(t))), SHORTEST_GAP_S)


def split(trials: list[Trial], shares: Sequence[float]) -> list[list[Span]]:
    """The training rows, then one part for each held-out share.

    Parts are whole trials where there are enough, else blocks from the end of each trial. They depend on
    the lengths alone, so that every recipe and seed meets the same rows.
    """
    lengths = [len(trial) for trial in trials]
    free = np.random.default_rng(0).permutation(len(trials)).tolist()
    parts = []
    for share in shares:
        wanted, taken, part = share * sum(lengths), 0, []
        for i in list(free):
            if taken + lengths[i] <= wanted + min(lengths[i] / 2, 0.3 * wanted):
                taken += lengths[i]
                part.append(i)
                free.remove(i)
        if len(trials) < TRIALS_TO_SPLIT_WHOLE or taken < 0.7 * wanted:
            return _blocks(lengths, shares)
        parts.append(part)
    return [[Span(i, 0, lengths[i]) for i in sorted(part)] for part in (free, *parts)]


def _blocks(lengths: list[int], shares: Sequence[float]) -> list[list[Span]]:
    edges = np.cumsum([0, 1 - sum(shares), *shares])
    parts = [
        [Span(i, round(low * n), round(high * n)) for i, n in enumerate(lengths)]
        for low, high in pairwise(edges)
    ]
    return [[span for span in part if span.stop - span.start > 1] for part in parts]


def take(trials: list[Trial], spans: list[Span]) -> list[Trial]:
    return [trials[span.trial].rows(slice(span.start, span.stop)) for span in spans]

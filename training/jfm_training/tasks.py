"""What is asked of a predictor, and the windows of rows that it is shown."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from jfm_rt.arrays import Array
from jfm_training.data import Trial

STRIDES = (1, 4, 8)
HISTORY_S, HISTORY_ROWS = 3.0, 64  # whichever is longer
ROLLOUT_S = 2.0
FORECAST_S = 0.18  # about a controller's horizon
MAX_WINDOWS, MAX_ROLLOUTS = 20_000, 160
BATCH_ROWS = 200_000


class Predictor(Protocol):
    """`Field.predict` with a batch axis: t (B, N), q and goal (B, N, m), x (B, K, d) to (B, N - K, d)."""

    def __call__(self, t: Array, q: Array, x: Array, *, goal: Array | None) -> Array: ...


@dataclass(frozen=True)
class Task:
    """Given the rows up to k, predict rows k + stride, k + 2 stride, ... from their servo positions."""

    name: str
    stride: int
    thinned: bool = False  # the history, too, has only every stride-th row
    ahead: int = 1  # how many rows to predict

    def fits(self, trials: list[Trial]) -> bool:
        return any(len(trial) > self.stride * self.ahead for trial in trials)


def standard_tasks(step_s: float) -> list[Task]:
    return [
        *(Task(f"stride {stride}", stride) for stride in STRIDES),
        *(Task(f"stride {stride}, thinned", stride, thinned=True) for stride in STRIDES[1:]),
        Task(f"{ROLLOUT_S:g} s rollout", 1, ahead=max(round(ROLLOUT_S / step_s), 2)),
    ]


@dataclass(frozen=True)
class Windows:
    """A predictor's arguments, and apart from them the answer."""

    t: Array
    q: Array
    x: Array
    goal: Array | None
    truth: Array  # (B, ahead, d)


def windows(
    trials: list[Trial], task: Task, *, limit: int = MAX_WINDOWS, history: int | None = None
) -> Iterator[Windows]:
    """Every place where `task` fits inside a trial, in order, or an even spread of `limit` of them.

    `history` shortens the known rows, for a predictor that looks no further back.
    """
    reach, spacing = task.stride * task.ahead, task.stride if task.thinned else 1
    limit = min(limit, MAX_ROLLOUTS) if task.ahead > 1 else limit
    lengths = np.array([len(trial) for trial in trials])
    starts = np.cumsum(lengths) - lengths
    places = np.concatenate([np.arange(length - reach) for length in lengths])
    if not len(places):
        return
    anchors = places + np.repeat(starts, np.maximum(lengths - reach, 0))
    chosen = np.linspace(0, len(places) - 1, min(limit, len(places))).round().astype(int)
    places, anchors = places[chosen], anchors[chosen]

    t, q, x = (np.concatenate([getattr(trial, name) for trial in trials]) for name in "tqx")
    goals = [trial.goal for trial in trials if trial.goal is not None]
    goal = np.concatenate(goals) if len(goals) == len(trials) else None
    step = float(np.median(t[anchors + 1] - t[anchors]))
    longest = history or max(HISTORY_ROWS, math.ceil(HISTORY_S / (step * spacing)))
    # Early in a trial the history is short. Rounding its length down to a few sizes keeps batches large.
    sizes = np.unique(np.minimum((1.4 ** np.arange(60)).astype(int), longest))
    known = sizes[np.searchsorted(sizes, places // spacing + 1, side="right") - 1]
    for size in np.unique(known):
        offsets = np.r_[spacing * np.arange(1 - size, 1), task.stride * np.arange(1, task.ahead + 1)]
        group = anchors[known == size, None] + offsets
        for rows in np.array_split(group, min(math.ceil(group.size / BATCH_ROWS), len(group))):
            # A controller chose the last row's goal after seeing its pose, so it would give that pose away.
            sent = None if goal is None else goal[np.column_stack([rows[:, :-1], rows[:, -2]])]
            yield Windows(t[rows], q[rows], x[rows[:, :size]], sent, x[rows[:, size:]])


def errors(predict: Predictor, shown: list[Windows] | Iterator[Windows]) -> Array:
    """Predicted less true poses, shape (windows, ahead, d); empty if there are no windows."""
    found = [predict(w.t, w.q, w.x, goal=w.goal) - w.truth for w in shown]
    return np.concatenate(found) if found else np.empty((0, 0, 0))


def rmse(error: Array) -> float:
    return float(np.sqrt(np.mean(np.square(error))))

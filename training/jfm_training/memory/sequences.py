"""Trials laid end to end, with the state that the field would have at every row."""

import copy

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.memory_field import goal_in_force
from jfm_rt.field.stepping import RolloutState, Stepper
from jfm_training.data import Trial

FOLDS, BLOCKS = 4, 8  # the training rows are dealt into so many folds, each of so many unbroken blocks
VALIDATION = FOLDS  # the fold of the validation rows
PIECE_ROWS, LEAD_IN_ROWS = 512, 320  # long trials are cut up, so that the memory runs along all at once


class Sequences:
    """The training trials and then the validation trials, as one set of arrays."""

    def __init__(self, train: list[Trial], validation: list[Trial], stepper: Stepper) -> None:
        self._stepper, trials = stepper, [*train, *validation]
        lengths, known = np.array([len(trial) for trial in trials]), sum(map(len, train))
        self.t = np.concatenate(
            [np.cumsum(stepper.clock(np.diff(each.t, prepend=each.t[0]))) for each in trials]
        )
        self._signals = np.concatenate(
            [np.c_[t.q, t.x, goal_in_force(t.q, t.goal if stepper.takes_goals else None)] for t in trials]
        )
        self.q, self.x, self.goal = np.split(self._signals, [stepper.m, stepper.m + stepper.d], axis=1)
        self.first = np.repeat(lengths.cumsum() - lengths, lengths)  # the first row of each row's trial
        self.last = np.repeat(lengths.cumsum() - 1, lengths)
        rows = np.arange(len(self.t))
        self.fold = np.where(rows < known, rows * FOLDS * BLOCKS // known % FOLDS, VALIDATION)

    def cut(self, length: int) -> "Sequences":
        """The same rows, for a caller whose history begins anew every `length` rows."""
        cut, rows = copy.copy(self), np.arange(len(self.t))
        cut.first = rows - (rows - self.first) % length
        return cut

    def starts(self, ahead: int, most: int) -> Array:
        """Rows that have `ahead` more after them in their trial: all, or a spread of `most`."""
        rows = np.flatnonzero(np.arange(len(self.t)) + ahead <= self.last)
        # Drawn, since an even spread could fall into step with a sensor that refreshes every few rows.
        return np.sort(np.random.default_rng(ahead).permutation(rows)[:most])

    def memories(self, thinning: int = 1) -> Array:
        """The memory at every row (n, W), for a caller who gives only every `thinning`-th row of history."""
        layout, rows = self._stepper.memory, np.arange(len(self.t))
        starts = np.flatnonzero((rows - self.first) % PIECE_ROWS < thinning)
        first, last = self.first[starts], self.last[starts]
        memories = np.empty((len(rows), layout.width), np.float32)
        longest = int((rows - self.first).max()) + 1
        reach = LEAD_IN_ROWS // thinning * thinning * (longest > PIECE_ROWS)
        before = np.maximum(starts - reach, first)
        memory = layout.start(self._signals[before])
        for offset in range(-reach, min(PIECE_ROWS, longest), thinning):
            now = np.clip(starts + offset, first, last)
            # As in `predict`, the goal sent at one given row counts as in force until the next.
            signals = np.c_[self.q[now], self.x[now], self.goal[np.minimum(before + 1, now)]]
            memory, before = layout.advance(memory, signals, layout.gains(self.t[now] - self.t[before])), now
            if offset >= 0:
                own = (starts + offset <= last) & (self.first[now] == first)
                memories[now[own]] = memory[own]
        return memories

    def state(self, memories: Array, at: Array) -> RolloutState:
        """Just after the poses of the rows `at` were measured."""
        past = np.maximum(at[:, None] - np.arange(self._stepper.params.taps + 1), self.first[at, None])
        line = self._stepper.delay_line(self.t[at, None] - self.t[past], self._signals[past])
        zero = np.zeros(len(at))
        return RolloutState(
            memories[at].astype(float), line, self.t[at] - self.t[self.first[at]], zero, zero, zero
        )

    def step(self, at: Array, stride: int) -> tuple[Array, Array, Array]:
        """(q, goal, dt) of the steps from the rows `at`, as `Stepper` takes them."""
        return self.q[at + stride], self.goal[at + 1], self.t[at + stride] - self.t[at]

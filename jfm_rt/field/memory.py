r"""What a memory field remembers of the past, in a form that does not depend on the sampling rate.

The signals are :math:`s = [q, x, g]`: servo positions, pose, and the goal in force. Every entry of the
memory :math:`M` follows one of them, or a fixed mix of them, by the same rule,

.. math:: M \leftarrow \operatorname{clip}(a M + b\,\Delta s,\; -r,\; r)

- a *level* (:math:`a = b = 1`, no clip) is the signal itself;
- a *lag* (:math:`a = e^{-\Delta t/T}`, no clip) is how far the signal is ahead of its own first-order lag.
  It is exact for q and x moving straight between rows, :math:`b = (1 - a) T / \Delta t`, and for goals
  held between rows, :math:`b = a`. Lags carry speed, delay and creep;
- a *play* (:math:`a = b = 1`) is the travel since the last reversal, up to :math:`r`: the stop operator of
  Prandtl-Ishlinskii hysteresis models. Plays carry direction, backlash and friction, and ignore time.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.files import Schema

SMOOTHING_LAG = 1  # which of the lags
QUANTUM_S = 1e-4


class Plays(Schema):
    """One play on each row of `mix` times the servo positions, or times the pose."""

    mix: list[list[float]]
    radius: float


class MemorySpec(Schema):
    lags_s: list[float]  # T of the lags on every q and x
    goal_lags_s: list[float]
    servo_plays: list[Plays]
    pose_plays: list[Plays]


class _Block(NamedTuple):
    """Entries of M that share one rule."""

    follows: Array  # a row over the signals for each entry
    rate: float = 0.0  # 1/T
    radius: float = np.inf  # r


class Memory:
    """The layout of M for m servos and d pose channels. Methods take any leading axes."""

    def __init__(self, spec: MemorySpec, m: int, d: int) -> None:
        self.spec, self.m, self.d = spec, m, d
        self.signals = 2 * m + d
        q, x, g = np.split(np.eye(self.signals), [m, m + d])
        groups = {
            "levels": [_Block(np.r_[q, x, g])],
            "lags": [_Block(np.r_[q, x], rate=1 / lag) for lag in spec.lags_s],
            "servo_plays": [_Block(plays.mix @ q, radius=plays.radius) for plays in spec.servo_plays],
            "pose_plays": [_Block(plays.mix @ x, radius=plays.radius) for plays in spec.pose_plays],
            "goal_lags": [_Block(g, rate=1 / lag) for lag in spec.goal_lags_s],
        }
        blocks = [block for group in groups.values() for block in group]
        ends = np.cumsum([sum(len(block.follows) for block in group) for group in groups.values()]).tolist()
        _, self.lags, self.servo_plays, self.pose_plays, self.goal_lags = map(slice, [0, *ends], ends)
        self.servos, self.pose, self.goal = slice(0, m), slice(m, m + d), slice(m + d, self.signals)
        self.width = ends[-1]
        self.follows = np.concatenate([block.follows for block in blocks]).T.copy()  # (signals, width)
        self.rate = np.concatenate([np.full(len(block.follows), block.rate) for block in blocks])
        self.radius = np.concatenate([np.full(len(block.follows), block.radius) for block in blocks])
        self.of_goal: Array = np.abs(self.follows[self.goal]).sum(axis=0) > 0
        self.of_servos = np.flatnonzero(~self.follows[m:].any(axis=0))  # entries that follow q alone
        self.floor = -self.radius
        ahead = self.lags.start + SMOOTHING_LAG * (m + d) + m
        self.pose_ahead = slice(ahead, ahead + d)  # how far the pose is ahead of what its plays follow

    def start(self, signals: Array) -> Array:
        """The memory of a finger that has been at rest."""
        memory = np.zeros((*signals.shape[:-1], self.width))
        memory[..., : self.signals] = signals
        return memory

    def gains(self, dt: Array | float) -> tuple[Array, Array]:
        """(a, b) for a step of `dt` seconds."""
        decay = np.maximum(np.asarray(dt)[..., None] * self.rate, 1e-12)
        a = np.exp(-decay)
        return a, np.where(self.of_goal, a, -np.expm1(-decay) / decay)

    def advance(self, memory: Array, signals: Array, gains: tuple[Array, Array]) -> Array:
        """The memory one row later, when the signals have become `signals`."""
        moved: Array = np.minimum(np.maximum(self.unclipped(memory, signals, gains), self.floor), self.radius)
        return moved

    def unclipped(self, memory: Array, signals: Array, gains: tuple[Array, Array]) -> Array:
        """The part of `advance` that is linear."""
        moved: Array = gains[0] * memory + gains[1] * (signals - memory[..., : self.signals]).dot(
            self.follows
        )
        # Noise would wear a play back from its stop, so the pose's plays follow a lag of it.
        withheld = moved[..., self.pose_ahead] - memory[..., self.pose_ahead]
        moved[..., self.pose_plays] -= withheld.dot(self.follows[self.pose, self.pose_plays])
        return moved

    def play_change(self, memory: Array, dq: Array) -> Array:
        """How much of a servo step each servo play takes up."""
        plays, radius = memory[..., self.servo_plays], self.radius[self.servo_plays]
        change: Array = (
            np.clip(plays + dq @ self.follows[self.servos, self.servo_plays], -radius, radius) - plays
        )
        return change


class LiveMemory:
    """One memory, advanced tick by tick in `values`, which may be a network's float32 input."""

    def __init__(self, layout: Memory, values: Array) -> None:
        self._layout, self._values, self._started = layout, values, False
        self._both = np.zeros(layout.width + layout.signals, np.float32)
        self._memory, self._signals = np.split(self._both, [layout.width])
        self._floor, self._radius = layout.floor.astype(np.float32), layout.radius.astype(np.float32)
        self._transition = lru_cache(maxsize=64)(self._transition_matrix)

    def _transition_matrix(self, quanta: int) -> Array:
        """`Memory.unclipped` as one matrix: step lengths repeat, and a tick has no time for more."""
        memory, signals = np.split(np.eye(len(self._both)), [self._layout.width], axis=1)
        return self._layout.unclipped(memory, signals, self._layout.gains(quanta * QUANTUM_S)).astype(
            np.float32
        )

    def advance(self, dt: float, signals: list[float]) -> None:
        if not self._started:
            self._memory[...], self._started = self._layout.start(np.array(signals)), True
        self._signals[...] = signals
        values = self._both.dot(self._transition(int(dt / QUANTUM_S + 0.5)), self._values)
        np.minimum(np.maximum(values, self._floor, out=values), self._radius, out=values)
        self._memory[...] = values

r"""What the default field remembers of the past, in a form that does not depend on the sampling rate.

The signals are :math:`s = [q, x, g]`: servo positions, pose, and the goal in force. Every entry of the
memory :math:`M` follows one of them, or the length :math:`R x` of a tendon's path, by the same rule,

.. math:: M \leftarrow \operatorname{clip}(a M + b\,\Delta s,\; -r,\; r)

- a *level* (:math:`a = b = 1`, no clip) is the signal itself;
- a *lag* (:math:`a = e^{-\Delta t/T}`, no clip) is how far the signal is ahead of its own first-order lag.
  It is exact for q and x moving straight between rows, :math:`b = (1 - a) T / \Delta t`, and for goals
  held between rows, :math:`b = a`. Lags carry speed, delay and creep;
- a *play* (:math:`a = b = 1`) is the travel since the last reversal, up to :math:`r`. Plays carry
  direction, backlash and friction, and ignore time altogether.
"""

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.files import Schema


class MemorySpec(Schema):
    lags_s: list[float]  # T of the lags on every q and x
    goal_lags_s: list[float]
    servo_plays: list[list[float]]  # r, one row of m per play
    path_plays: list[list[float]]  # likewise
    paths: list[list[float]]  # R, shape (m, d)


class Memory:
    """The layout of M for m servos and d pose channels. Methods take any leading axes."""

    def __init__(self, spec: MemorySpec, m: int, d: int) -> None:
        self.spec, self.m, self.d = spec, m, d
        self.signals = 2 * m + d
        q, x, g = np.split(np.eye(self.signals), [m, m + d])
        # Each block is: what it follows, as rows over the signals; T; and r.
        groups: dict[str, list[tuple[Array, float, Array | float]]] = {
            "levels": [(np.r_[q, x, g], np.inf, np.inf)],
            "lags": [(np.r_[q, x], lag, np.inf) for lag in spec.lags_s],
            "servo_plays": [(q, np.inf, np.array(radii)) for radii in spec.servo_plays],
            "path_plays": [(spec.paths @ x, np.inf, np.array(radii)) for radii in spec.path_plays],
            "goal_lags": [(g, lag, np.inf) for lag in spec.goal_lags_s],
        }
        blocks = [block for group in groups.values() for block in group]
        ends = np.cumsum([sum(len(block[0]) for block in group) for group in groups.values()]).tolist()
        _, self.lags, self.servo_plays, self.path_plays, self.goal_lags = map(slice, [0, *ends], ends)
        self.servos, self.pose, self.goal = slice(0, m), slice(m, m + d), slice(m + d, self.signals)
        self.width = ends[-1]
        self.follows = np.concatenate([block[0] for block in blocks]).T.copy()  # (signals, width)
        self.rate = np.concatenate([np.full(len(rows), 1 / lag) for rows, lag, _ in blocks])  # 1/T
        self.radius = np.concatenate([np.broadcast_to(radius, len(rows)) for rows, _, radius in blocks])
        self.of_goal = self.follows[self.goal].any(axis=0)
        self._floor = -self.radius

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
        change = (signals - memory[..., : self.signals]).dot(self.follows)
        moved: Array = np.minimum(np.maximum(gains[0] * memory + gains[1] * change, self._floor), self.radius)
        return moved

    def play_change(self, memory: Array, dq: Array) -> Array:
        """How much of a servo step each servo play takes up."""
        plays, radius = memory[..., self.servo_plays], self.radius[self.servo_plays]
        change: Array = (
            np.clip(plays + dq @ self.follows[self.servos, self.servo_plays], -radius, radius) - plays
        )
        return change


class LiveMemory:
    """One memory advanced tick by tick."""

    def __init__(self, layout: Memory) -> None:
        self._layout = layout
        self._gains: dict[float, tuple[Array, Array]] = {}
        self.values: Array | None = None

    def advance(self, dt: float, signals: list[float]) -> Array:
        if self.values is None:
            self.values = self._layout.start(np.array(signals))
            return self.values
        # Steps repeat to within 0.1 ms, and exponentials cost as much as all the rest.
        key = int(dt * 1e4 + 0.5)
        if key not in self._gains:
            self._gains[key] = self._layout.gains(key * 1e-4)
        self.values = self._layout.advance(self.values, np.array(signals), self._gains[key])
        return self.values

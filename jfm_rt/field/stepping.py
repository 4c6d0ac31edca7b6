r"""One finite step of the default field, :math:`\Delta x = J(M)\,\Delta q + b(M)`, and rollouts of it.

Training and prediction both go through here, so they cannot disagree on what the network is shown.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.memory import Memory

AGE_STEPS = (4.0, 40.0)  # time constants, in training steps, of the two measures of time without a pose
JITTER = 1.5  # rows up to this many training steps apart are not sparse


@dataclass(frozen=True)
class Cursor:
    """Where a batch of B rollouts stands."""

    memory: Array  # (B, W)
    spacing: Array  # (B,) length of the last step [s]
    age: Array  # (B,) time since the last measured pose [s]
    with_goal: Array  # (B,) whether the memory has followed real goals


class Stepper:
    """Builds the "step" network's input rows, and moves cursors along by its output.

    A row is [memory | Δgoal | Δq | play changes | bends | span weights | share | 2 ages | spacing | goal?].
    The bends are each Δq times each servo's position halfway through the step, which make J linear in q.
    The span weights interpolate between the step lengths `spans_s` that training fitted; the share shrinks
    the drift of a step shorter than the first of them.
    """

    def __init__(self, memory: Memory, spans_s: list[float], pose_range: Array, centre: list[float]) -> None:
        self._centre = np.array(centre)
        self.bends = self._centre.size * memory.m
        self.memory, self.spans, self.m = memory, np.array(spans_s), memory.m
        self.pose = memory.pose
        low, high = pose_range
        self._reach = low - (high - low), high + (high - low)

    def rows(self, cursor: Cursor, q: Array, goal: Array, dt: Array) -> Array:
        first = self.spans[0]
        dq = q - cursor.memory[:, : self.m]
        place = np.interp(dt, self.spans, np.arange(len(self.spans)))
        columns = [
            cursor.memory,
            goal - cursor.memory[:, self.memory.goal],
            dq,
            self.memory.play_change(cursor.memory, dq),
            (((q - dq / 2)[:, : self._centre.size] - self._centre)[..., None] * dq[:, None]).reshape(
                len(q), self.bends
            ),
            np.maximum(0.0, 1 - np.abs(place[:, None] - np.arange(len(self.spans)))),
            np.minimum(1.0, dt / first)[:, None],
            -np.expm1(-cursor.age[:, None] / (first * np.array(AGE_STEPS))),
            np.log(np.clip(cursor.spacing / (JITTER * first), 1.0, self.spans[-1] / first))[:, None],
            cursor.with_goal[:, None],
        ]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def step(self, cursor: Cursor, change: Array, q: Array, goal: Array, dt: Array) -> Cursor:
        """Take the predicted `change` of pose as if it had been measured."""
        now = cursor.memory[:, self.pose]
        # A rollout may not run away: it stays within one training range of that range, or of where it is.
        x = np.clip(now + change, np.minimum(self._reach[0], now), np.maximum(self._reach[1], now))
        memory = self.memory.advance(
            cursor.memory, np.concatenate([q, x, goal], axis=1), self.memory.gains(dt)
        )
        return Cursor(memory, dt, cursor.age + dt, cursor.with_goal)

    def integrate(
        self,
        network: Callable[[Array], Array],
        cursor: Cursor,
        q: Array,
        goal: Array,
        dt: Array,
        counts: Array,
    ) -> Cursor:
        """Move the servos straight to `q` in `dt` seconds, each rollout in its own count of substeps."""
        start = cursor.memory[:, : self.m]
        for done in range(1, int(counts.max()) + 1):
            active = done <= counts
            waypoint = start + (q - start) * np.minimum(1.0, done / counts)[:, None]
            part = active * dt / counts
            change = network(self.rows(cursor, waypoint, goal, part)) * active[:, None]
            cursor = self.step(cursor, change, waypoint, goal, part)
        return replace(cursor, spacing=dt / counts)

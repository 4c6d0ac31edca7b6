"""One finite step of a memory field, and rollouts of it.

Training and prediction both go through here, so they cannot disagree on what the network is shown.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from jfm_rt.arrays import Array
from jfm_rt.field.memory import Memory, MemorySpec
from jfm_rt.files import Schema

AGE_STEPS = (4.0, 40.0)  # time constants, in training steps, of the two measures of time without a pose
JITTER = 1.5  # rows up to this many training steps apart are not sparse


class MemoryFieldParams(Schema):
    memory: MemorySpec
    spans_s: list[float]  # the step lengths that training fitted; the first is the training step
    servo_centre: list[float]
    taps: NonNegativeInt = 0  # length of the delay line, in training steps
    even_clock: bool = False  # the rows come evenly, and only their time stamps jitter
    # The servo map's share in a rollout, 0, 1, 2, 4, ... training steps after its last measured pose.
    map_shares: list[float] | None = None  # None in files of release 0.1.0, which have no such map
    fading_travel: PositiveFloat = 1.0  # of the servos, over which the map's last known error fades to 1/e
    response: dict[str, Any] | None = None  # in files of release 0.1.0; not used


@dataclass(frozen=True)
class RolloutState:
    """The recurrent state of a batch of B rollouts."""

    memory: Array  # (B, W)
    line: Array  # (B, taps + 1, S) the signals now, one training step ago, and so on
    history: Array  # (B,) time since the first row [s]
    spacing: Array  # (B,) length of the last step [s]
    age: Array  # (B,) time since the last measured pose [s]
    with_goal: Array  # (B,) whether the memory has followed real goals
    offset: Array | float = 0.0  # (B, d) what is left of the servo map's error at the first step


class Stepper:
    """Builds the "step" network's input rows, and advances rollouts by its output.

    A row is [memory | Δgoal | Δq | play changes | bends | span weights | share | 2 ages | spacing | goal? |
    short history? | the servos' memory after the step | the delay line's changes]. The output is [Δx | the
    servo map's pose after the step]. Networks of release 0.1.0 lack the row's last three parts, and the map.

    The bends are each Δq times each servo's position halfway through the step, which make J linear in q.
    The span weights interpolate between the step lengths that training fitted; the share shrinks the drift
    of a step shorter than the first of them.
    """

    def __init__(self, params: MemoryFieldParams, m: int, pose_range: Array) -> None:
        self.params, self.m, self.d = params, m, pose_range.shape[1]
        self.memory = Memory(params.memory, m, self.d)
        self.spans, self._centre = np.array(params.spans_s), np.array(params.servo_centre)
        self.bends = self._centre.size * m
        self.takes_goals = bool(params.memory.goal_lags_s)
        self.delayed = m + self.d + m * self.takes_goals  # S: how many of the signals the delay line holds
        low, high = pose_range
        self._reach = low - (high - low), high + (high - low)

    def clock(self, dt: Array) -> Array:
        """How long steps took that were stamped as `dt` seconds."""
        whole = self.spans[0] * np.round(dt / self.spans[0])
        return np.where(self.params.even_clock & (whole > 0), whole, dt)

    def delay_line(self, ago: Array, signals: Array) -> Array:
        """`signals` (B, K, S or more), which are `ago` (B, K) seconds old and newest first, at every tap."""
        taps = np.minimum(self.spans[0] * np.arange(self.params.taps + 1), ago[:, -1:])
        # Laid end to end, the whole batch is one interpolation.
        shift = np.arange(len(ago))[:, None] * (ago.max() + 1)
        place = np.interp(taps + shift, (ago + shift).ravel(), np.arange(ago.size))
        rows, before = signals[..., : self.delayed].reshape(ago.size, self.delayed), place.astype(int)
        newer, older = rows.take(before, axis=0), rows.take(before + 1, axis=0, mode="clip")
        line: Array = newer + (place - before)[..., None] * (older - newer)
        return line

    def rows(self, state: RolloutState, q: Array, goal: Array, dt: Array) -> Array:
        memory, first = self.memory, self.spans[0]
        dq = q - state.memory[:, : self.m]
        place = np.interp(dt, self.spans, np.arange(len(self.spans)))
        columns = [
            state.memory,
            goal - state.memory[:, memory.goal],
            dq,
            memory.play_change(state.memory, dq),
            (((q - dq / 2)[:, : self._centre.size] - self._centre)[..., None] * dq[:, None]).reshape(
                len(q), self.bends
            ),
            np.maximum(0.0, 1 - np.abs(place[:, None] - np.arange(len(self.spans)))),
            np.minimum(1.0, dt / first)[:, None],
            -np.expm1(-state.age[:, None] / (first * np.array(AGE_STEPS))),
            np.log(np.clip(state.spacing / (JITTER * first), 1.0, self.spans[-1] / first))[:, None],
            state.with_goal[:, None],
        ]
        if self.params.map_shares:
            signals = np.concatenate([q, state.memory[:, memory.pose], goal], axis=1)
            columns += [
                state.history[:, None] < (self.params.taps - 0.5) * first,
                memory.advance(state.memory, signals, memory.gains(dt))[:, memory.of_servos],
                (state.line[:, :-1] - state.line[:, 1:]).reshape(len(q), self.params.taps * self.delayed),
            ]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def step(self, state: RolloutState, change: Array, q: Array, goal: Array, dt: Array) -> RolloutState:
        """Take the predicted `change` of pose as if it had been measured."""
        now = state.memory[:, self.memory.pose]
        signals = np.concatenate([q, self._within_reach(now + change, now), goal], axis=1)
        memory = self.memory.advance(state.memory, signals, self.memory.gains(dt))
        line = self.delay_line(
            np.c_[np.zeros(len(dt)), dt[:, None] + self.spans[0] * np.arange(self.params.taps + 1)],
            np.concatenate([signals[:, None, : self.delayed], state.line], axis=1),
        )
        return replace(
            state, memory=memory, line=line, history=state.history + dt, spacing=dt, age=state.age + dt
        )

    def integrate(
        self,
        network: Callable[[Array], Array],
        state: RolloutState,
        q: Array,
        goal: Array,
        dt: Array,
        counts: Array,
    ) -> tuple[RolloutState, Array]:
        """Move the servos straight to `q` in `dt` seconds, each rollout in its own count of substeps.

        Returns the state there, and the pose: the sum of the steps, blended with the servo map's.
        """
        start, pose = state.memory[:, : self.m], state.memory[:, self.memory.pose]
        for done in range(1, int(counts.max()) + 1):
            active = done <= counts
            waypoint = start + (q - start) * np.minimum(1.0, done / counts)[:, None]
            part, age = active * dt / counts, state.age[:, None]
            travel = np.linalg.norm(waypoint - state.memory[:, : self.m], axis=1, keepdims=True)
            output = network(self.rows(state, waypoint, goal, part))
            state = self.step(state, output[:, : self.d] * active[:, None], waypoint, goal, part)
            stepped, mapped = state.memory[:, self.memory.pose], output[:, -self.d :]
            # Friction holds a robot where it is, so the map's error fades with travel and not with time.
            offset = np.where(
                age > 0, state.offset * np.exp(-travel / self.params.fading_travel), stepped - mapped
            )
            state = replace(state, offset=offset)
            blended = self._within_reach(
                stepped + self._map_share(age) * (mapped + offset - stepped), stepped
            )
            pose = np.where(active[:, None], blended, pose)
        return replace(state, spacing=dt / counts), pose

    def _map_share(self, age: Array) -> Array:
        shares = self.params.map_shares or [0.0]
        share: Array = np.interp(age / self.spans[0], 2 ** np.arange(len(shares)) // 2, shares)
        return share

    def _within_reach(self, x: Array, now: Array) -> Array:
        """A rollout may not run away: it stays within one training range of that range, or of where it is."""
        clipped: Array = np.clip(x, np.minimum(self._reach[0], now), np.maximum(self._reach[1], now))
        return clipped

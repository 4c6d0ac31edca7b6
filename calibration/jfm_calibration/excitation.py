"""The policy behind `jfm record`: trials of seeded protocols, played through the tension servo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jfm_calibration.protocols import PROTOCOLS, ROUND, Dither, Move, Places
from jfm_calibration.tension import FLOOR, TOP, LinearRig, TensionServo
from jfm_rt.arrays import Array
from jfm_rt.calibration import Calibration
from jfm_rt.policy import Policy
from jfm_rt.rig import Rig
from jfm_rt.state import State

TRIAL_S = 7.0
PLANNED_SPEED = 0.8  # share of the servos' speed that a move may ask for; feedback and dither need the rest
TAKE_UP_S = 0.6
FADE_S = 0.1


@dataclass(frozen=True)
class Slot:
    """One trial's place in the plan. The same slot gives the same loads and dither, whenever it is played."""

    index: int
    protocol: str
    turn: int  # how many slots of this protocol come before it
    seconds: float


def plan_trials(duration: float, protocols: Sequence[str] = ROUND) -> list[Slot]:
    count = max(1, round(duration / TRIAL_S))
    turns = dict.fromkeys(protocols, -1)
    slots = []
    for index in range(count):
        name = protocols[index % len(protocols)]
        turns[name] += 1
        slots.append(Slot(index, name, turns[name], duration / count))
    return slots


class Player:
    """Plays one slot after another without a jump in between."""

    def __init__(self, rig: Rig, linear: LinearRig, state: State, *, seed: int, top: float) -> None:
        self._linear, self._seed, self._top, self._period = linear, seed, top, 1 / rig.rate_hz
        self._servo = TensionServo(linear, state, self._period)
        self._loads = np.zeros(len(rig.tendons))
        self._dither = np.zeros(len(rig.tendons))
        self._glide(Move(np.full(len(rig.tendons), FLOOR), TAKE_UP_S))
        self.rest()

    def play(self, slot: Slot) -> None:
        random = np.random.default_rng([self._seed, slot.index])
        protocol = PROTOCOLS[slot.protocol]
        self._noise: Dither | None = Dither(len(self._loads), random)
        self._strength, self._played = protocol.dither[slot.turn % len(protocol.dither)], 0.0
        self._moves = protocol.moves(Places(self._linear, self._top, random), slot.turn)

    def rest(self) -> None:
        """Go to the least tension, and stay there."""
        self._noise, self._played = None, 0.0
        self._moves = iter(lambda: Move(np.full(len(self._loads), FLOOR), TAKE_UP_S), None)

    def step(self, state: State) -> list[float]:
        if self._phase >= 1:
            self._glide(next(self._moves))
        self._phase = min(1.0, self._phase + self._period / self._seconds)
        self._played += self._period
        loads = self._from + self._change * (1 - math.cos(math.pi * self._phase)) / 2
        rate = (loads - self._loads) / self._period
        self._loads = loads
        # The servos answer late, so feedback compares with the loads of a moment ago.
        wanted = loads - self._linear.lag * rate
        noise = self._strength * self._noise(self._played) if self._noise else 0.0
        if self._noise and self._played > FADE_S:
            self._dither = noise
        else:
            self._dither = self._dither + min(1.0, 3 * self._period / FADE_S) * (noise - self._dither)
        return self._servo.step(state, wanted, rate, self._dither)

    def _glide(self, move: Move) -> None:
        self._from, self._change, self._phase = self._loads, move.loads - self._loads, 0.0
        peak = math.pi / 2 * np.abs(self._linear.give @ self._change) / (PLANNED_SPEED * self._linear.speed)
        self._seconds = max(move.seconds, float(peak.max()))


class Excitation(Policy):
    def __init__(self, rig: Rig, calibration: Calibration, *, duration: float, seed: int = 0) -> None:
        self._rig, self._linear, self._seed = rig, LinearRig(rig, calibration), seed
        self._slots = plan_trials(duration)
        self.trial, self._end = -1, 0.0

    def start(self, state: State) -> None:
        self._player = Player(self._rig, self._linear, state, seed=self._seed, top=TOP)

    def propose(self, state: State) -> Sequence[float] | None:
        if state.elapsed >= self._end - 1e-6:
            self.trial += 1
            if self.trial == len(self._slots):
                return None
            slot = self._slots[self.trial]
            self._end += slot.seconds
            self._player.play(slot)
            self.emit("trial", number=self.trial, protocol=slot.protocol)
        return self._player.step(state)

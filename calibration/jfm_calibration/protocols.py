"""Seeded protocols: the load that each tendon should carry, through one trial."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from jfm_calibration.tension import FLOOR, LinearRig
from jfm_rt.arrays import Array

DITHER_HZ = (1.0, 8.0)
DITHER_TONES = 6
OVERREACH = (
    1.25  # aim this far past the joints' limits: real joints stiffen, and the servo stops short anyway
)


@dataclass(frozen=True)
class Move:
    """Go smoothly to these loads, in no less than this time; a hold if they are the loads already."""

    loads: Array
    seconds: float


class Places:
    """Draws sets of loads that the finger can bear within its limits."""

    def __init__(self, linear: LinearRig, top: float, random: np.random.Generator) -> None:
        self.random, self._linear, self._top = random, linear, top
        self._count = len(linear.stretch)

    def anywhere(self) -> Array:
        """Half of these have little co-contraction, as a controller will keep it."""
        return self._bearable(self.random.random(self._count) ** self.random.choice([1.0, 2.0]))

    def corner(self) -> Array:
        return self._bearable(self.random.integers(2, size=self._count))

    def extreme(self, joint: int, sign: int) -> Array:
        """The loads that turn one joint of each finger furthest. Joints are counted round within a finger."""
        bending = self._linear.bending
        levels = np.zeros(self._count)
        for i in range(self._count):
            own = bending[bending[:, self._linear.siblings[i]].any(axis=1)]
            row = own[joint % len(own)]
            levels[i] = sign * row[i] > 0.1 * np.abs(row).max()
        return self._bearable(levels)

    def near(self, loads: Array, distance: float) -> Array:
        levels = (loads - FLOOR) / (self._top - FLOOR) + self.random.uniform(-distance, distance, self._count)
        return self._bearable(np.abs(levels))

    def _bearable(self, levels: Array) -> Array:
        linear = self._linear
        loads = FLOOR + (self._top - FLOOR) * levels
        sizes = np.maximum((linear.bending**2).sum(axis=1), 1e-9)
        for _ in range(4):
            joints = linear.bending @ np.clip(loads, FLOOR, self._top)
            excess = joints - np.clip(joints, OVERREACH * linear.low, OVERREACH * linear.high)
            if not excess.any():
                break
            loads = np.clip(loads, FLOOR, self._top) - (excess / sizes) @ linear.bending
        return np.clip(loads, FLOOR, self._top)


Moves = Iterator[Move]


def smooth(places: Places, turn: int) -> Moves:
    """Wander all over, now slowly and now fast."""
    while True:
        pace = places.random.uniform(0.45, 1.3)
        for _ in range(3):
            yield Move(places.anywhere(), pace * places.random.uniform(0.7, 1.3))


def sweeps(places: Places, turn: int) -> Moves:
    """From one end of a joint's range to the other, dwelling at each, then on to the next joint."""
    for joint in range(2 * turn, 2 * turn + 1000):
        for sign in (1, -1):
            loads = places.extreme(joint, sign)
            yield Move(loads, places.random.uniform(0.9, 1.5))
            yield Move(loads, 0.9)


def steps(places: Places, turn: int) -> Moves:
    """Jumps of all sizes, as fast as the servos may go."""
    loads = places.anywhere()
    while True:
        yield Move(loads, 0.12)
        yield Move(loads, places.random.uniform(0.3, 0.7))
        loads = places.near(loads, places.random.choice([0.08, 0.2, 0.5]))


def reversals(places: Places, turn: int) -> Moves:
    """To and fro by ever less, which traces friction's inner loops."""
    while True:
        one, other, pace = places.anywhere(), places.anywhere(), places.random.uniform(0.3, 0.7)
        for k in range(6):
            yield Move((one + other) / 2 + (-0.7) ** k * (one - other) / 2, pace)


def holds(places: Places, turn: int) -> Moves:
    """Long enough in one place for creep to show."""
    while True:
        for loads in (places.anywhere(), places.corner()):
            yield Move(loads, places.random.uniform(0.6, 1.2))
            yield Move(loads, places.random.uniform(1.2, 2.2))


@dataclass(frozen=True)
class Protocol:
    moves: Callable[[Places, int], Moves]  # given how many trials of this protocol went before
    dither: tuple[float, ...]  # strengths, which its trials take in turn


PROTOCOLS = {
    "smooth": Protocol(smooth, (0.5, 0.25, 0.7, 0.0)),
    "sweeps": Protocol(sweeps, (0.3, 0.15)),
    "steps": Protocol(steps, (0.0, 0.3)),
    "reversals": Protocol(reversals, (0.3, 0.0)),
    "holds": Protocol(holds, (0.0, 0.4)),
}
ROUND = ("smooth", "sweeps", "steps", "smooth", "reversals", "holds")


class Dither:
    """Band-limited noise of unit variance, independent for each tendon."""

    def __init__(self, count: int, random: np.random.Generator) -> None:
        edges = np.geomspace(*DITHER_HZ, DITHER_TONES + 1)
        hertz = random.uniform(edges[:-1], edges[1:], (count, DITHER_TONES))
        self._omegas, self._phases = math.tau * hertz, random.uniform(0, math.tau, hertz.shape)
        self._sizes = hertz**-0.5 / np.sqrt((0.5 / hertz).sum(axis=1, keepdims=True))

    def __call__(self, time: float) -> Array:
        values: Array = (self._sizes * np.sin(self._omegas * time + self._phases)).sum(axis=1)
        return values

r"""Keeps track of where each tendon is taut, so that goals neither wind up slack nor pull to the cap.

A tendon is just taut at the goal :math:`a + R x`, with :math:`R` the moment arms. The anchor :math:`a`
absorbs all that this leaves out: bowstringing, creep, wear. It is re-estimated from the measured load,
:math:`a = \bar g - R x - s \cdot \mathrm{load}`, where :math:`\bar g` is the goal as far as the finger has
followed it and :math:`s` the stretch at full load. A slack tendon only shows that the anchor is no lower.
"""

from operator import mul
from typing import Any

import numpy as np

from jfm_rt.control.linear import LinearFinger
from jfm_rt.state import State

SETTLING_S = 0.1


class Tautness:
    def __init__(self, finger: LinearFinger, state: State) -> None:
        self._lag = finger.lag + finger.delay
        self.loads: list[float] = []  # smoother than the measured ones, and negative for slack
        anchors = np.minimum(0.0, state.goal - finger.moment_arms @ state.x)
        columns = finger.moment_arms, finger.stretch, finger.least_load, np.array(state.goal), anchors
        self._tendons: list[list[Any]] = [list(row) for row in zip(*(column.tolist() for column in columns))]

    def update(self, state: State) -> list[float]:
        """The goals at which the tendons are just taut on the present pose."""
        dt, x = state.dt, state.x
        following, settling = dt / (self._lag + dt), dt / (SETTLING_S + dt)
        taut, self.loads = [], []
        for tendon, goal, load in zip(self._tendons, state.goal, state.load):
            arms, stretch, believed, followed, anchor = tendon
            tendon[3] = followed = followed + following * (goal - followed)
            path = sum(map(mul, arms, x))
            miss = followed - path - stretch * (load if load > believed else believed) - anchor
            if load > believed or miss > 0:
                tendon[4] = anchor = anchor + settling * miss
            taut.append(anchor + path)
            self.loads.append((followed - anchor - path) / stretch)
        return taut

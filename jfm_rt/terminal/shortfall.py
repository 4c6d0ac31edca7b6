"""Says why a finger stands short of its target."""

import math

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.rig import Rig

SHORT_RAD = math.radians(2)
PATIENCE_S = 2.0
SLACK_LOAD, HEAVY_LOAD = 0.04, 0.8


class Shortfall:
    """Speaks once for each stretch of time in which the error stays large and a tendon can do no more."""

    def __init__(self, rig: Rig) -> None:
        self._names = rig.tendon_names
        self._since = math.inf
        self._said = False

    def notice(self, row: dict[str, Array]) -> str | None:
        error = np.abs(row["hand_pose/pose"] - row["command/target"]).max()
        if not error > SHORT_RAD:  # or NaN, without a target
            self._since, self._said = math.inf, False
            return None
        now = float(row["timestamp"])
        self._since = min(self._since, now)
        spent = [
            f"{name} is {'slack' if load < SLACK_LOAD else 'near its cap'}"
            for name, load in zip(self._names, row["joint_states/load"])
            if not SLACK_LOAD <= load <= HEAVY_LOAD
        ]
        if self._said or now - self._since < PATIENCE_S or not spent:
            return None
        self._said = True
        return f"{math.degrees(error):.0f}° short of a target that seems out of reach: {', '.join(spent)}."

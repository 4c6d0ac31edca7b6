"""Friction that depends on speed, for pin joints and sheaths."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class LuGre:
    r"""The LuGre law: bristles bend by :math:`z` and give way gradually, and sooner at speed.

    .. math:: \dot z = v - \frac{|v|}{g(v)}\,z, \qquad g(v) = z_c\,(1 + (b - 1)\,e^{-(v/v_s)^2})

    Unlike a play operator it has no dead band, creeps under vibration, and sticks and slips at low speed.
    """

    breakaway: float  # b, friction at rest over that in sliding
    stribeck_speed: float  # v_s, in the unit of z per second

    def deflection(self, before: float, moved: float, sliding: float, dt: float) -> float:
        """z after a step of `moved`, with z_c as `sliding`. Exact at constant speed, so stable at any."""
        dip = math.exp(-((moved / dt / self.stribeck_speed) ** 2))
        most = sliding * (1 + (self.breakaway - 1) * dip)
        steady = math.copysign(most, moved)
        return steady + (before - steady) * math.exp(-abs(moved) / most)

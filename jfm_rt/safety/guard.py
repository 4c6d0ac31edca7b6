"""The last word on every goal. Its limits come from the rig file and the calibration, never from a model."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from jfm_rt.estimation.state import State
from jfm_rt.rig import Rig, Tendon
from jfm_rt.rig.calibration import Calibration, TendonCalibration

MAX_LEAD = 1.0  # [rad] that a goal may run ahead of a servo which is not following
HEAVY_LOAD = 0.92  # above this a tendon gives way, since its antagonists may be pulling it on
BRAKING_LOAD = 1.5  # with which the motor, its friction and the tendon stop a spool
TUG_MM_S = 4.0
OVERSHOOT = 0.1  # load that a spool's momentum may add to what its current limit allows


class _Limits(NamedTuple):
    """One tendon's, in [rad] of its spool."""

    travel: float
    step: float  # of its goal in a tick
    stretch: float  # at its cap
    yielding: float  # of its servo at its cap
    braking: float  # distance, per speed squared [s²/rad]
    gentle_lead: float  # at which the spool is too slow for its momentum to matter
    lag: float  # lead per speed [s]
    tug: float  # the lead of a tug

    @classmethod
    def of(cls, tendon: Tendon, found: TendonCalibration, period: float) -> Self:
        inertia = max(found.inertia_a_s2 / (found.full_load_a or 1.0), 1e-9)
        # Stopped from the speed ω, a spool adds a load of ω √(inertia / stretch).
        lag = found.servo_lag_s + period
        gentle = OVERSHOOT * math.sqrt(found.stretch_rad / inertia) * lag
        braking = inertia / (2 * BRAKING_LOAD)
        step, tug = tendon.speed * period, TUG_MM_S / tendon.spool_radius_mm * lag
        return cls(tendon.travel, step, found.stretch_rad, found.yield_rad, braking, gentle, lag, tug)


class Guard:
    r"""Keeps a box on the next goal, and clips proposals to it.

    The box is the travel range, cut by the force limit, then clipped into
    :math:`[g - v\,\Delta t,\; g + v\,\Delta t]` around the last goal :math:`g`. Clipping both ends into one
    interval leaves it never empty: a goal that starts out of range comes back at top speed, without a jump.

    A servo's own limit does not cap the force: a spool has the momentum of some 50 kg at the tendon, and its
    gears hold more than they lift. So a goal stays a braking distance short of where the tendon would reach
    its cap if the finger were stopped dead, or went on drawing the cord out as it does now.

    A servo that pays out or hurries tells little of its load. So a tendon that may have snapped is tugged
    slowly until it answers, or until the monitor is sure.
    """

    def __init__(self, rig: Rig, calibration: Calibration) -> None:
        # Until calibration has a first guess, a load includes all friction, and its survey has own budgets.
        self._heavy = HEAVY_LOAD * calibration.full_load if calibration.fingers else math.inf
        limits = (_Limits.of(*each, 1 / rig.rate_hz) for each in zip(rig.tendons, calibration.tendons))
        self._limits = [tuple(each) for each in limits]  # plain tuples unpack more quickly

    def bound(self, state: State) -> None:
        """Set `state.lower` and `state.upper` for this tick."""
        lower, upper, heavy = [], [], self._heavy
        for goal, q, tendon, (travel, reach, stretch, yielding, braking, gentle, lag, tug) in zip(
            state.goal, state.q, state.tendons, self._limits
        ):
            # Conditionals, not min and max: this runs every tick, and they are three times quicker.
            room = heavy * stretch - tendon.stretched
            if room > 0.0:
                lead, least = room - braking * tendon.closing * tendon.closing, gentle - lag * tendon.drawn
                lead = (lead if lead > least else least) + yielding * tendon.load
            else:
                lead = room - lag * tendon.drawn
            high = q + (lead if lead < MAX_LEAD else MAX_LEAD)
            if high > travel:
                high = travel
            low = -travel
            if high < low:
                high = low
            elif tendon.doubted:
                low = max(low, min(q + tug + yielding * tendon.load, high))
            slowest, fastest = goal - reach, goal + reach
            lower.append(slowest if low < slowest else low if low < fastest else fastest)
            upper.append(fastest if high > fastest else high if high > slowest else slowest)
        state.lower, state.upper = lower, upper

    @staticmethod
    def admit(state: State, proposal: Sequence[float]) -> list[float]:
        """The nearest goal within the box. A non-finite value holds that tendon's last goal."""
        if len(proposal) != len(state.goal):  # quicker than a strict zip
            raise ValueError(f"{len(proposal)} goals were proposed for {len(state.goal)} tendons")
        admitted = []
        for wanted, last, low, high in zip(proposal, state.goal, state.lower, state.upper):
            goal = wanted if wanted - wanted == 0.0 else last
            admitted.append(low if goal < low else high if goal > high else goal)
        return admitted

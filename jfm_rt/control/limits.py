"""The limits that both controllers keep to, and how the fingers come to them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.estimation.state import State
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration

MOST_LOAD = 0.82  # of the load at which a servo stalls
SLACK_MM = 0.1  # that a tendon may be given, so that it is not held taut by the estimate's noise
MARGIN = math.radians(2.0)  # kept from a joint's limits
CLOSING_LAGS = 2.0  # the time constant, in lags of the loop, with which a joint may near them
RETREAT = 0.25  # share of top speed, once the margin is used up
RESTING = math.radians(3)  # a joint rests on a limit this near zero, and is left alone there
FAR = 10.0  # [rad]


@dataclass(frozen=True)
class Limits:
    """By tendon in [rad] of its spool, then by joint."""

    travel: Array
    speed: Array  # [rad/s]
    slackest: Array  # the cord's least stretch, below zero
    tightest: Array
    low: Array
    high: Array
    bending: Array  # (n, m) the angles that a stretch holds, as calibrated
    together: Array  # (n, n) 1 for joints of one finger
    lag: float  # from a goal to the glove's showing it [s]

    @classmethod
    def of(cls, rig: Rig, calibration: Calibration) -> Self:
        travel, speed, slack, stretch, strongest = np.array(
            [
                (
                    own.travel,
                    own.speed,
                    SLACK_MM / own.spool_radius_mm,
                    found.stretch_rad,
                    found.most_load(own),
                )
                for own, found in zip(rig.tendons, calibration.tendons)
            ]
        ).T
        ends = np.array([joint.limits for joint in rig.joints]).T * [[-1], [1]]
        back, forth = np.where(ends < RESTING, FAR, ends - MARGIN)
        tightest = MOST_LOAD * np.minimum(strongest, calibration.full_load) * stretch
        bending = np.zeros((len(rig.joints), len(rig.tendons)))
        for finger, linear in zip(rig.fingers, calibration.fingers):
            bending[np.ix_(finger.joints, finger.tendons)] = linear.bending
        together = np.array([[a.finger == b.finger for a in rig.joints] for b in rig.joints], float)
        lag = max(linear.lag_s for linear in calibration.fingers) + calibration.glove.delay_s
        return cls(travel, speed, -slack, tightest, -back, forth, bending / stretch, together, lag)

    def box(self, state: State) -> tuple[list[float], list[float]]:
        """The guard's box on the next goals, in which tendons that bend a joint into its margin must pay out.

        Forecasts are poor at the ends of a range, and paying out is right whatever they say.
        """
        upper = state.upper
        for angle, (low, high, pulls) in zip(state.joints, self._ends):
            if not low < angle < high:
                upper, depth = list(upper), (angle - high if angle > high else angle - low) / MARGIN
                for i, pull in enumerate(pulls):
                    if pull * depth > 0:
                        retreat = min(pull * depth, 1.0) * RETREAT * (state.goal[i] - state.lower[i])
                        upper[i] = max(state.lower[i], min(upper[i], state.goal[i] - retreat))
        return state.lower, upper

    @cached_property
    def _ends(self) -> list[tuple[float, float, list[float]]]:
        pulls = (self.bending / np.abs(self.bending).max(axis=1, keepdims=True).clip(1e-9)).round(1)
        return list(zip((self.low - MARGIN / 4).tolist(), (self.high + MARGIN / 4).tolist(), pulls.tolist()))

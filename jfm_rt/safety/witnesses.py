r"""Compares a finger's two witnesses of its pose, the glove and the spools, and says which has gone wrong.

By the tendon law each cord has an anchor :math:`c = q - p(\theta) - S a`, which stays put whatever the
finger touches, and moves only by wear. If the anchors move faster than that, each explanation is tried: a
glove that is off in one of the ways of `suspects`, or one cord that has changed its length. With the true
angles :math:`\theta'` and anchors :math:`\bar c` that it implies, its cost is

.. math:: \sum_i \left(\frac{c_i(\theta') - \bar c_i}{\sigma_i}\right)^2 +
          \sum_j \ln\left(1 + \left(\frac{\theta'_j - (B a)_j}{\sigma}\right)^2\right)

The second term asks the joints to bend as the loads say. It is weak, since an object may hold them elsewhere.
"""

import math
from typing import NamedTuple

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.errors import Alarm, Fault
from jfm_rt.estimation.state import State
from jfm_rt.estimation.tendon import WEAR_MM
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration, static_pose
from jfm_rt.safety.mounting import CONFIRMATION_S
from jfm_rt.safety.suspects import other_orders, shifts, shortened

LAW_ERROR_MM = 0.2  # σ_i on the free finger
CONTACT_ERROR = 0.06  # and more, as a share of the path by which an object holds the joints off
BENDING_ERROR = math.radians(2)  # σ with no load
WEARING_MM_S, SHRINKING_MM_S = 0.02, 0.002  # an anchor may move this fast unremarked
SETTLING_S = 0.3  # in which what is known of an anchor closes in on what is seen
LEAST_SHIFT = math.radians(6)
AMOUNTS = np.radians(np.r_[-60:-20:4, -20:20:2, 20:61:4])
SHORTER_MM = 2.0
LENGTHENINGS_MM = np.r_[-40:-12:2, -12:-4:1, -4:4:0.25, 4:12:1, 12:40:2, 1000]  # the last is a snap
CLEARLY = 9.0  # less cost than with nothing wrong
CLEARLY_BY_LAW = 5.0  # of that, since bending alone cannot tell a wrong glove from an object
UNANSWERED = 3.0  # less cost for a longer cord, if it is not answering a tug
SLIPPING = 3.0  # more cost: a sensor that slips mostly does so at once, which `JumpWatch` sees


class Verdict(NamedTuple):
    alarm: Alarm
    gain: float  # how much less it costs than with nothing wrong


def clip(value: float, low: float, high: float) -> float:
    """Quicker than `min` and `max`."""
    return low if value < low else high if value > high else value


class CrossCheck:
    def __init__(self, rig: Rig, calibration: Calibration, index: int) -> None:
        finger, glove = rig.fingers[index], calibration.glove
        self._finger, linear = finger, calibration.fingers[index]
        self._statics = np.array(linear.bending), np.array(linear.preload), np.array(linear.stops)
        self._shifts, self._orders = shifts(rig, glove, finger), other_orders(rig, glove, finger)
        directions = np.reshape([shift.direction for shift in self._shifts], (-1, 1, len(finger.joints)))
        self._offsets = (AMOUNTS[:, None] * directions).reshape(-1, len(finger.joints))
        self._bending_share = calibration.errors.pose[index] if calibration.errors else 0.5
        self._per_mm = [1 / rig.tendons[i].spool_radius_mm for i in finger.tendons]
        cords = (LENGTHENINGS_MM[:, None] * np.diag(self._per_mm)[:, None]).reshape(-1, len(finger.tendons))
        self._gloves = 1 + len(self._offsets) + len(self._orders)  # explanations that come before the cords'
        self._lengthenings = np.vstack([np.zeros((self._gloves, len(finger.tendons))), cords])
        self._prior = np.zeros(len(self._lengthenings))
        slipping = [SLIPPING * (shift.fault is Fault.GLOVE_SLIPPED) for shift in self._shifts]
        self._prior[1 : 1 + len(self._offsets)] = np.repeat(slipping, len(AMOUNTS))
        # Between which values each anchor is known to lie [rad].
        self._known = [[-WEAR_MM * scale, 2 * WEAR_MM * scale] for scale in self._per_mm]
        self._suspected, self._suspected_for = Fault.GLOVE_SLIPPED, 0.0

    def check(self, state: State, step: float) -> Alarm | None:
        at_odds, share = False, step / (SETTLING_S + step)
        for i, scale, known in zip(self._finger.tendons, self._per_mm, self._known):
            least, most = state.tendons[i].anchor_bounds
            low, high = known[0] - SHRINKING_MM_S * scale * step, known[1] + WEARING_MM_S * scale * step
            allowed = 2.0 * LAW_ERROR_MM * scale
            at_odds = at_odds or least > high + allowed or most < low - allowed
            known[0] = low = low + share * (clip(least, low, high) - low)
            known[1] = high + share * (clip(most, low, high) - high)
        verdict = self.verdict(state) if at_odds else None
        if verdict is None:
            self._suspected_for = clip(self._suspected_for - 0.5 * step, 0.0, math.inf)
            return None
        if verdict.alarm.fault is not self._suspected:
            self._suspected, self._suspected_for = verdict.alarm.fault, self._suspected_for / 2
        # The clearer, the sooner it is believed; but never on one sample, which may be damaged.
        self._suspected_for += step * min(verdict.gain / CLEARLY, 2.5)
        return verdict.alarm if self._suspected_for > CONFIRMATION_S else None

    def verdict(self, state: State) -> Verdict | None:
        """The best explanation of this moment, unless that is harmless or no better than none."""
        tendons = [state.tendons[i] for i in self._finger.tendons]
        seen = np.array([state.joints[j] for j in self._finger.joints])
        poses = np.tile(seen, (len(self._prior), 1))  # (H, n): the first has nothing wrong
        poses[1 : self._gloves] = np.vstack([seen - self._offsets, *(m @ seen for m, _ in self._orders)])
        paths = np.array([tendon.path for tendon in tendons])
        taken_up = np.hstack([poses, poses**2]) @ paths.T
        moved = taken_up[0] - taken_up - self._lengthenings  # (H, m)
        least, most = np.transpose([tendon.anchor_bounds for tendon in tendons])
        low, high = np.transpose(self._known)
        misses = np.maximum(least + moved - high, 0.0) + np.minimum(most + moved - low, 0.0)
        stretch, wound, anchor = np.transpose([(t.stretch, t.wound, t.anchor) for t in tendons])
        loads = (wound - np.clip(anchor.clip(low, high) - moved, least, most)).clip(0) / stretch

        by_law, by_bending = self._costs(poses, loads, misses, np.abs(paths[:, : len(seen)]))
        unanswered = (self._lengthenings > 0) @ [float(tendon.doubted) for tendon in tendons]
        costs = self._prior + by_law + by_bending - UNANSWERED * unanswered
        best = int(costs.argmin())
        if (gain := float(costs[0] - costs[best])) < CLEARLY or by_law[0] - by_law[best] < CLEARLY_BY_LAW:
            return None
        if best >= self._gloves:
            cord, amount = divmod(best - self._gloves, len(LENGTHENINGS_MM))
            shorter = -float(LENGTHENINGS_MM[amount])
            return Verdict(shortened(tendons[cord].tendon, shorter), gain) if shorter >= SHORTER_MM else None
        if best > len(self._offsets):
            return Verdict(self._orders[best - len(self._offsets) - 1][1], gain)
        shift, amount = divmod(best - 1, len(AMOUNTS))
        if abs(AMOUNTS[amount]) < LEAST_SHIFT:
            return None
        return Verdict(self._shifts[shift].alarm(float(AMOUNTS[amount])), gain)

    def _costs(self, poses: Array, loads: Array, misses: Array, arms: Array) -> tuple[Array, Array]:
        """Both terms, from each explanation's angles (H, n), loads (H, m) and anchors' misses (H, m)."""
        bent = static_pose(loads, *self._statics)
        held_off = np.abs(poses - bent)
        spread = BENDING_ERROR + self._bending_share * np.sqrt(np.mean(bent[0] ** 2))
        law_error = (
            LAW_ERROR_MM * np.array(self._per_mm) + CONTACT_ERROR * (held_off - spread).clip(0) @ arms.T
        )
        return ((misses / law_error) ** 2).sum(axis=1), 2 * np.log1p((held_off / spread) ** 2).sum(axis=1)

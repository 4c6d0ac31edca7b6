r"""Holds every tendon at a wanted load, with no learnt model, and keeps clear of every limit.

With :math:`a` the loads and :math:`C` the calibrated give of the finger (spool angle per load), goals move at

.. math:: \dot g = C\,\dot a^* + K\,(a^* - a)

The first term pays antagonists out as agonists pull; the second mends what the first gets wrong. :math:`K` is
sized for a finger that cannot move at all, so that it is stable on a stop or an object too.
"""

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.calibration import Calibration
from jfm_rt.rig import Rig
from jfm_rt.state import State

FLOOR = 0.06  # the least load asked for
TOP = 0.77  # and the most
CEILING = 0.81  # where pulling has stopped altogether
JOINT_SHARE = 0.93  # of each side of a joint's range
JOINT_MARGIN = 0.04  # [rad] at least
TRAVEL_SHARE = 0.96
SPEED_SHARE = 0.9
LOAD_SMOOTHING_S = 0.02


class LinearRig:
    """The calibration's matrices for all fingers at once, and the limits that excitation keeps to."""

    def __init__(self, rig: Rig, calibration: Calibration) -> None:
        m, n = len(rig.tendons), len(rig.joints)
        self.jacobian, self.bending, arms = np.zeros((n, m)), np.zeros((n, m)), np.zeros((m, n))
        self.siblings = np.zeros((m, m), dtype=bool)  # tendons of one finger
        for finger, linear in zip(rig.fingers, calibration.fingers):
            block = np.ix_(finger.joints, finger.tendons)
            self.jacobian[block], self.bending[block] = linear.jacobian, linear.bending
            arms.T[block] = np.transpose(linear.moment_arms)
            self.siblings[np.ix_(finger.tendons, finger.tendons)] = True
        self.stretch = np.array([tendon.stretch_rad for tendon in calibration.tendons])
        self.give = arms @ self.bending + np.diag(self.stretch)
        self.lag = max(linear.lag_s for linear in calibration.fingers)
        self.delay = calibration.glove.delay_s
        self.speed = SPEED_SHARE * np.array([tendon.speed for tendon in rig.tendons])
        self.travel = TRAVEL_SHARE * np.array([tendon.travel for tendon in rig.tendons])
        low, high = np.array([joint.limits for joint in rig.joints]).T
        self.low = np.maximum(JOINT_SHARE * low, low + JOINT_MARGIN)
        self.high = np.minimum(JOINT_SHARE * high, high - JOINT_MARGIN)


class TensionServo:
    def __init__(self, linear: LinearRig, state: State, period: float) -> None:
        self._linear, self._period = linear, period
        response = linear.lag + LOAD_SMOOTHING_S + period
        self._gain = 0.7 * linear.stretch / response
        self._approach = 0.35 / (response + linear.delay)  # [1/s] at which a limit may be neared
        self._smoothing = min(1.0, period / LOAD_SMOOTHING_S)
        # The way to turn a joint back: ease what bends it there, and pull what bends it away.
        self._retreat = linear.bending @ linear.give
        self._retreat /= np.maximum((self._retreat * linear.jacobian).sum(axis=1, keepdims=True), 1e-9)
        self.load = np.array(state.load)
        self._base = np.array(state.goal)  # the goal without its dither
        self._headroom = np.zeros(len(state.q))

    def step(self, state: State, wanted: Array, rate: Array, dither: Array) -> list[float]:
        """The next goal in [rad].

        Args:
            wanted: Loads, shape (m,).
            rate: How fast they are about to change, in [1/s].
            dither: Added to the goal as it is, in shares of the load that each tendon has to spare.
        """
        linear = self._linear
        load = self.load = self.load + self._smoothing * (state.load - self.load)
        heaviest = (linear.siblings * load).max(axis=1)
        speed = linear.give @ rate + self._gain * (wanted - load)
        # A slack tendon is paid out no further.
        speed = np.where(speed < 0, speed * np.clip(load / (0.5 * FLOOR), 0.0, 1.0), speed)

        joints, turning = np.array(state.joints), linear.jacobian @ speed
        allowed = np.clip(
            turning, self._approach * (linear.low - joints), self._approach * (linear.high - joints)
        )
        speed -= (turning - allowed) @ self._retreat

        # Any tendon's pull may load any other of its finger, so all of them slow down for the heaviest.
        speed = np.minimum(
            speed,
            2.5 * self._gain * np.maximum(CEILING - heaviest, 0.0)
            + 8 * linear.speed * np.maximum(0.6 - heaviest, 0),
        )
        speed -= 2 * self._gain * np.maximum(load - TOP, 0.0)
        speed = np.clip(speed, -linear.speed, linear.speed)
        self._base = np.clip(self._base + self._period * speed, -linear.travel, linear.travel)
        self._base = np.minimum(self._base, np.add(state.q, 0.5))

        spare = np.clip(np.minimum(TOP - heaviest, load + FLOOR), 0.0, 0.3)
        self._headroom += (
            np.where(spare < self._headroom, 10.0, 3.0) * self._period * (spare - self._headroom)
        )
        goal: list[float] = (self._base + linear.stretch * self._headroom * dither).tolist()
        return goal

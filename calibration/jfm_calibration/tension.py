r"""Holds every tendon at a wanted load, with no learnt model, and keeps clear of every limit.

With :math:`a` the loads and :math:`C` the calibrated give of the finger (goal angle per load), goals move at

.. math:: \dot g = C\,\dot a^* + K\,(a^* - a)

The first term pays antagonists out as agonists pull; the second mends what the first gets wrong. :math:`K` is
sized for a finger that cannot move at all, so that it is stable on a stop or an object too.
"""

from dataclasses import dataclass

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.calibration import Calibration
from jfm_rt.rig import Rig
from jfm_rt.state import State

FLOOR = 0.05  # the least load asked for
SLACK_LOAD = 0.012  # below this a tendon is wound in, whatever else is wanted
OVERSHOOT = 0.03  # load above the most asked for, at which all pulling has stopped
JOINT_MARGIN = 0.035  # [rad] kept from each limit, at least
TRAVEL_SHARE = 0.97
LOAD_SMOOTHING_S = 0.015
STALL_LEAD = 0.12  # [rad] by which a standing servo trails its goal, beyond its yield, only when at its cap
TREND_S = 0.05
STALL_SPEED = 0.5  # [rad/s]
STALL_S = 0.1
TAKE_UP_SPEED = 0.5  # share of the speed
DITHER_S = 0.03  # its amplitude at most, as the time that a servo takes to cover it
DITHER_PEAK = 3.0  # amplitudes of clearance that a joint is given


@dataclass(frozen=True)
class Reach:
    """How much of the finger to use."""

    load: float  # the most asked for
    joints: float  # share of each side of a joint's range
    speed: float  # share of the tendons' top speed


FULL_REACH = Reach(load=0.82, joints=0.95, speed=0.9)


class LinearRig:
    """The calibration's matrices for all fingers at once, and the limits that excitation keeps to."""

    def __init__(self, rig: Rig, calibration: Calibration, reach: Reach) -> None:
        m, n = len(rig.tendons), len(rig.joints)
        self.fingers, self.period = rig.fingers, 1 / rig.rate_hz
        # A standing servo's friction hides part of the tension that an antagonist puts on its tendon.
        friction = max(found.friction_a / t.current_cap for found, t in zip(calibration.tendons, rig.tendons))
        self.top, self.top_unopposed = max(0.3, reach.load - 0.01 - 0.7 * friction), reach.load
        self.jacobian, self.bending, self.arms = np.zeros((n, m)), np.zeros((n, m)), np.zeros((m, n))
        self.moves = np.array([[t.finger == j.finger for j in rig.joints] for t in rig.tendons])
        for finger, linear in zip(rig.fingers, calibration.fingers):
            block = np.ix_(finger.joints, finger.tendons)
            self.jacobian[block], self.bending[block] = linear.jacobian, linear.bending
            self.arms.T[block] = np.transpose(linear.moment_arms)
        self.stretch = np.array([tendon.stretch_rad for tendon in calibration.tendons])
        self.yielding = np.array([tendon.yield_rad for tendon in calibration.tendons])
        self.blocked_give = self.stretch + self.yielding
        self.give = self.arms @ self.bending + np.diag(self.blocked_give)
        # Row i: the other tendons that pulling tendon i loads.
        self.opposed = (np.linalg.pinv(self.give).T > 0) & self.moves @ self.moves.T & ~np.eye(m, dtype=bool)
        self.lag = max(tendon.servo_lag_s for tendon in calibration.tendons) + self.period / 2
        self.seen_after = max(linear.lag_s for linear in calibration.fingers) + calibration.glove.delay_s
        self.speed = reach.speed * np.array([tendon.speed for tendon in rig.tendons])
        self.travel = TRAVEL_SHARE * np.array([tendon.travel for tendon in rig.tendons])
        low, high = np.array([joint.limits for joint in rig.joints]).T
        margin = np.minimum(JOINT_MARGIN + 2 * calibration.glove.noise_rad, (high - low) / 4)
        self.low = np.maximum(reach.joints * low, low + margin)
        self.high = np.minimum(reach.joints * high, high - margin)


class Gauge:
    """Smoothed loads. Where a servo stalls before its current reads full, that reading is taken as full."""

    def __init__(self, linear: LinearRig, state: State) -> None:
        self._linear = linear
        self._smoothing = min(1.0, linear.period / LOAD_SMOOTHING_S)
        self._reading = np.array(state.load)
        self._full, self._stalled_for = np.ones(len(state.q)), np.zeros(len(state.q))
        self.load = self._reading
        self.behind = 0.0  # how far the slowest servo trails its goal beyond what is usual [rad]

    def update(self, state: State) -> None:
        linear, speed = self._linear, np.abs(state.servos.velocity)
        self._reading = self._reading + self._smoothing * (state.load - self._reading)
        lead = np.subtract(state.goal, state.q)
        beyond = np.abs(lead - linear.yielding * self._reading) - 1.2 * linear.lag * speed
        self.behind = float(beyond.max())
        stalled = (beyond > STALL_LEAD + 0.3 * linear.yielding) & (lead > 0) & (speed < STALL_SPEED)
        self._stalled_for = (self._stalled_for + linear.period) * stalled
        if (capped := self._stalled_for > STALL_S).any():
            self._full[capped] = np.clip(self._reading, 0.7 * self._full, self._full)[capped]
            self._stalled_for[capped] = 0.0
        self.load = self._reading / self._full


class TensionServo:
    def __init__(self, linear: LinearRig, state: State) -> None:
        self._linear, self.gauge = linear, Gauge(linear, state)
        response = linear.lag + LOAD_SMOOTHING_S + linear.period
        self._gain = 0.6 * linear.blocked_give / response
        self._approach = 0.35 / (linear.seen_after + linear.period)  # [1/s] at which a joint nears a limit
        # The way to turn a joint back: ease what bends it there, and pull what bends it away.
        self._retreat = linear.bending @ linear.give.T
        self._retreat /= np.maximum((self._retreat * linear.jacobian).sum(axis=1, keepdims=True), 1e-6)
        self._loaded_by = linear.opposed | np.eye(len(state.q), dtype=bool)
        self._easing = linear.bending / np.maximum(np.abs(linear.bending).max(axis=1, keepdims=True), 1e-9)
        self._easing *= np.abs(self._retreat).max(axis=1, keepdims=True)
        self._trend, self.pace = np.array(state.joints), 1.0
        self._shaken = DITHER_PEAK * np.linalg.norm(linear.jacobian, axis=1) + 1e-9
        self._most_lead = linear.yielding + linear.lag * linear.speed + 2 * STALL_LEAD
        self.top = self._top = np.full(
            len(state.q), linear.top
        )  # the most load to allow; it changes gradually
        self._base = np.array(state.goal)  # the goal without its dither
        self._amplitude = np.zeros(len(state.q))
        self._slack = np.maximum(linear.arms @ state.joints - state.q, 0.0)
        self.take_up_s = float((self._slack / (TAKE_UP_SPEED * linear.speed)).max())

    def step(self, state: State, wanted: Array, rate: Array, dither: Array) -> list[float]:
        """The next goal in [rad].

        Args:
            wanted: Loads, shape (m,).
            rate: How fast they are about to change, in [1/s].
            dither: Added to the goal, in shares of the room that loads and joints have left.
        """
        linear, q, joints = self._linear, np.array(state.q), np.array(state.joints)
        self.gauge.update(state)
        load, self._top = (
            self.gauge.load,
            self._top + (self.top - self._top).clip(-0.2 * linear.period, 0.08 * linear.period),
        )
        room = np.where(self._loaded_by, self._top - load, np.inf).min(axis=1)
        speed = self._within_joint_limits(joints, linear.give @ rate + self._gain * (wanted - load))
        # Pulls slow down for the heaviest tendon that they load, and pay-out as a tendon nears slack.
        near = np.maximum(room + OVERSHOOT, 0.0)
        speed = np.minimum(speed, self._gain * near * (1.5 + 12 * near))
        speed = np.maximum(speed, self._gain * (SLACK_LOAD - load) * (4 + 100 * np.maximum(load, 0.0)))
        speed -= 2 * self._gain * np.maximum(load - self._top, 0.0)
        # Sticking joints belie the Jacobian. Easing the tendons that bend a joint outward always helps.
        self._trend += (joints - self._trend) * min(1.0, linear.period / TREND_S)
        heading = joints + (joints - self._trend) * linear.seen_after / TREND_S
        beyond = heading - heading.clip(linear.low, linear.high)
        if beyond.any():
            outward = np.maximum(beyond[:, None] * self._easing, 0.0).max(axis=0)
            speed -= 4 * self._approach * outward * (load > SLACK_LOAD)
        overloaded = max(0.0, float((load - np.maximum(wanted, self._top - 0.2)).max()))
        strain = max(self.gauge.behind / 0.08, np.abs(beyond).max() / 0.02, overloaded / 0.08)
        self.pace = max(0.15, 1 / (1 + max(strain, 0.0) ** 2))
        if self._slack.any():
            taken = np.minimum(self._slack, linear.period * TAKE_UP_SPEED * linear.speed)
            self._slack = (self._slack - taken) * (load < 0.3)
            speed = np.where(taken > 0, taken / linear.period, speed)
        base = self._base + linear.period * np.clip(speed, -linear.speed, linear.speed)
        self._base = base.clip(q - self._most_lead, q + self._most_lead).clip(-linear.travel, linear.travel)
        goal: list[float] = (self._base + self._dither_amplitude(joints, load, room) * dither).tolist()
        return goal

    def _within_joint_limits(self, joints: Array, speed: Array) -> Array:
        """Change the speeds as little as lets no joint near its limit faster than it can be stopped."""
        linear = self._linear
        slowest, fastest = self._approach * (linear.low - joints), self._approach * (linear.high - joints)
        for _ in range(2 * len(linear.fingers) + 1):
            turning = linear.jacobian @ speed
            excess = turning - turning.clip(slowest, fastest)
            worst = np.abs(excess).argmax()
            if abs(excess[worst]) < 1e-3:
                break
            speed = speed - excess[worst] * self._retreat[worst]
        return speed

    def _dither_amplitude(self, joints: Array, load: Array, room: Array) -> Array:
        """In [rad]. It falls quickly and rises slowly, so that it does not follow the dither itself."""
        linear = self._linear
        clearance = (np.minimum(joints - linear.low, linear.high - joints) + JOINT_MARGIN / 2) / self._shaken
        for_joints = np.where(linear.moves, clearance, np.inf).min(axis=1)
        for_loads = linear.blocked_give * np.minimum(room, load + FLOOR / 2)
        wanted = np.minimum(for_joints, for_loads).clip(0.0, DITHER_S * linear.speed)
        pace = np.where(wanted < self._amplitude, 10.0, 3.0)
        self._amplitude += np.minimum(pace * linear.period, 1.0) * (wanted - self._amplitude)
        return self._amplitude

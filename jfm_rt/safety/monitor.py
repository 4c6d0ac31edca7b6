"""Watches each tick's state for faults. docs/safety.md lists them with their deadlines."""

import math

from jfm_rt.errors import Alarm, Fault
from jfm_rt.estimation.state import State
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.rig.pose import steep_hinge
from jfm_rt.safety.mounting import JumpWatch, RollWatch
from jfm_rt.safety.palm import PalmWatch
from jfm_rt.safety.plausibility import FingerWatch

SILENCE_S = 0.155
LAST_CHANCE_S = 0.23  # the latest tick that still releases within 250 ms
STALL_S = 0.06  # of a longer gap between ticks only this much counts: it was the host that was away

RANGE_TOLERANCE = math.radians(0.5)
REST_TOLERANCE = math.radians(3)  # for a range that ends at 0, where the joint rests on its limit
RANGE_CONFIRMATION_S = 0.015  # a damaged sample can pass a one-byte checksum

SKIPPED_SHARE = 0.3  # of all ticks, which the loop may skip indefinitely
SKIPPED_ALLOWANCE_S = 0.6  # what it may skip beyond that share
LONGEST_HICCUP_S = 0.2

FINGER_CHECK_S = 0.04


class Monitor:
    """Links, timing and joint ranges are checked in every tick; the rest takes turns, each at 25 Hz."""

    def __init__(self, rig: Rig, calibration: Calibration) -> None:
        self._rig, self._period = rig, 1 / rig.rate_hz
        self._longest_step = max(STALL_S, 1.2 * self._period)
        self._silence = min(SILENCE_S, LAST_CHANCE_S - 0.02 - self._period)
        self._bus_quiet = self._glove_quiet = self._skipped = 0.0
        self._glove_heard = -math.inf  # when its least recent port last delivered
        self._glove_interval = 0.1  # as slow as a glove may be, until it shows otherwise
        self._ranges = _tolerated_ranges(rig, calibration)
        self._left_range = math.inf
        self._calibration, self._fingers = calibration, list[FingerWatch]()
        self._jumps: JumpWatch | None = None
        self._roll: RollWatch | None = None
        self._turn, self._until_turn = 0, 0.0
        self._palm = PalmWatch(rig, calibration.glove) if calibration.glove.palm else None
        self._steep = None if calibration.provisional else steep_hinge(rig, calibration.glove)

    def watch_fingers(self, *, compare: bool) -> None:
        """Begin to look for snapped tendons and frozen sensors, and with `compare` for any other change."""
        rig, calibration = self._rig, self._calibration
        self._fingers = [FingerWatch(rig, calibration, i, compare=compare) for i in range(len(rig.fingers))]
        self._ranges = _tolerated_ranges(rig, calibration)
        if compare:
            self._jumps, self._roll = JumpWatch(rig, calibration.glove), RollWatch(rig, calibration.glove)

    def doubt_glove(self, state: State) -> None:
        """Until `watch_fingers`, drop each check that rests on the pose: ranges, snaps and other changes."""
        for finger in self._fingers:
            finger.doubt_glove(state)
        self._jumps, self._roll, self._ranges = None, None, []

    def check(self, state: State, *, overran: bool) -> Alarm | None:
        """The first fault that this tick shows, if any."""
        if alarms := state.servos.alarms or state.glove.alarms:
            return alarms[0]
        if alarm := self._steep or state.pose_alarm:
            return alarm
        step = state.dt if state.dt < self._longest_step else self._longest_step
        if self._palm and (alarm := self._palm.check(state.glove.values, step)):
            return alarm

        if state.fresh:
            self._bus_quiet = 0.0
        else:
            self._bus_quiet += step
            if self._bus_quiet > self._silence:
                return Alarm(Fault.BUS_SILENT, "Servo bus", "no replies", "Check its power and cable.")

        heard = min(state.glove.times)
        if heard == self._glove_heard:
            self._glove_quiet += step
            if self._glove_quiet > self._silence and (alarm := self._check_glove_silence(state)):
                return alarm
        else:
            self._glove_interval += 0.2 * (self._glove_quiet + step - self._glove_interval)
            age = state.time - heard
            self._glove_heard, self._glove_quiet = heard, age if age < 0.1 else 0.1
            if self._jumps and (alarm := self._jumps.check(heard, state.joints)):
                return alarm
            for angle, (low, high) in zip(state.joints, self._ranges):
                if not low <= angle <= high:
                    if alarm := self._confirm_out_of_range(state):
                        return alarm
                    break
            else:
                self._left_range = math.inf

        if (overran or self._skipped > 0.0) and (alarm := self._check_overruns(state)):
            return alarm
        self._until_turn -= step
        return self._check_fingers(state) if self._until_turn <= 0.0 else None

    def _check_glove_silence(self, state: State) -> Alarm | None:
        """A glove as slow as 10 Hz gets the time to lose one sample."""
        if self._glove_quiet <= min(2.5 * self._glove_interval, LAST_CHANCE_S - self._period):
            return None
        ports, times = self._rig.glove.all_ports, state.glove.times
        silent = [port for port, time in zip(ports, times) if state.time - time > self._silence / 1.5]
        return Alarm(
            Fault.GLOVE_SILENT,
            f"Glove on {', '.join(silent or ports)}",
            f"no sample for {1000 * (state.time - min(times)):.0f} ms",
            "Check its cable and power; `jfm doctor` measures its rate.",
        )

    def _confirm_out_of_range(self, state: State) -> Alarm | None:
        """A fault once every port has delivered again. Before torque is on, one sample is enough."""
        self._left_range = min(self._left_range, max(state.glove.times))
        if state.dt and self._glove_heard < self._left_range + RANGE_CONFIRMATION_S:
            return None
        joint, angle = next(
            (joint, angle)
            for joint, angle, (low, high) in zip(self._rig.joints, state.joints, self._ranges)
            if not low <= angle <= high
        )
        if self._jumps and (cause := self._jumps.pending()):
            return cause
        for watch, finger in zip(self._fingers, self._rig.fingers):
            if finger.name == joint.finger and (cause := watch.explain(state)):
                return cause
        low, high = joint.range_deg
        return Alarm(
            Fault.JOINT_OUT_OF_RANGE,
            f"Joint {joint.name!r}",
            f"it is at {math.degrees(angle):.0f}°, outside its range of {low:g}° to {high:g}°",
            "Look for a snapped tendon, a slipped or frozen glove sensor, or swapped glove ports. "
            "Then run `jfm calibrate`.",
        )

    def _check_overruns(self, state: State) -> Alarm | None:
        gap = min(state.dt, self._period + LONGEST_HICCUP_S)
        self._skipped = max(0.0, self._skipped + (1 - SKIPPED_SHARE) * gap - self._period)
        if self._skipped < SKIPPED_ALLOWANCE_S:
            return None
        return Alarm(
            Fault.OVERRUNS,
            "Control loop",
            f"it cannot hold {self._rig.rate_hz:g} Hz; its last tick took {1000 * state.dt:.0f} ms",
            "Close other programs or lower the rate; `jfm doctor` shows what the bus can carry.",
        )

    def _check_fingers(self, state: State) -> Alarm | None:
        fingers = self._fingers
        for _ in fingers:
            self._turn = (self._turn + 1) % len(fingers)
            if self._roll and not self._turn and (alarm := self._roll.check(state.time, state.glove.values)):
                return alarm
            if alarm := fingers[self._turn].check(state):
                return alarm
            self._until_turn += FINGER_CHECK_S / len(fingers)
            if self._until_turn > 0.0:
                return None
        self._until_turn = 0.0
        return None


def _tolerated_ranges(rig: Rig, calibration: Calibration) -> list[tuple[float, float]]:
    """The rig's ranges in [rad], widened by what the glove cannot resolve."""
    doubt = RANGE_TOLERANCE + 3 * calibration.glove.noise_rad
    ranges = [joint.limits for joint in rig.joints]
    if not calibration.fingers:  # while calibrating, a sensor may yet turn out to be reversed
        ranges = [(-max(-low, high), max(-low, high)) for low, high in ranges]
    return [(min(low, -REST_TOLERANCE) - doubt, max(high, REST_TOLERANCE) + doubt) for low, high in ranges]

"""Whether a finger answers its tendons: finds snapped tendons and frozen glove sensors.

Either leaves a tendon's two witnesses at odds: the stretch that spool and glove imply, and the load that the
servo feels.
"""

import math
from collections.abc import Sequence
from operator import mul

from jfm_rt.errors import Alarm, Fault
from jfm_rt.estimation.state import LONGEST_STEP_S, State
from jfm_rt.estimation.tendon import WEAR_MM, TendonEstimator
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.safety.suspects import sensor_names
from jfm_rt.safety.witnesses import CrossCheck, clip

ARM_ERROR = 0.12  # share by which a moment arm may be wrong
PLAY_MM = 0.6  # by which a tendon may settle at once
SNAPPED_S = 0.2
DOUBTFUL, DOUBTFUL_S = 0.4, 0.06  # share of the tolerance; an intact tendon stays under 0.3
FIRM_LOAD = 0.4

FROZEN_S = 0.45
PAUSE_S = 0.15  # a sensor that stood still this long and went on can do so again
LEAST_NOISE = 5e-5  # [rad]
SLIGHT_MOTION_MM = 0.2
CARRIED = 0.04  # distance of quaternions, about 5°: a phalanx that turns so far moves the next one's sensor


def tolerance(tendon: TendonEstimator, taken_up: float) -> float:
    """How far the law of an intact tendon may be off, after its joints have taken up so much [rad]."""
    return PLAY_MM / tendon.tendon.spool_radius_mm + ARM_ERROR * taken_up


class SensorWatch:
    """How long one sensor has repeated itself exactly, and whether a working one would."""

    def __init__(self, name: str, channels: slice, noise: float) -> None:
        self.name, self.channels, self._noise = name, channels, noise
        self.still_for = self.wrong_for = 0.0
        self.values: Sequence[float] = ()
        self._resolves_noise = self._pauses = False
        # As they were when it stopped:
        self.q: Sequence[float] = ()
        self.glove: Sequence[float] = ()
        self.anchors: dict[int, float] = {}  # of the tendons that have held a load since

    @property
    def noisy(self) -> bool:
        """Its steps are finer than its noise, and it has never stood still."""
        return self._resolves_noise and not self._pauses

    @property
    def oddly_still(self) -> bool:
        """Too little for a fault by itself: its steps may be coarser than its noise."""
        return self._noise > LEAST_NOISE and not self._pauses and self.still_for > SNAPPED_S

    def alarm(self) -> Alarm:
        cause = "its reading is frozen although the finger was moved"
        remedy = "Check that it is fixed to its phalanx, and unplug it for a moment."
        return Alarm(Fault.GLOVE_FROZEN, self.name, cause, remedy)

    def update(self, state: State, step: float) -> None:
        values = state.glove.values[self.channels]
        change = math.dist(values, self.values) if self.values else math.inf
        if change == 0.0:
            self.still_for += step
            return
        if change < self._noise and self._noise > LEAST_NOISE:
            self._resolves_noise = True
        if self.still_for:
            self._pauses |= self.still_for > PAUSE_S
            self.still_for, self.wrong_for, self.anchors = 0.0, 0.0, {}
        self.values, self.q, self.glove = values, state.q, state.glove.values


class SnapWatch:
    """For how long one tendon has lacked the load that it should have."""

    def __init__(self) -> None:
        self._missing_for = self._doubtful_for = 0.0

    def snapped(self, estimate: TendonEstimator, step: float) -> bool:
        """Before it is sure, it asks the guard for a tug."""
        proof, excess, doubtful = estimate.proof, 0.0, False
        # Stretch that should be there since it last proved whole, and that the servo does not feel.
        missing = estimate.wound - proof.anchor - estimate.stretch * estimate.possible_load
        if missing > 0.0 and estimate.sure_load < 0.0:
            allowed = tolerance(estimate, estimate.taken_up_since(proof.joints))
            excess = (missing - proof.unseen_wear) / allowed
            # Wear is soon made up for, so it leaves no firm load that the servo does not feel.
            doubtful = (missing / allowed if estimate.load > FIRM_LOAD else excess) > DOUBTFUL
        self._doubtful_for = self._doubtful_for + step if doubtful else 0.0
        if self._doubtful_for > DOUBTFUL_S:
            estimate.doubted = True
        elif estimate.doubted and (estimate.held or estimate.answers):
            proof.accept(proof.anchor + max(missing, 0.0), estimate.joints)
            estimate.doubted, self._missing_for = False, 0.0
        # The more is missing, the sooner it is believed; but never on one sample, which may be damaged.
        if excess > 1.0:
            self._missing_for += step * min(excess, 2.0)
        elif self._missing_for:
            self._missing_for = max(0.0, self._missing_for - step / 2)
        return self._missing_for > SNAPPED_S


class FingerWatch:
    def __init__(self, rig: Rig, calibration: Calibration, index: int, *, compare: bool) -> None:
        """`compare` is for a finger whose turns are counted, and whose glove has been checked at rest."""
        self._cross_check = CrossCheck(rig, calibration, index) if compare else None
        self._rig, self._finger = rig, rig.fingers[index]
        # While calibrating, the law is still a guess.
        self._lawful = [] if calibration.provisional else self._finger.tendons
        self._snaps = {i: SnapWatch() for i in self._lawful}
        self._oriented = bool(calibration.glove.mounts)
        sensed, width = (rig.phalanges, 4) if self._oriented else (rig.joints, 1)
        self._sensors = [
            SensorWatch(name, slice(width * k, width * (k + 1)), calibration.glove.noise_rad)
            for k, (joint, name) in enumerate(zip(sensed, sensor_names(rig, calibration.glove)))
            if joint.finger == self._finger.name
        ]
        self._time = math.inf

    def check(self, state: State) -> Alarm | None:
        step, self._time = clip(state.time - self._time, 0.0, LONGEST_STEP_S), state.time
        trusted, parent = True, None
        for sensor in self._sensors:
            sensor.update(state, step)
            if sensor.still_for:
                sensor.wrong_for += step * self._contradicted(sensor, parent, state)
                # A working glove too is wrong for a moment, as it lags the finger.
                if sensor.wrong_for > PAUSE_S and sensor.still_for > FROZEN_S:
                    return sensor.alarm()
                trusted &= sensor.still_for < PAUSE_S or not sensor.noisy
            parent = sensor if self._oriented else None
        for i, watch in self._snaps.items():
            # Stale angles would put the blame on a tendon.
            if watch.snapped(state.tendons[i], step) and trusted:
                return self.explain(state) or self._blame_missing_load(state.tendons[i])
        alarm = self._cross_check.check(state, step) if self._cross_check else None
        return alarm and self._unless_frozen(alarm)

    def doubt_glove(self, state: State) -> None:
        self._cross_check, self._snaps = None, {}
        for i in self._finger.tendons:
            state.tendons[i].doubted = False

    def explain(self, state: State) -> Alarm | None:
        """The cause of another fault, if that is a glove which misreports or a cord which was shortened."""
        verdict = self._cross_check.verdict(state) if self._cross_check else None
        return self._unless_frozen(verdict.alarm) if verdict else None

    def _unless_frozen(self, alarm: Alarm) -> Alarm | None:
        """A sensor that stands while it seems to slip is frozen, and may make any other seem wrong."""
        if standing := [sensor for sensor in self._sensors if sensor.still_for > PAUSE_S]:
            named = [sensor for sensor in standing if sensor.name == alarm.device]
            return named[0].alarm() if named and len(standing) < len(self._sensors) else None
        return alarm

    def _blame_missing_load(self, estimate: TendonEstimator) -> Alarm:
        if stuck := [sensor for sensor in self._sensors if sensor.oddly_still]:
            return stuck[0].alarm()
        standing = [sensor.still_for > SNAPPED_S for sensor in self._sensors]
        if all(standing) and self._sensors[0].anchors:  # a load came and went, and nothing stirred
            return self._sensors[0].alarm()
        return Alarm(
            Fault.TENDON_SNAPPED,
            estimate.tendon.label,
            "it carries no load where it should be taut, so it has snapped, slipped or come off",
            "Inspect it, tie it anew if need be, and run `jfm calibrate`."
            + " If every phalanx did move, a sensor of the glove is frozen." * any(standing),
        )

    def _contradicted(self, sensor: SensorWatch, parent: SensorWatch | None, state: State) -> bool:
        """Whether the finger has done something that a working sensor would have shown."""
        if sensor.noisy:
            return any(
                abs(state.q[i] - sensor.q[i]) * self._rig.tendons[i].spool_radius_mm > SLIGHT_MOTION_MM
                for i in self._finger.tendons
            )
        if parent is not None:
            before = sensor.glove[parent.channels]
            # A quaternion and its negative are one rotation.
            if 2 - 2 * abs(sum(map(mul, parent.values, before))) > CARRIED**2:
                return True
        # Its joint's motion, unseen, ends up in the anchors.
        for i in self._lawful:
            estimate = state.tendons[i]
            beyond_wear = estimate.anchor_bounds[0] - 2 * WEAR_MM / estimate.tendon.spool_radius_mm
            if sensor.oddly_still and beyond_wear > tolerance(estimate, 0.0):
                return True
            drift = (
                abs(estimate.anchor - sensor.anchors.setdefault(i, estimate.anchor)) if estimate.held else 0.0
            )
            drift -= (estimate.most_stretch - estimate.stretch) * estimate.load
            if drift > tolerance(estimate, abs(state.q[i] - sensor.q[i]) + estimate.stretch):
                return True
        return False

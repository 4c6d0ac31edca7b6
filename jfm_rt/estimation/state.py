"""The finger as policies see it: calibrated, in SI units, with pulling positive."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import add, mul, sub

import numpy as np

from jfm_rt.devices import GloveSample, ServoSample
from jfm_rt.errors import Alarm
from jfm_rt.estimation.tendon import TendonEstimator, path_terms
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.rig.pose import PoseReader

LONGEST_STEP_S = 0.12  # of a longer gap between samples, filters take only this much
HEADING_S, HEADING_STEP_S = 60.0, 0.2  # the longer the first, the more drift and the less of the loads' error


@dataclass(slots=True)
class State:
    """Updated in place every tick. Its lists are replaced, never changed, so they may be kept."""

    servos: ServoSample  # the last good raw samples
    glove: GloveSample
    time: float = 0.0  # this tick on the clock [s]
    elapsed: float = 0.0  # since the first tick [s]
    dt: float = 0.0  # since the previous tick [s]
    fresh: bool = True  # False if this tick's servo reply was lost, and its values are the last good ones
    q: list[float] = field(default_factory=list)  # servo positions from the taut point [rad]
    load: list[float] = field(default_factory=list)  # tendon tension as a share of its cap
    joints: list[float] = field(default_factory=list)  # [rad]
    x: list[float] = field(default_factory=list)  # the pose [rad]
    goal: list[float] = field(default_factory=list)  # the last goal sent [rad]
    lower: list[float] = field(default_factory=list)  # the guard's box on the next goal [rad]
    upper: list[float] = field(default_factory=list)
    tendons: list[TendonEstimator] = field(default_factory=list)  # these change in place
    pose_alarm: Alarm | None = None  # set while the glove cannot tell the pose


class Converter:
    """Applies a calibration: raw samples to `State`, and goals back to encoder angles."""

    def __init__(self, rig: Rig, calibration: Calibration, glove: GloveSample) -> None:
        self._rig, self._calibration, self._fingers = rig, calibration, rig.fingers
        self.taut = [tendon.taut_rad for tendon in calibration.tendons]  # moved by whole turns at start-up
        self.directions = [float(tendon.direction) for tendon in calibration.tendons]
        self.read_pose = PoseReader(rig, calibration.glove, glove.values)
        self._latency = calibration.glove.latency_s
        # Gravity cannot show abduction, and headings drift. In the long run the tendons' loads know better.
        correcting = self.read_pose.reads_headings and not calibration.provisional
        self._correct_at = glove.times[-1] if correcting else math.inf

    def first_state(self, servos: ServoSample, glove: GloveSample) -> State:
        state = State(servos, glove, q=self._positions(servos))
        state.joints, state.x = self.read_pose(glove.values)
        state.pose_alarm = self.read_pose.alarm
        state.goal = state.q
        self._restart(state)
        return state

    def add_turns(self, state: State, turns: Sequence[int]) -> None:
        """Count each tendon as pulled by so many turns more, and estimate it afresh. Nothing moves."""
        self.taut = [taut - sign * n * math.tau for taut, sign, n in zip(self.taut, self.directions, turns)]
        state.q, state.goal = (
            [q + n * math.tau for q, n in zip(each, turns)] for each in (state.q, state.goal)
        )
        self._restart(state)

    def _restart(self, state: State) -> None:
        state.tendons = [TendonEstimator(self._rig, self._calibration, i) for i in range(len(state.q))]
        n = len(state.joints)
        self._paths = np.zeros((len(state.q), 2 * n))  # of all tendons, over the `path_terms` of all joints
        for finger in self._fingers if self._calibration.fingers else ():
            terms = finger.joints + [n + j for j in finger.joints]
            self._paths[np.ix_(finger.tendons, terms)] = [state.tendons[i].path for i in finger.tendons]
        self._history = deque([(state.servos.time, state.q)])  # back to when the glove's pose was true
        self._felt_at = state.servos.time
        self._see(state)
        self._feel(state, state.servos, state.q)

    def update(self, state: State, servos: ServoSample | None, glove: GloveSample) -> None:
        state.fresh = servos is not None
        if servos is not None:
            q = self._positions(servos)
            self._history.append((servos.time, q))
        if glove is not state.glove:
            state.joints, state.x = self.read_pose(glove.values, glove.times[-1] - state.glove.times[-1])
            state.glove, state.pose_alarm = glove, self.read_pose.alarm
            self._see(state)
            if glove.times[-1] > self._correct_at:
                self._correct_headings(state)
        if servos is not None:
            self._feel(state, servos, q)

    def _correct_headings(self, state: State) -> None:
        self._correct_at, bent = state.glove.times[-1] + HEADING_STEP_S, np.zeros(len(state.joints))
        for finger, linear in zip(self._fingers, self._calibration.fingers):
            bent[finger.joints] = linear.pose(np.take(state.load, finger.tendons))
        self.read_pose.correct_headings(bent, HEADING_STEP_S / HEADING_S)

    def _positions(self, servos: ServoSample) -> list[float]:
        return list(map(mul, self.directions, map(sub, servos.angle, self.taut)))

    def _see(self, state: State) -> None:
        history, times, joints = self._history, state.glove.times, state.joints
        then = sum(times) / len(times) - self._latency
        while len(history) > 1 and history[1][0] <= then:
            history.popleft()
        (before, earlier), (after, later) = history[0], history[1 if len(history) > 1 else 0]
        share = (then - before) / (after - before) if before < then < after else 0.0
        paths = self._paths.dot(path_terms(joints)).tolist()
        for tendon, taken_up, old, new in zip(state.tendons, paths, earlier, later):
            tendon.see(joints, taken_up, old + share * (new - old), then)

    def _feel(self, state: State, servos: ServoSample, q: list[float]) -> None:
        dt, self._felt_at, load = min(servos.time - self._felt_at, LONGEST_STEP_S), servos.time, []
        for tendon, now, before in zip(state.tendons, q, state.q):
            tendon.update(servos, dt, now, now - before)
            load.append(tendon.load)
        state.servos, state.q, state.load = servos, q, load

    def encoder_angles(self, goal: Sequence[float]) -> list[float]:
        return list(map(add, self.taut, map(mul, self.directions, goal)))

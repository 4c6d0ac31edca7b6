"""A simulated finger, calibrated, recorded and trained with defaults, and judged by its true angles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d

from jfm_calibration.excite.excitation import Excitation
from jfm_calibration.identify.calibrate import calibrate
from jfm_drivers.emulators.memory import VirtualBench
from jfm_drivers.sim.plant import Plant
from jfm_drivers.sim.station import simulate
from jfm_rt.arrays import Array
from jfm_rt.control.tracking import Tracking
from jfm_rt.errors import Alarm, DeviceError
from jfm_rt.estimation.state import State
from jfm_rt.field.model import Field
from jfm_rt.loop.policy import Policy, Routine, Steps
from jfm_rt.loop.station import Station
from jfm_rt.recording.schema import Recording, RecordingInfo
from jfm_rt.rig import Rig
from jfm_rt.session.offline import run_offline
from jfm_rt.targets.target import Target, Trajectory
from jfm_tools.bench.peers.tuning import Peer
from jfm_tools.bench.targets import Box
from jfm_training.loading import DataSet, load_data
from jfm_training.paper.method import Method
from jfm_training.training import Settings, build_model

SETTLING_S = 2.0  # left out of every error, for every controller
TARGET_SMOOTHING_S = 0.05
PAPER_STEPS = 4000  # its validation error is least before this, also at full length
Mishap = Callable[[float, Plant], None]


@dataclass(frozen=True)
class Truth:
    times: Array
    angles: Array
    forces: Array  # of the tendons [N]
    datasets: dict[str, Array]  # as a recording would hold them
    alarm: Alarm | None

    @property
    def target(self) -> Array:
        return self.datasets["command/target"]

    def error(self, start: float = SETTLING_S) -> float:
        """RMS in [mrad] from `start` on; infinite if the run did not finish."""
        if self.alarm:
            return np.inf
        return 1000 * float(np.sqrt(np.mean((self.angles - self.target)[self.times >= start] ** 2)))


class Witnessed(Policy):
    """Notes the plant's true angles and forces at each tick of a policy, and lets a mishap befall it."""

    def __init__(self, policy: Policy, plant: Plant, mishap: Mishap | None) -> None:
        self._policy, self._plant, self._mishap = policy, plant, mishap
        self.rows: list[list[float]] = []

    def start(self, state: State) -> None:
        self._policy.emit = self.emit
        self._policy.start(state)

    def propose(self, state: State) -> Sequence[float] | None:
        if self._mishap:
            self._mishap(state.elapsed, self._plant)
        goal = self._policy.propose(state)
        self.target, self.trial = self._policy.target, self._policy.trial
        if goal is not None:
            forces = (tendon.force for tendon in self._plant.tendons)
            self.rows.append([state.elapsed, *self._plant.joint_angles, *forces])
        return goal


class Subject:
    def __init__(self, rig: Rig, *, seed: int, quick: bool, wired: bool = False) -> None:
        """With `wired`, everything goes through the real drivers and the emulators, on a virtual clock."""
        self.rig, self.seed, self._quick, self._wired = rig, seed, quick, wired
        station, self.plant = self._station(rig, seed)
        self.calibration = calibrate(station)
        excitation = Excitation(rig, self.calibration, duration=60 if quick else 240, seed=seed)
        self.recording = self.play(excitation, on=(station, self.plant))
        if self.recording.alarm:
            raise DeviceError(self.recording.alarm)

    @cached_property
    def field(self) -> Field:
        return self.trained_on(np.inf)

    def trained_on(self, seconds: float) -> Field:
        """The default model from the first `seconds` of the recording."""
        settings = Settings(steps=1000 if self._quick else None, seed=self.seed)
        return Field(build_model(self._data(seconds), settings))

    def _data(self, seconds: float = np.inf) -> DataSet:
        times = self.recording.datasets["timestamp"]
        datasets = {name: rows[times - times[0] < seconds] for name, rows in self.recording.datasets.items()}
        return load_data([Recording(RecordingInfo.of(self.rig, self.calibration), datasets)])

    def _station(self, rig: Rig, seed: int) -> tuple[Station, Plant]:
        if not self._wired:
            return simulate(rig, seed=seed)
        bench = VirtualBench(rig, seed=seed)
        return bench.station(), bench.plant

    @cached_property
    def box(self) -> Box:
        """Of poses; or of servo positions, on a finger that cannot move its joints one by one."""
        name = "hand_pose/pose" if self._fully_actuated else "joint_states/position"
        return Box.inside(self.recording.datasets[name])

    @property
    def _fully_actuated(self) -> bool:
        return len(self.rig.tendons) >= len(self.rig.joints)

    def waves(self, seed: int, seconds: float) -> Trajectory:
        return self.reachable(self.box.waves(seed, seconds))

    def reachable(self, waves: Trajectory) -> Trajectory:
        """A target from a motion within `box`. With too few tendons, it is the poses which that gives."""
        seconds = waves.duration
        if self._fully_actuated:
            return waves

        def steps(state: State) -> Steps:
            while state.elapsed < seconds + 1:
                yield waves.now(state)

        truth = self.play(Routine(steps))
        poses = gaussian_filter1d(truth.angles, TARGET_SMOOTHING_S * self.rig.rate_hz, axis=0, mode="nearest")
        return Trajectory(truth.times, poses, duration=seconds)

    @cached_property
    def paper_field(self) -> Field:
        return Field(build_model(self._data(), Settings(Method(), 300 if self._quick else PAPER_STEPS)))

    def play(
        self,
        policy: Policy,
        *,
        rate_hz: float | None = None,
        mishap: Mishap | None = None,
        on: tuple[Station, Plant] | None = None,
        duration: float | None = None,
    ) -> Truth:
        """On the relaxed finger, unless `on` gives one that has been used."""
        rig = self.rig if rate_hz is None else self.rig.changed(rate_hz=rate_hz)
        station, plant = on or self._station(rig, self.seed + 1)
        witness = Witnessed(policy, plant, mishap)
        summary, datasets, _ = run_offline(station, self.calibration, witness, duration=duration)
        rows = np.array(witness.rows)
        angles, forces = np.split(rows[:, 1:], [len(rig.joints)], axis=1)
        return Truth(rows[:, 0], angles, forces, datasets, summary.alarm)

    def track(
        self,
        target: Target,
        field: Field | None,
        *,
        rate_hz: float | None = None,
        mishap: Mishap | None = None,
    ) -> Truth:
        rig = self.rig if rate_hz is None else self.rig.changed(rate_hz=rate_hz)
        policy = Tracking(rig, self.calibration, field, target)
        return self.play(policy, rate_hz=rate_hz, mishap=mishap)

    def follow(self, target: Target, peer: Peer) -> Truth:
        return self.play(peer.following(target))

    def tuned(self, peer: Peer, target: Target) -> Peer:
        """`peer` with the weights that do best on this very finger, by its true angles."""
        return peer.tuned(lambda trial: self.follow(target, trial).error(), quick=self._quick)

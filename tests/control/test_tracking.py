"""Whole trials of both controllers on a virtual clock, judged by the simulated finger's true angles."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jfm_drivers.sim.plant import Plant
from jfm_drivers.sim.rigs import stock_rig_path
from jfm_drivers.sim.station import simulate
from jfm_rt import DeviceError, load_field
from jfm_rt.control.one_step import OneStep
from jfm_rt.control.tracking import Tracking
from jfm_rt.rig import load_rig
from jfm_rt.rig.calibration import calibration_path, load_calibration
from jfm_rt.session.offline import run_offline
from jfm_rt.targets.demos import named_target
from jfm_rt.targets.target import Trajectory
from jfm_tools.bench.peers.pi import PiLead
from jfm_tools.bench.subject import Witnessed
from jfm_tools.bench.targets import Box, Unforeseen
from support.calibrated import other_calibration
from support.mishaps import STOCK_CALIBRATION, STOCK_RIG
from support.other_finger import PHYSICS, other_station

BOX = Box(np.array([0.2, 0.6, 0.3]), np.array([0.13, 0.11, 0.28]))


class Trial:
    def __init__(
        self, target, *, seconds=None, hand=False, model=True, rate=None, mishap=None, peer=None, **options
    ):
        path = stock_rig_path(hand=hand)
        rig = load_rig(path)
        self.rig = rig = rig.changed(rate_hz=rate or rig.rate_hz)
        calibration = load_calibration(calibration_path(path), rig)
        if isinstance(target, str):
            target = named_target(target, rig, calibration, seed=0)
        station, self.plant = simulate(rig, seed=3, plant=Plant(rig))
        field = load_field(rig.model) if model else None
        tracking = (
            peer(rig, calibration, target, **options)
            if peer
            else Tracking(rig, calibration, field, target, **options)
        )
        witness = Witnessed(tracking, self.plant, mishap)
        outcome, self.rows, events = run_offline(station, calibration, witness, duration=seconds)
        assert outcome.alarm is None
        self.notices = " ".join(event.text for event in events)
        self.times = np.array(witness.rows)[:, 0]
        self.angles, self.forces = np.split(np.array(witness.rows)[:, 1:], [len(rig.joints)], axis=1)
        self.target = self.rows["command/target"]

    def after(self, start, values):
        return values[self.times >= start]

    def error(self, start=2.0):
        return np.sqrt(np.mean(self.after(start, self.angles - self.target) ** 2))

    def goal_motion(self, start):
        return np.abs(np.diff(self.after(start, self.rows["command/position"]), axis=0)).sum(axis=0).max()


def pose_for(seconds, *poses):
    starts = seconds * np.arange(len(poses))
    return Trajectory(np.c_[starts, starts + seconds - 1e-3].ravel(), np.repeat(poses, 2, axis=0))


@pytest.fixture(scope="module")
def waves():
    return Trial(BOX.waves(7, 7))


def test_the_learned_field_has_a_third_of_the_error_of_a_constant_jacobian_with_feed_forward(waves):
    baseline = Trial(BOX.waves(7, 7), peer=PiLead, gain=1.5, damping=0.03, proportional=0.5, lead=1.05)
    assert waves.error() < 0.33 * baseline.error()
    assert waves.notices == ""


def test_tendons_stay_taut_and_off_their_cap(waves):
    loads = waves.after(2, waves.rows["joint_states/load"])
    assert 0.03 < loads.min() < loads.max() < 0.85


@pytest.mark.parametrize("rate", [50, 500])
def test_one_model_serves_at_other_rates(waves, rate):
    assert Trial(BOX.waves(7, 7), rate=rate).error() < 1.5 * waves.error()


def test_a_streamed_target_is_extrapolated(waves):
    assert Trial(Unforeseen(BOX.waves(7, 7))).error() < 2 * waves.error()


@pytest.mark.parametrize("model", [True, False])
def test_one_step_reaches_a_pose(model):
    assert Trial(pose_for(3, BOX.centre), model=model, controller="one-step").error(2.5) < 0.003


def test_a_streamed_step_is_not_overshot_and_then_held_without_hunting():
    start, end = BOX.centre - BOX.half / 2, BOX.centre + BOX.half / 2
    trial = Trial(Unforeseen(pose_for(3, start, end)))
    assert (trial.after(3, trial.angles - end) @ BOX.half).max() < 0.05 * BOX.half @ BOX.half
    assert trial.error(4.5) < 0.003
    assert np.mean(np.diff(trial.after(4.5, trial.rows["command/position"]), axis=0) == 0) > 0.6


def test_with_no_target_the_slack_is_taken_up_and_nothing_else_moves():
    trial = Trial(None, seconds=3)
    assert np.abs(trial.angles).max() < 0.02
    assert np.abs(trial.rows["joint_states/position"][-1]).max() < 0.06
    assert trial.goal_motion(1) == 0


def test_an_unreachable_pose_is_approached_without_winding_up_or_chattering():
    wanted = np.array([0.0, 0.0, 1.1])  # the last joint cannot flex alone
    trial = Trial(pose_for(5, wanted, BOX.centre))
    there = (trial.times > 4) & (trial.times < 4.7)
    assert np.linalg.norm(trial.angles[there] - wanted, axis=1).max() < 0.68  # the relaxed finger: 1.1
    assert np.ptp(trial.angles[there], axis=0).max() < 0.01
    assert trial.error(6) < 0.004


def test_pressing_on_an_object_is_no_fault_and_stays_under_the_cap():
    def wall(time, plant):
        plant.capsules[1].obstacle = 0.3

    trial = Trial(pose_for(5, [0.3, 0.9, 0.4]), mishap=wall)
    assert trial.after(2, trial.rows["joint_states/load"]).max() < 0.95
    assert np.ptp(trial.after(4, trial.angles), axis=0).max() < 0.02


@pytest.mark.parametrize("name", ["limp", "stiff"])
def test_a_grasp_is_held_still_and_leaves_no_lasting_error(name):
    calibration, (station, finger), wanted = (
        other_calibration(name),
        other_station(PHYSICS[name]),
        [0.5, 0.6, 0.4],
    )
    tracking, physics = Tracking(station.rig, calibration, None, pose_for(6, wanted)), finger.physics
    propose = tracking.propose

    def grasping(state):
        finger.physics = replace(physics, joint_lag_s=1e4) if 0.5 < state.elapsed < 3.5 else physics
        return propose(state)

    tracking.propose = grasping
    outcome, rows, _ = run_offline(station, calibration, tracking)
    assert outcome.alarm is None
    assert np.ptp(rows["command/position"][250:340], axis=0).max() < 0.05
    assert rows["hand_pose/pose"][-20:].mean(axis=0) == pytest.approx(wanted, abs=0.01)


def test_adaptation_makes_up_for_stiffer_joints(monkeypatch):
    def stiffen(time, plant):
        if time == 0:
            plant.stiffen(1.5)

    target = Box(BOX.centre / 1.5, BOX.half / 1.5).waves(7, 10)
    adapted = Trial(target, mishap=stiffen).error(6)
    monkeypatch.setattr("jfm_rt.control.observer.MOST_MISSED", 0.0)
    assert adapted < 0.85 * Trial(target, mishap=stiffen).error(6)


def test_tendons_that_have_lengthened_since_training_cost_little(waves):
    def lengthen(time, plant):
        for tendon in plant.tendons:
            tendon.lengthening = 0.0005

    assert Trial(BOX.waves(7, 7), mishap=lengthen).error(5) < 2 * waves.error()


def test_a_field_that_mispredicts_hands_over_says_so_and_comes_back():
    def wall(time, plant):
        plant.capsules[1].obstacle = 0.3 if time < 1.5 else np.inf

    trial = Trial(pose_for(6, BOX.centre), mishap=wall)
    assert "mispredicting" in trial.notices
    assert "back in control" in trial.notices
    assert trial.error(3) < 0.005


def test_a_released_model_runs_on_the_calibration_and_says_why():
    rig, calibration = STOCK_RIG, STOCK_CALIBRATION
    old = load_field(Path(__file__).parents[1] / "released/v1/memory.onnx")
    runs = [
        run_offline(simulate(rig)[0], calibration, Tracking(rig, calibration, field, BOX.waves(7, 1)))
        for field in (old, None)
    ]
    np.testing.assert_array_equal(*(rows["command/position"] for _, rows, _ in runs))
    assert ["jfm train" in event.text for _, _, events in runs for event in events] == [True]


def test_the_qp_can_be_inspected_and_names_the_limit_that_binds():
    tracking = Tracking(STOCK_RIG, STOCK_CALIBRATION, None, pose_for(2, [0.0, 0.0, 1.1]))
    run_offline(simulate(STOCK_RIG)[0], STOCK_CALIBRATION, tracking)
    problem, solution = tracking.problem, tracking.solution
    assert {"travel", "speed", "tension", "joints"} < problem.limits.keys()
    assert (problem.rows @ solution > problem.lower - 1e-3).all()
    assert (problem.rows @ solution < problem.upper + 1e-3).all()
    assert "tension at rest" in problem.binding(solution)
    assert "travel" not in problem.binding(solution)


def test_a_model_of_another_finger_is_doubted_and_left_out():
    calibration, field = other_calibration("slow servos"), load_field(load_rig(stock_rig_path()).model)
    errors, notices = [], []
    for model in (None, field):
        station, _ = other_station(PHYSICS["slow servos"])
        target = named_target("wave", station.rig, calibration, seed=0)
        outcome, rows, events = run_offline(
            station, calibration, Tracking(station.rig, calibration, model, target), duration=14
        )
        assert outcome.alarm is None
        errors.append(np.std((rows["hand_pose/pose"] - rows["command/target"])[900:]))
        notices.append(len(events))
    assert errors[1] < 2 * errors[0] < 0.05
    assert notices[0] == 0 < notices[1]


def test_solves_that_keep_failing_stop_the_run_with_the_goal_unchanged():
    class Failing(OneStep):
        def build(self, state, target, ahead):
            goals.append(state.goal)
            return super().build(state, [np.nan] * 3, ahead)

    goals = []
    with pytest.raises(DeviceError, match="solves keep failing"):
        Trial("wave", seconds=3, controller=Failing)
    assert goals[0] == goals[-1]


def test_a_hand_tracks_and_its_spare_tendon_shares_little_load():
    trial = Trial("wave", seconds=5, hand=True, rate=100)
    assert trial.error() < 0.1 * trial.after(2, trial.target).std(axis=0).mean()
    ring = trial.rig.fingers[3].tendons
    least = trial.after(2, trial.rows["joint_states/load"])[:, ring].min(axis=1)
    assert 0.03 < np.median(least) < 0.25


def test_a_repeating_target_has_no_seam():
    rig = load_rig(stock_rig_path())
    target = named_target("wave", rig, load_calibration(calibration_path(stock_rig_path()), rig), seed=0)
    poses = np.concatenate([target.ahead(start + np.arange(0, 1, 0.01)) for start in range(200)])
    assert np.abs(np.diff(poses, 2, axis=0)).max() < 1e-3


@pytest.mark.parametrize("name", ["angles", "stiff", "limp", "lossy gears"])
def test_other_physics_are_tracked_from_calibration_alone(name):
    calibration = other_calibration(name)
    station, finger = other_station(PHYSICS[name], seed=1)
    tracking = Tracking(
        station.rig, calibration, None, named_target("wave", station.rig, calibration, seed=0)
    )
    outcome, rows, _ = run_offline(station, calibration, tracking, duration=8)
    assert outcome.alarm is None
    true = np.transpose(
        [np.interp(rows["timestamp"], finger.times, each) for each in np.transpose(finger.history)]
    )
    assert (true - rows["command/target"])[len(true) // 4 :].std() < 0.015


@pytest.mark.parametrize("controller", ["predictive", "one-step"])
def test_jumps_between_the_limits_never_take_a_joint_out_of_its_range(controller):
    calibration = other_calibration("limp")
    station, finger = other_station(PHYSICS["limp"])
    low, high = station.rig.joints[0].limits
    corners = np.random.default_rng(0).choice([low, high], (7, 3))
    tracking = Tracking(
        station.rig, calibration, None, Unforeseen(pose_for(1.2, *corners)), controller=controller
    )
    assert run_offline(station, calibration, tracking)[0].alarm is None
    assert low < np.min(finger.history) < low + 0.1 or high - 0.1 < np.max(finger.history) < high


@pytest.mark.parametrize("controller", ["predictive", "one-step"])
def test_nor_do_they_with_a_cap_that_can_fling_the_stock_finger(controller):
    rig = load_rig(stock_rig_path())
    strong = {"max_force_n": None, "max_current_ma": 1000}
    rig = rig.changed(tendons=[tendon.model_dump() | strong for tendon in rig.tendons])
    corners = np.radians([[68, -23, 68], [-23, 83, -23], [68, 83, -23], [-23, 83, 68], [68, -23, 68]])
    calibration = load_calibration(calibration_path(stock_rig_path()), rig)
    tracking = Tracking(rig, calibration, None, Unforeseen(pose_for(1.5, *corners)), controller=controller)
    station, plant = simulate(rig)
    witness = Witnessed(tracking, plant, None)
    assert run_offline(station, calibration, witness)[0].alarm is None
    low, high = np.transpose([joint.limits for joint in rig.joints])
    angles = np.array(witness.rows)[:, 1:4]
    assert 0 < min((angles - low).min(), (high - angles).min()) < 0.1

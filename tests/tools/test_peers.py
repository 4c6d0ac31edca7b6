"""The benchmark's peers are worth beating, and its table holds nothing against them that it should not."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from jfm_calibration.excite.excitation import Excitation
from jfm_drivers.sim.rigs import stock_rig_path
from jfm_drivers.sim.station import simulate
from jfm_rt.rig import load_rig
from jfm_rt.session.offline import run_offline
from jfm_tools.bench import tracking
from jfm_tools.bench.peers.follower import nearest_within
from jfm_tools.bench.peers.linear_predictive import LinearPredictive, Regressions
from jfm_tools.bench.peers.pi import PiLead
from jfm_tools.bench.peers.tuning import Peer, Weight
from jfm_tools.bench.subject import Witnessed
from jfm_tools.bench.targets import Box, Unforeseen

RIG = load_rig(stock_rig_path())
BOX = Box(np.array([0.2, 0.6, 0.3]), np.array([0.13, 0.11, 0.28]))


@pytest.fixture(scope="module")
def recorded():
    station = simulate(RIG)[0]
    calibration = station.calibration()
    return calibration, run_offline(station, calibration, Excitation(RIG, calibration, duration=28))[1]


def follow(kind, recorded, target):
    """The true angles' error, and the tendons' forces as shares of their caps."""
    (station, plant), calibration = simulate(RIG), recorded[0]
    witness = Witnessed(kind.fitted(RIG, *recorded).following(target), plant, None)
    summary, datasets, _ = run_offline(station, calibration, witness)
    assert summary.alarm is None
    angles, forces = np.split(np.array(witness.rows)[:, 1:], 2, axis=1)
    return angles - datasets["command/target"], forces / calibration.caps_n(RIG)


@pytest.mark.parametrize("kind", [PiLead, LinearPredictive])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_peer_follows_a_wave_before_any_tuning(recorded, kind, streamed):
    waves = BOX.waves(7, 4)
    errors, loads = follow(kind, recorded, Unforeseen(waves) if streamed else waves)
    assert np.sqrt(np.mean(errors[200:] ** 2)) < 0.01
    assert 0 < loads[200:].min() < loads.max() < 0.85


def test_the_regressions_find_a_linear_plant_and_are_causal():
    goals = np.random.default_rng(0).normal(size=(2000, 1)).cumsum(axis=0)
    poses = 0.5 * np.r_[goals[:1], goals[:1], goals[:-2]]  # a goal shows two rows after its own
    recording = {"command/position": goals, "joint_states/position": poses, "hand_pose/pose": poses}
    forced = Regressions(RIG, recording).fit(1e-9)[1]
    assert forced == pytest.approx(0.5 * np.tri(24, k=-1), abs=1e-3)
    assert not np.triu(forced, 1).any()


def test_free_tendons_make_up_for_one_at_its_bound():
    jacobian, wanted = (
        np.array([[1.0, 0.8, 0.0], [0.2, 1.0, 0.5], [0.0, 0.3, 1.0]]),
        np.array([1.5, 0.0, 0.1]),
    )
    step = nearest_within(wanted, jacobian.T @ jacobian, -np.ones(3), np.ones(3))
    assert step == pytest.approx(lsq_linear(jacobian, jacobian @ wanted, (-1, 1), "bvls").x)


def test_tuning_goes_on_to_a_far_optimum_beside_a_cliff():
    def error(peer):
        gain, lead = (weight.value for weight in peer.weights)
        return np.inf if gain > 60 else 1 + np.log(gain / 20) ** 2 + (lead + 2) ** 2

    assert error(Peer(PiLead, [Weight(1.0, 1.5), Weight(1.0, 0.5, True)]).tuned(error)) < 1.02


def table(*fingers):
    """Rows against PI by their measure, for fingers given as (ours, everyone else's)."""
    others = ("PI", "PI, streamed", "linear", "no model", "one minute", "streamed")
    results = {n: {"ours": ours} | dict.fromkeys(others, peer) for n, (ours, peer) in enumerate(fingers)}
    return {row.measure: row for row in tracking.rows(results) if row.peer_name == PiLead.name}


def test_the_table_takes_its_ratios_finger_by_finger():
    rows = table(([1.0], [10.0]), ([2.0], [2.5]), ([9.0], [30.0]))
    median, worst = rows["Tracking RMS, median of 3"], rows["Tracking RMS, worst finger"]
    assert (median.ratio, median.met, worst.ratio, worst.met) == (0.3, True, 0.8, False)


def test_a_fault_counts_against_us_and_not_against_the_peer():
    assert table(([1.0, 0.1], [2.0, np.inf]))["Tracking RMS, worst finger"].ratio == 0.5
    assert table(([1.0, np.inf], [2.0, np.inf]))["Tracking RMS, worst finger"].ratio == np.inf

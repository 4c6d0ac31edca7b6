import numpy as np
import pytest
import torch

from jfm_rt.errors import BadInput
from jfm_tools import paper_leak
from jfm_tools.paper_data import paper_recording
from jfm_training.data import Trial
from jfm_training.loading import load_data
from jfm_training.paper.fit import Transitions
from jfm_training.paper.leak import EVALUATIONS, Probe, diagnose, step_errors
from jfm_training.paper.method import Method
from jfm_training.recipe import TrainingJob
from jfm_training.tasks import rmse
from support import plants


def stalling(seed):
    """A finger that ignores a random third of its servos' steps, so that only the leak can tell which."""
    random = np.random.default_rng(seed)
    dq = random.normal(0, 0.02, (200, 6, 2))
    dx = dq * (random.random((200, 6, 1)) > 1 / 3)
    return [Trial(np.arange(6) / 50, q, x) for q, x in zip(dq.cumsum(1), dx.cumsum(1))]


def test_only_an_evaluation_that_is_given_x_tau_depends_on_the_next_pose():
    rows = Transitions.of(stalling(0), "cpu")
    other = rows._replace(dx=rows.dx.flip(0))
    torch.manual_seed(0)
    network = Probe(rows)
    for name, way in EVALUATIONS.items():
        moves = [step_errors(network, each, *way) + each.dx for each in (rows, other)]
        assert torch.allclose(*moves, atol=1e-6) == ("given" not in name), name


def test_the_leak_shows_as_a_gain_that_no_prediction_has():
    job, test = TrainingJob(stalling(0), stalling(1), seed=0, steps=200), stalling(2)
    base, jfm = (diagnose(job, test, Method(flow=flow, consistency=0), probe=True) for flow in (False, True))
    assert rmse(jfm.errors["Point, given x_τ"]) < 0.6 * rmse(base.errors["Point"])
    assert rmse(jfm.errors["Point"]) > rmse(base.errors["Point"])


def test_the_command_follows_the_papers_own_training(tmp_path, capsys):
    files = [plants.saved(tmp_path / f"{seed}.h5", 100, seed=seed) for seed in (0, 1)]
    paper_leak.command(*files, network="transformer", consistency=1.0, steps=2)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[2:4]] == ["1", "2"]
    assert [line[:20].strip() for line in lines[-5:]] == list(EVALUATIONS)
    with pytest.raises(BadInput, match="threes"):
        paper_leak.command(*files, triples=True)


def test_nearest_alignment_at_the_servos_rate_keeps_its_repeated_poses_for_training():
    trials = load_data([paper_recording(1, samples=90, align="nearest-55")]).trials
    repeated = np.concatenate([~np.diff(trial.x, axis=0).any(axis=1) for trial in trials])
    assert repeated.mean() == pytest.approx(1 - 45 / 55, abs=0.02)

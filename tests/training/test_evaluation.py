from types import SimpleNamespace

import numpy as np
import pytest

from jfm_rt.errors import BadInput
from jfm_rt.field.model import Field
from jfm_training.baselines import Arx, ConstantJacobian, no_motion
from jfm_training.data import Trial
from jfm_training.evaluation import compare, evaluate
from jfm_training.loading import load_data
from jfm_training.paper.method import Method
from jfm_training.study.inverse import inverse_errors
from jfm_training.tasks import Task, standard_tasks, windows
from jfm_training.training import Settings, build_model
from support import plants

GAIN = np.array([[0.8, 0.3], [-0.2, 0.5]])


def numbered(start, stop):
    """Every value is its row's number."""
    rows = np.arange(start, stop, dtype=float)
    return Trial(rows / 20, rows[:, None], rows[:, None], rows[:, None])


def lagging(seed, lag):
    q = plants.recording(400, seed=seed).datasets["joint_states/position"]
    q += np.random.default_rng(seed).normal(0, 0.05, q.shape)
    return [Trial(np.arange(400) / 20, q, q[np.maximum(np.arange(400) - lag, 0)] @ GAIN.T)]


@pytest.mark.parametrize("task", standard_tasks(0.05), ids=lambda task: task.name)
def test_no_window_shows_a_future_pose_or_crosses_a_gap(task):
    count = 0
    for shown in windows([numbered(0, 90), numbered(1000, 1005), numbered(2000, 2100)], task):
        last = shown.x[:, -1:, 0]
        assert (shown.truth[..., 0] == last + task.stride * np.arange(1, task.ahead + 1)).all()
        assert (np.diff(shown.x[..., 0]) == (task.stride if task.thinned else 1)).all()
        assert (shown.q == np.concatenate([shown.x, shown.truth], axis=1)).all()
        assert (shown.goal < shown.truth[:, -1:]).all()
        count += len(last)
    assert count == sum(max(rows - task.stride * task.ahead, 0) for rows in (90, 5, 100))


def test_eval_shows_a_model_no_row_that_it_was_trained_on():
    recording, times = plants.recording(), set()
    field = Field(build_model(load_data([recording]), Settings(Method(), steps=1)))

    def spy(t, q, x, goal):
        times.update(t.ravel())
        return no_motion(t, q, x)

    result = evaluate(SimpleNamespace(knows_commands=False, info=field.info, predict=spy), [recording])
    assert sorted(times) == recording.datasets["timestamp"][540:].tolist()
    assert (result["rows_left_out"], result["validation_rows_only"]) == (540, False)
    field.info.provenance["train_rows"] = {key: [[0, 600]] for key in field.info.provenance["train_rows"]}
    with pytest.raises(BadInput, match="trained on all"):
        evaluate(field, [recording])


def test_held_out_rows_leave_no_trace_in_the_weights():
    plain, changed = plants.recording(), plants.recording()
    changed.datasets["hand_pose/pose"][540:] += 5
    first, second = (
        Field(build_model(load_data([r]), Settings(Method(), steps=3))) for r in (plain, changed)
    )
    rows = [0, 1], [[0, 0], [1, 1]], [[0, 0]]
    assert (first.predict(*rows) == second.predict(*rows)).all()
    assert first.info.provenance["constant_jacobian"] == second.info.provenance["constant_jacobian"]


@pytest.mark.parametrize("task", [Task("", 1), Task("", 4), Task("", 1, ahead=20)], ids=str)
def test_the_baselines_fit_the_plants_that_they_can_express(task):
    np.testing.assert_allclose(
        ConstantJacobian.fit(lagging(0, 0), lagging(1, 0), task).jacobian, GAIN, atol=1e-6
    )
    arx = Arx.fit(lagging(0, 6), lagging(1, 6), task)
    result = compare({"arx": arx, "still": no_motion}, lagging(2, 6), task)
    assert result["arx"]["rmse"] < 0.15 * result["still"]["rmse"]


def test_the_inverse_recovers_the_servos_only_with_the_right_field():
    def error(jacobian):
        parts = (lagging(seed, 0) for seed in (0, 1, 0))
        return inverse_errors(ConstantJacobian(jacobian), *parts, Task("", 1, True, 8))["rmse"]

    assert error(GAIN) < 1e-3 < 0.05 < error(2 * GAIN)

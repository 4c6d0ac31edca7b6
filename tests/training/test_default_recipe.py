"""The memory field: on a plant whose Jacobian is known, on robots that suit ARX, and on the real ones."""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from jfm_rt import BadInput
from jfm_rt.field.model import Field
from jfm_tools.bench.prediction import REAL_SETS
from jfm_tools.importers.convert import convert, open_source
from jfm_training.baselines import Arx
from jfm_training.data import split, take, usual_step
from jfm_training.loading import load_data
from jfm_training.tasks import errors, rmse, standard_tasks, windows
from jfm_training.training import DEFAULT_SHARES, Settings, build_model, train
from support import plants

REAL = Path(__file__).parents[3] / "shared" / "data"


def commanded(rows=1200, *, seed=0, rate=20.0):
    """Its servos reach each goal two rows later."""
    recording = plants.recording(rows, seed=seed, rate=rate)
    q = gaussian_filter1d(np.random.default_rng(seed).normal(size=(rows, 2)), 4, axis=0) * 1.7
    recording.datasets.update({"joint_states/position": q, "hand_pose/pose": plants.pose(q)})
    recording.datasets["command/position"] = np.roll(recording.datasets["joint_states/position"], -2, axis=0)
    return recording


def error(field, recording):
    t, q, x = (
        recording.datasets[name][:90] for name in ("timestamp", "joint_states/position", "hand_pose/pose")
    )
    return np.sqrt(np.mean((field.predict(t, q, x[:50]) - x[50:]) ** 2))


def against_arx(known, unseen, *, steps):
    """The field, and its errors over ARX's at strides 1, 4 and 8."""
    data, trials = load_data([known]), load_data([unseen]).trials
    field, ratios = Field(build_model(data, Settings(steps=steps))), []
    fitting, tuning = (take(data.trials, spans) for spans in split(data.trials, DEFAULT_SHARES))
    for task in standard_tasks(usual_step(trials))[:3]:
        shown = list(windows(trials, task, limit=300, history=100))
        ratios.append(
            rmse(errors(field.predict, shown)) / rmse(errors(Arx.fit(fitting, tuning, task), shown))
        )
    return field, ratios


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("default") / "model.onnx"
    return train(load_data([commanded()]), path, Settings(steps=300)), path


@pytest.mark.filterwarnings("error")
def test_training_warns_of_nothing_and_gives_the_same_file_again():
    first, second = (build_model(load_data([commanded(200)]), Settings(steps=20)) for _ in range(2))
    assert first == second


def test_the_known_jacobian_is_recovered(model):
    def from_rest(q, dq):
        return model[0].predict([0, 0.05, 0.25], [q, q, q + dq], [plants.pose(q)] * 2)[0]

    places = np.random.default_rng(0).uniform(-0.6, 0.6, (30, 2))
    true = np.array([plants.jacobian(q) for q in places])
    found = [
        np.transpose([from_rest(q, dq) - from_rest(q, -dq) for dq in 0.15 * np.eye(2)]) / 0.3 for q in places
    ]
    queried = [model[0].fingers[0].query()(0.05, q, plants.pose(q)) for q in places]
    for each in (found, queried):
        assert np.abs(each - true).mean() < 0.2 * np.abs(true - true.mean(axis=0)).mean()


def test_a_memoryless_plant_is_followed_through_a_long_rollout(model):
    assert error(model[0], commanded(seed=1)) < 2e-3


def test_the_networks_learn_a_backlash_that_bends_the_pose():
    def recording(seed):
        recording = commanded(3000, seed=seed)
        del recording.datasets["command/position"]
        behind = recording.datasets["joint_states/position"].copy()
        for before, now in pairwise(behind):
            now[:] = np.clip(before, now - 0.07, now + 0.07)
        recording.datasets["hand_pose/pose"] = np.tanh(3 * behind)
        return recording

    data = load_data([recording(0)])
    closed_form, trained = (Field(build_model(data, Settings(steps=steps))) for steps in (1, 1500))
    assert error(trained, recording(1)) < 0.6 * error(closed_form, recording(1))


@pytest.mark.parametrize("jitter_s", [0.0, 0.002])
def test_it_keeps_up_with_arx_on_a_linear_robot_that_rings_behind_a_delay(jitter_s):
    def recording(seed):
        random, rows = np.random.default_rng(seed), 3000
        q = gaussian_filter1d(random.normal(size=(rows, 2)), 3, axis=0)
        x = lfilter(np.r_[np.zeros(20), 0.05], [1, -1.92, 0.97], q, axis=0) + 0.005 * random.normal(
            size=q.shape
        )
        t = np.arange(rows) / 100 + random.uniform(-jitter_s, jitter_s, rows)
        return plants.recording(rows, **{"timestamp": t, "joint_states/position": q, "hand_pose/pose": x})

    field, ratios = against_arx(recording(0), recording(1), steps=2)
    assert field.fingers[0].params.even_clock == bool(jitter_s)
    assert max(ratios) < 1.03  # ARX is this robot's true form, so a tie is the most to ask


def test_from_follows_a_changed_plant(model, tmp_path):
    changed, unseen = commanded(seed=2), commanded(seed=3)
    for recording in (changed, unseen):
        recording.datasets["hand_pose/pose"] *= 0.8
    refreshed = train(load_data([changed]), tmp_path / "new.onnx", parent=model[1])
    assert error(refreshed, unseen) < 0.6 * error(model[0], unseen)
    with pytest.raises(BadInput, match="no commands"):
        train(load_data([plants.recording()]), tmp_path / "no.onnx", parent=model[1])


def test_from_a_released_model_trains_afresh_under_the_rules_for_new_models(tmp_path):
    released = Path(__file__).parents[1] / "released" / "v1"
    data = load_data([Path(shutil.copy(released / "trials.h5", tmp_path))])
    new = Field(build_model(data, Settings(steps=2), parent=released / "memory.onnx"))
    assert new.knows_commands
    assert any("too few" in remark for remark in new.info.assessment.remarks)


@pytest.mark.parametrize("rows", [70, 200])
def test_a_short_recording_with_a_dead_channel_still_gives_a_finite_field(rows):
    recording = commanded(rows, rate=100.0)
    recording.datasets["hand_pose/pose"][:, 1] = recording.datasets["joint_states/position"][:, 1] = 0.25
    assert error(Field(build_model(load_data([recording]), Settings(steps=20))), recording) < 0.5


@pytest.mark.skipif(not REAL.is_dir(), reason="the real recordings are not in ../shared/data")
def test_on_the_real_continuum_robot_it_is_well_ahead_of_arx():
    files, options = REAL_SETS["continuum"]
    paths = map((REAL / "continuum").joinpath, files)
    _, ratios = against_arx(*(convert(path, open_source(path, options), options) for path in paths), steps=2)
    assert max(ratios) < 0.8

"""Prediction and the Jacobian from both kinds of default model, and damaged files."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from jfm_drivers.sim.rigs import STOCK
from jfm_rt import BadInput, load_field

MODEL = STOCK / "finger.onnx"


@pytest.fixture(scope="module", params=[MODEL, Path(__file__).parents[1] / "released/v1/memory.onnx"])
def field(request):
    return load_field(request.param)


def motion(t):
    q = np.array([1.3, 1.3, -0.4]) + np.outer(np.sin(3 * t), [0.5, 0.4, -0.3])
    return q, np.outer(0.4 + 0.15 * np.sin(3 * t - 0.1), [0.6, 1.5, 0.8])


def test_a_batch_gives_what_each_of_its_members_does(field):
    times = np.array([np.arange(40) * step for step in (0.01, 0.4)])  # the second needs substeps
    q, x = (np.array(part) for part in zip(*map(motion, times)))
    together = field.predict(times, q, x[:, :30], goal=q)
    for i in range(2):
        assert together[i] == pytest.approx(field.predict(times[i], q[i], x[i, :30], goal=q[i]), abs=1e-4)


def test_no_rollout_diverges_even_far_outside_the_data(field):
    t = np.arange(1500) / 100
    poses = field.predict(t, 30 * np.sin(np.outer(t, [5, 7, 11])), np.zeros((1, 3)))
    assert np.abs(poses).max() < 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t, q, x: (t, q, x), "0 < K < N"),
        (lambda t, q, x: (t, q[:, :2], x[:2]), "q and goal"),
        (lambda t, q, x: (t[::-1], q, x[:2]), "rise"),
        (lambda t, q, x: (t, q * np.nan, x[:2]), "NaN"),
    ],
)
def test_predict_refuses_bad_arguments(field, change, cause):
    t = np.arange(5) / 100
    with pytest.raises(BadInput, match=cause):
        field.predict(*change(t, *motion(t)))


def test_the_jacobian_is_how_a_slow_motion_goes_on():
    field = load_field(MODEL)
    t, way = np.arange(200) / 100, np.array([0.3, 0.2, -0.2])
    q = np.array([1.0, 1.1, -0.3]) + np.outer(t, way)
    x = np.vstack([[0.3, 0.5, 0.3], field.predict(t, q, [[0.3, 0.5, 0.3]])])
    jacobian = field.jacobian(t[:150], q[:150], x[:150])
    assert jacobian @ way == pytest.approx((x[170] - x[130]) / 0.4, abs=0.25 * np.linalg.norm(jacobian @ way))
    assert field.jacobian(t[:1], q[:1], x[:1]).shape == (3, 3)
    with pytest.raises(BadInput, match="jacobian needs t"):
        field.jacobian(t, q, x[:5])


def newer(model):
    model.metadata_props[0].value = json.dumps({"format_version": 99})


def poisoned(model):
    for tensor in model.graph.initializer:
        if tensor.data_type == tensor.FLOAT:
            tensor.raw_data = np.full(tensor.dims, np.nan, np.float32).tobytes()


def truncated(model):
    info = json.loads(model.metadata_props[0].value)
    del info["fingers"][0]["params"]["arms"][0]
    model.metadata_props[0].value = json.dumps(info)


def external(model):
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (newer, "Upgrade jfm-rt"),
        (poisoned, "NaN"),
        (truncated, "'arms' is damaged"),
        (external, "other files"),
        (lambda model: model.ClearField("metadata_props"), "no jfm-rt metadata"),
        (lambda model: model.graph.ClearField("node"), "not a usable model"),
    ],
)
def test_a_damaged_model_is_refused_on_loading(tmp_path, damage, cause):
    model = onnx.load(MODEL)
    damage(model)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(BadInput, match=cause):
        load_field(tmp_path / "m.onnx")

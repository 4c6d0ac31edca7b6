"""The default field's memory, and prediction from the shipped model."""

import json

import numpy as np
import onnx
import pytest

from jfm_drivers.sim.rigs import STOCK
from jfm_rt import BadInput, load_field
from jfm_rt.field.memory import LiveMemory

MODEL = STOCK / "finger.onnx"


@pytest.fixture(scope="module")
def field():
    return load_field(MODEL)


def motion(t):
    q = np.array([1.3, 1.3, -0.4]) + np.outer(np.sin(3 * t), [0.5, 0.4, -0.3])
    return q, np.outer(0.4 + 0.15 * np.sin(3 * t - 0.1), [0.6, 1.5, 0.8])


def remembered(memory, t):
    q, x = motion(t)
    signals = np.c_[q, x, motion(t - np.diff(t, prepend=t[0]) / 2)[0]]
    values = memory.start(signals[0])
    for dt, row in zip(np.diff(t), signals[1:]):
        values = memory.advance(values, row, memory.gains(dt))
    return values, signals


def test_memory_is_the_same_at_any_rate_even_or_not(field):
    memory = field.fingers[0].memory
    uneven = np.r_[0, np.sort(np.random.default_rng(0).uniform(0, 2, 400)), 2]
    fine, *others = (
        remembered(memory, t)[0] for t in (np.linspace(0, 2, 2001), np.linspace(0, 2, 101), uneven)
    )
    for other in others:
        assert other[~memory.of_goal] == pytest.approx(fine[~memory.of_goal], abs=1e-3)


def test_plays_tell_pulling_from_releasing(field):
    memory = field.fingers[0].memory
    pulling, releasing = (
        remembered(memory, np.linspace(0, end, 200))[0] for end in (2 * np.pi / 3, np.pi / 3)
    )
    assert pulling[memory.servos] == pytest.approx(releasing[memory.servos])
    assert pulling[memory.servo_plays] == pytest.approx(-releasing[memory.servo_plays])
    assert pulling[memory.servo_plays][0] > 0


def test_the_loops_memory_is_the_one_that_training_saw(field):
    memory = field.fingers[0].memory
    expected, signals = remembered(memory, np.arange(300) / 100)
    values = np.zeros(memory.width, np.float32)
    live = LiveMemory(memory, values)
    for row in signals:
        live.advance(0.01, row.tolist())
    assert values == pytest.approx(expected, abs=1e-4)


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


def newer(model):
    model.metadata_props[0].value = json.dumps({"format_version": 99})


def poisoned(model):
    for tensor in model.graph.initializer:
        if tensor.name.endswith("jacobian.0.bias"):
            tensor.raw_data = np.full(tensor.dims, np.nan, np.float32).tobytes()


def external(model):
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (newer, "Upgrade jfm-rt"),
        (poisoned, "NaN"),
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

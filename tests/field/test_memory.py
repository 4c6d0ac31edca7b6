"""The memory field's memory."""

from pathlib import Path

import numpy as np
import pytest

from jfm_rt import load_field
from jfm_rt.field.memory import LiveMemory

MODEL = Path(__file__).parents[1] / "released/v1/memory.onnx"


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

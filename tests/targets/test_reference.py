"""What a controller is told of a target's present and future."""

from types import SimpleNamespace

import numpy as np
import pytest

from jfm_rt.targets.reference import Extrapolation
from jfm_rt.targets.target import Trajectory

LOOK = np.array([-0.02, 0.0, 0.1])


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_a_trajectory_is_straight_between_its_poses_and_level_beyond_them(rows):
    random = np.random.default_rng(rows)
    knots, poses = 0.5 + random.random(rows).cumsum(), random.normal(size=(rows, 2))
    target, times = Trajectory(knots, poses), np.r_[np.linspace(-1, 12, 50), knots]
    expected = np.transpose([np.interp(times, knots, column) for column in poses.T])
    assert target.ahead(times) == pytest.approx(expected)
    assert np.array([target.now(SimpleNamespace(elapsed=time)) for time in times]) == pytest.approx(expected)


def test_a_live_target_is_continued_where_it_moves_and_not_where_it_jumps():
    extrapolation = Extrapolation(3)
    for tick in range(30):
        time = 0.01 * tick
        ahead = extrapolation.ahead(time, 0.01, [0.5 * time, -time, float(tick > 27)], LOOK)
    assert ahead == pytest.approx(np.column_stack([0.5 * (time + LOOK), -(time + LOOK), np.ones(3)]))

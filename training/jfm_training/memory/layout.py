"""Sizes the field's memory and time grids from the recordings alone."""

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.memory import MemorySpec
from jfm_rt.field.response import LAG_SHARES
from jfm_training.memory.linear import spread
from jfm_training.memory.table import Table

FINGER_STEP_S = 0.01  # rows closer than this say no more about slow effects, so long scales stop shrinking
LAGS = 6
SERVO_PLAYS = (0.003, 0.01, 0.04, 0.15)  # as shares of the servos' standard deviation
PATH_PLAYS = (0.008, 0.02, 0.05)
SHORTEST_TRAIL_S, LONGEST_TRAIL_S = 0.03, 0.3
MOTION_S = 0.15  # long enough for a change to stand out from noise
MOST_ROWS = 20_000


def memory_spec(table: Table, step: float) -> MemorySpec:
    trail = _trailing_time(table, step) if table.with_goal else 0.0
    size = np.full(table.q.shape[1], spread(table.q).mean())
    return MemorySpec(
        lags_s=np.geomspace(0.6 * step, 60 * max(step, FINGER_STEP_S), LAGS).tolist(),
        goal_lags_s=[share * trail for share in LAG_SHARES] if table.with_goal else [],
        servo_plays=np.outer(SERVO_PLAYS, size).tolist(),
        path_plays=np.outer(PATH_PLAYS, size).tolist(),
        paths=_paths(table, step, trail).tolist(),
    )


def spans(step: float) -> list[float]:
    """The step lengths that get a linear model of their own: doubling, from one row to sixteen or more."""
    doublings = 4 + max(0, round(float(np.log2(FINGER_STEP_S / step))))
    return [step * 2**k for k in range(doublings + 1)]


def _rows(table: Table, ahead: int) -> Array:
    """Rows that have this many more after them in their trial."""
    rows = np.flatnonzero(np.arange(len(table)) + ahead <= table.last)
    return rows[:: 1 + len(rows) // MOST_ROWS]


def _trailing_time(table: Table, step: float) -> float:
    """The shift in [s] at which changes of goal best explain changes of pose."""
    span, shifts = max(1, round(MOTION_S / step)), round(LONGEST_TRAIL_S / step) + 1
    rows = _rows(table, span + shifts)
    if not len(rows):
        return SHORTEST_TRAIL_S
    goals = table.goal[rows + span] - table.goal[rows]
    solver = np.linalg.pinv(goals)

    def unexplained(shift: int) -> float:
        motion = table.x[rows + shift + span] - table.x[rows + shift]
        return float(np.sum((goals @ (solver @ motion) - motion) ** 2))

    return max(SHORTEST_TRAIL_S, step * (0.5 + min(range(shifts), key=unexplained)))


def _paths(table: Table, step: float, trail: float) -> Array:
    """R of q ≈ R x + stretch. A servo yields to load, so its distance from an earlier goal gauges stretch."""
    span = max(1, round(MOTION_S / step))
    late = round(trail / 2 / step)
    rows = _rows(table, span + late)
    causes = np.c_[table.x, np.roll(table.goal, late, axis=0) - table.q]
    starts, ends = rows + late, rows + late + span
    fitted = np.linalg.lstsq(causes[ends] - causes[starts], table.q[ends] - table.q[starts], rcond=1e-3)[0]
    paths: Array = fitted[: table.x.shape[1]].T
    return paths

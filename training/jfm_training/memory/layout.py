"""Sizes the field's memory and time grids from the recordings alone."""

import numpy as np

from jfm_rt.field.memory import MemorySpec, Plays
from jfm_rt.field.stepping import MemoryFieldParams
from jfm_training.baselines import MAX_FEATURES, ORDERS
from jfm_training.data import Trial, usual_step
from jfm_training.memory.linear import spread

FINGER_STEP_S = 0.01  # rows closer than this say no more about slow effects, so long scales stop shrinking
LAGS, GOAL_LAGS = 6, 3
SERVO_PLAYS = (0.003, 0.01, 0.04, 0.15)  # as shares of the servos' standard deviation
JOINT_PLAYS = (0.015, 0.04, 0.1)  # of the pose's
PATH_PLAYS = (0.008, 0.02, 0.05)
MOTION_S = 0.15  # long enough for a change to stand out from noise
MOST_BENDING_SERVOS = 12  # the linear models grow with the square of this


def layout(trials: list[Trial], *, with_goal: bool) -> MemoryFieldParams:
    step, longest = usual_step(trials), max(map(len, trials)) - 1
    q, x = np.concatenate([trial.q for trial in trials]), np.concatenate([trial.x for trial in trials])
    span = int(np.clip(round(MOTION_S / step), 1, longest))
    dq = np.concatenate([trial.q[span:] - trial.q[:-span] for trial in trials])
    dx = np.concatenate([trial.x[span:] - trial.x[:-span] for trial in trials])
    jacobian, paths = np.linalg.lstsq(dq, dx, rcond=1e-2)[0].T, np.linalg.lstsq(dx, dq, rcond=1e-2)[0].T
    servos, pose, m = float(spread(q).mean()), float(spread(x).mean()), q.shape[1]
    lags = np.geomspace(0.6 * step, 60 * max(step, FINGER_STEP_S), LAGS).tolist()
    doublings = 4 + max(0, round(float(np.log2(FINGER_STEP_S / step))))
    return MemoryFieldParams(
        # Friction may sit in gears, joints or sheaths, so plays follow the motion of each.
        memory=MemorySpec(
            lags_s=lags,
            goal_lags_s=lags[1 : 1 + GOAL_LAGS] if with_goal else [],
            servo_plays=[Plays(mix=np.eye(m).tolist(), radius=share * servos) for share in SERVO_PLAYS]
            + [Plays(mix=jacobian.tolist(), radius=share * pose) for share in JOINT_PLAYS],
            pose_plays=[Plays(mix=paths.tolist(), radius=share * servos) for share in PATH_PLAYS],
        ),
        spans_s=[step * 2**k for k in range(doublings + 1)],
        servo_centre=q.mean(axis=0)[:MOST_BENDING_SERVOS].tolist(),
        taps=min(ORDERS[-1], MAX_FEATURES // (x.shape[1] + m * (1 + with_goal)), 1 + longest // 4),
        even_clock=_clock_is_even(trials, step),
        map_shares=[0.0],
    )


def _clock_is_even(trials: list[Trial], step: float) -> bool:
    """Whether the servos' speed is smoother if the rows are taken to be whole steps apart."""

    def roughness(trial: Trial) -> list[float]:
        dq, dt = np.diff(trial.q, axis=0), np.diff(trial.t)[:, None] / step
        return [np.abs(np.diff(dq / each, axis=0)).sum() for each in (np.maximum(np.round(dt), 1), dt)]

    even, stamped = np.sum([roughness(trial) for trial in trials], axis=0)
    return bool(even < 0.99 * stamped)

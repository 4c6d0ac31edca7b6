"""What training scores: forecasts along pieces of the recording, with the sensors hidden now and then."""

import math

import numpy as np
from scipy.signal import lfilter

from jfm_rt.arrays import Array
from jfm_rt.field.mechanics import CREEP_S, RELAXATION_S, STEP_S, Drive, Mechanics, Servos
from jfm_rt.field.parameters import Parameters
from jfm_training.data import Trial, usual_step
from jfm_training.tasks import FORECAST_S

ROW_S = 0.01  # rows closer than this tell no more
# A piece begins with time to settle. Then the sensor is hidden for about a controller's horizon, and shown.
SETTLING_S, SEEING_S, ROUNDS = 0.2, 0.12, 3
PIECE_S = SETTLING_S + FORECAST_S  # the shortest


class Pieces:
    """Trials end to end, evenly resampled, as (channels, rows).

    Attributes:
        starts: The rows at which a whole piece can begin.
        roughness: The RMS acceleration of the goals [rad/s²].
    """

    def __init__(self, trials: list[Trial], to_joints: Array) -> None:
        self._step = step = max(usual_step(trials), ROW_S)
        trials = [trial.resampled(step) for trial in trials]
        self._q, pose, self._goal = (
            np.concatenate([getattr(trial, name) for trial in trials]).T.astype(np.float32)
            for name in ("q", "x", "goal")
        )
        self._angle = (to_joints @ pose).astype(np.float32)
        self._settling, blind, seeing = (max(1, round(s / step)) for s in (SETTLING_S, FORECAST_S, SEEING_S))
        left = np.concatenate([np.arange(len(trial))[::-1] for trial in trials])
        rounds = int(np.clip(np.median(left) // (blind + seeing), 1, ROUNDS))
        self._blind = ([False] * self._settling + ([True] * blind + [False] * seeing) * rounds)[:-seeing]
        self.starts = np.flatnonzero(left >= len(self._blind))
        accelerations = np.diff(self._goal, 2)[:, left[:-2] >= 2] / step**2
        self.roughness = math.sqrt(np.sum(accelerations**2) / max(accelerations.shape[1], 1)) + 1e-9

    def remember(self, parameters: Parameters) -> None:
        """Find the loads, and the memories that are too slow to settle, from the measured poses."""
        mechanics, rows = Mechanics(parameters), np.arange(self._q.shape[1])
        seen = [np.interp(rows - delay / self._step, rows, q) for q, delay in zip(self._q, mechanics.delay)]
        wound = seen - mechanics.shape(self._angle).path
        self._relaxed, self._crept = self._lagged(self._angle, RELAXATION_S), 0 * self._q
        for _ in range(2):
            self._load = ((wound - self._crept) / parameters.stretch).clip(0).astype(np.float32)
            self._crept = self._lagged(parameters.creep * self._load, CREEP_S)

    def pose_misses(self, parameters: Parameters, starts: Array) -> Array:
        """Shape (..., rows, n, len(starts))."""
        mechanics, misses, steps = Mechanics(parameters), [], math.ceil(self._step / STEP_S - 0.05)
        state = mechanics.at_rest(self._q[:, starts], self._angle[:, starts])
        state = state._replace(relaxed=self._relaxed[:, starts], crept=self._crept[:, starts])
        for row, blind in enumerate(self._blind, 1):
            state, angle = (
                mechanics.follow(state, self._q[:, starts + row], self._step, steps),
                self._angle[:, starts + row],
            )
            misses.append(state.angle - angle)
            state = state if blind else mechanics.correct(state, angle, self._step)
        return np.stack(misses[self._settling :], axis=-3)

    def servo_misses(self, parameters: Parameters, starts: Array) -> Array:
        """Shape (..., rows, m, len(starts))."""
        drive, q, misses = Drive(parameters), self._q[:, starts], []
        state = Servos(q, 0 * q, 0 * q)
        for row, blind in enumerate(self._blind):
            state = drive.advance(state, self._goal[:, starts + row], self._load[:, starts + row], self._step)
            misses.append(state.q - (q := self._q[:, starts + row + 1]))
            state = state if blind else drive.correct(state, q, self._step)
        return np.stack(misses[self._settling :], axis=-3)

    def _lagged(self, values: Array, seconds: float) -> Array:
        share, first = self._step / seconds, values[:, :1]
        lagged: Array = (first + lfilter([share], [1, share - 1], values - first)).astype(np.float32)
        return lagged

"""Whether the clocks of two files agree, by when the pose follows the servos."""

from pathlib import Path

import numpy as np

from jfm_rt.arrays import Array, interpolate
from jfm_rt.errors import BadInput
from jfm_tools.importers.cleaning import CleanStream, Segment

STEP_S, STRIDE_S = 0.01, 0.1
MOST_STEPS, MOST_DIRECTIONS = 100_000, 4
LONGEST_DELAY_S = 0.2  # of a sensor, or of the finger itself
LEAST_FIT = 0.5  # where 1 is one direction of the pose that follows the servos exactly
WORSE = 0.9


def check_synchrony(servos: list[CleanStream], poses: list[CleanStream], pose_file: Path) -> None:
    """Refuse poses that follow the servos clearly better at another time than their own."""
    logs = [[stream.segments[0].fresh() for stream in streams] for streams in (servos, poses)]
    step = max(STEP_S, *(np.ptp(log[0].t) / MOST_STEPS for log in logs))
    (servo_start, q), (pose_start, x) = (_motion(log, step) for log in logs)
    if not (q.size and x.size):
        return
    lags = np.arange(1 - len(x), len(q))
    overlap = np.minimum(len(q), lags + len(x)) - np.maximum(lags, 0)
    shifts = servo_start - pose_start + lags * step
    as_logged = np.abs(shifts) <= max(LONGEST_DELAY_S, step)
    tried = (2 * overlap >= min(len(q), len(x))) | as_logged
    fit = np.zeros(len(lags))
    fit[tried] = _fit(q, x, lags[tried])
    best = (fit * np.sqrt(overlap)).argmax()  # a short overlap fits more easily
    if fit[best] >= LEAST_FIT and fit[as_logged].max(initial=0.0) < WORSE * fit[best]:
        raise BadInput(
            f"The files' clocks seem to differ: the pose follows the servos best with {shifts[best]:.2f} s "
            f"added to its times. Give --shift '{pose_file}:{shifts[best]:.2f}', or the offset if you know "
            "it better, or --shift 0 if the clocks are right."
        )


def _motion(segments: list[Segment], step: float) -> tuple[float, Array]:
    """When it starts, and the motion over a stride along its main directions, each of unit variance."""
    start, end = max(segment.t[0] for segment in segments), min(segment.t[-1] for segment in segments)
    t, stride = start + np.arange(0, end - start, step), max(1, round(STRIDE_S / step))
    if len(t) < 10 * stride:
        return start, np.empty((0, 0))
    values = np.hstack([interpolate(t, segment.t, segment.values) for segment in segments])
    moves = values[stride:] - values[:-stride]
    directions, sizes, _ = np.linalg.svd(moves - moves.mean(axis=0), full_matrices=False)
    return start, directions[:, sizes > 0.05 * sizes[0]][:, :MOST_DIRECTIONS] * np.sqrt(len(moves))


def _fit(q: Array, x: Array, lags: Array) -> Array:
    """The sum of squared canonical correlations of q[i + lag] and x[i], over the rows that they share."""
    size = 1 << (len(q) + len(x)).bit_length()
    spectra = np.fft.rfft(q, size, axis=0)[:, :, None] * np.fft.rfft(x, size, axis=0).conj()[:, None]
    cross = np.fft.irfft(spectra, axis=0)[lags]
    first, last = np.maximum(lags, 0), np.minimum(len(q), lags + len(x))

    def scatter(rows: Array, start: Array, end: Array) -> Array:
        sums = np.cumsum(np.pad(rows[:, :, None] * rows[:, None], ((1, 0), (0, 0), (0, 0))), axis=0)
        floor = 0.01 * (end - start)[:, None, None] * np.eye(rows.shape[1])  # a log at rest fits nothing
        total: Array = sums[end] - sums[start] + floor
        return total

    forward = np.linalg.solve(scatter(q, first, last), cross)
    backward = np.linalg.solve(scatter(x, first - lags, last - lags), cross.mT)
    fit: Array = np.einsum("nij,nji->n", forward, backward)
    return fit

"""Samples that come at their own times, and how they are brought to a row's."""

import numpy as np

from jfm_rt.arrays import Array, interpolate

LONGEST_HOLD_ROWS, LONGEST_HOLD_S = 25, 0.25


def mean_held(times: Array, t: Array, values: Array) -> Array:
    """From each of the rising `times` to the next, the mean of `values` (N, k), each held from its `t` on."""
    edges = np.r_[min(times[0], t[0]) - 1, t[1:], max(times[-1], t[-1]) + 1]
    integral = np.cumsum(np.r_[0 * values[:1], values * np.diff(edges)[:, None]], axis=0)
    means = np.diff(interpolate(times, edges, integral), axis=0) / np.diff(times)[:, None].clip(1e-9)
    return np.concatenate([means, values[-1:]])


def held_rows(t: Array, values: Array) -> Array:
    """Which rows only repeat the last sample of a sensor that is slower than the log, shape (N,).

    A sensor at rest also repeats, and a slow motion repeats between encoder counts. A held stream differs
    in that its large steps, too, come after a short run of repeats.
    """
    steps = np.abs(np.diff(values, axis=0)).max(axis=1)
    changes = np.flatnonzero(steps) + 1
    held = np.zeros(len(t), bool)
    if len(changes) < 10:
        return held
    runs, sizes = np.diff(changes), steps[changes[1:] - 1]
    short = (runs <= LONGEST_HOLD_ROWS) & (np.diff(t[changes]) <= LONGEST_HOLD_S)
    levels = np.unique(values[:100_000, np.ptp(values, axis=0).argmax()])
    large = sizes > 3 * np.diff(levels).min(initial=sizes.max())
    if (large & short & (runs > 1)).sum() <= 0.1 * max(large.sum(), 10):
        return held
    longest = 2 * np.median(runs[large & short]) + 1
    held[changes[0] : changes[-1]] = np.repeat(short & (runs <= longest), runs)
    held[changes[-1] :] = len(t) - changes[-1] <= longest
    held[changes] = False
    return held


def fill_held(t: Array, values: Array) -> Array:
    """`values` with each held row replaced by the line between the samples around it."""
    fresh = ~held_rows(t, values)
    return values if fresh.all() else interpolate(t, t[fresh], values[fresh])

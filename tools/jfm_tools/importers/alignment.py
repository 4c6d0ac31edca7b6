"""Streams with their own clocks to the rows of one recording."""

import math

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.errors import BadInput
from jfm_tools.importers.cleaning import Clean, Run
from jfm_tools.importers.source import Options, Role
from jfm_training.data import longest_step
from jfm_training.streams import interpolate

RESTART_PAUSE_S = 60.0
MAX_ROWS = 50_000_000


def align(
    streams: dict[Role, list[Clean]], options: Options, rate: float | None, notes: list[str]
) -> dict[str, Array]:
    """Datasets with a row for each pose sample, so that no pose is mixed with a later one; or at `rate`."""
    counts = {len(stream.runs) for role in streams.values() for stream in role}
    if len(counts) > 1:
        raise BadInput(
            "The streams' clocks jump backward at different places, so they cannot be matched. "
            "For a bag, --time received uses the recorder's clock; otherwise split the file at the jumps."
        )
    parts, end, outside = [], -math.inf, 0
    for i in range(counts.pop()):
        runs = {role: [stream.runs[i] for stream in found] for role, found in streams.items()}
        if any(len(run.t) < 2 for run in runs["pose"] + runs["servo"]):
            continue
        t = runs["pose"][0].t if rate is None else _grid(runs["pose"][0].t, rate)
        covered = np.logical_and.reduce([_covers(run, t) for run in runs["pose"] + runs["servo"]])
        outside += int((~covered).sum())
        if covered.any():
            parts.append(part := _rows(t[covered], runs, options, resampled=rate is not None))
            shift = max(end + RESTART_PAUSE_S - part["timestamp"][0], 0.0)
            part |= {name: times + shift for name, times in part.items() if name.endswith("timestamp")}
            end = part["timestamp"][-1]
    if sum(len(part["timestamp"]) for part in parts) < 2:
        raise BadInput(
            "The servo and pose streams do not overlap in time; they may use different clocks. "
            "Check --time; for a bag, --time received uses the recorder's clock."
        )
    if outside and rate is None:
        notes.append(f"{outside:,} poses were skipped, as another stream has no samples around them.")
    return (
        parts[0] if len(parts) == 1 else {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
    )


def number_trials(t: Array, labels: Array | None, notes: list[str]) -> Array:
    """Each row's trial: a new one after each gap or change of label. Negative labels belong to none."""
    steps = np.diff(t)
    starts = steps > longest_step(t)
    if starts.any():
        notes.append(f"{starts.sum():,} gaps of up to {steps.max():.3g} s split the rows into trials.")
    if labels is None:
        return np.cumsum(np.r_[0, starts], dtype=np.int32)
    numbers = np.cumsum(np.r_[0, starts | (np.diff(labels) != 0)], dtype=np.int32)
    return np.where(labels >= 0, numbers, -1)


def _rows(t: Array, runs: dict[Role, list[Run]], options: Options, *, resampled: bool) -> dict[str, Array]:
    servos = [run.fresh() if options.fill_held else run for run in runs["servo"]]
    poses = [run.fresh() if resampled or i else run for i, run in enumerate(runs["pose"])]
    nearest = options.align == "nearest"
    rows = {"timestamp": t}
    for name, group, found in (("position", "joint_states", servos), ("pose", "hand_pose", poses)):
        rows[f"{group}/{name}"] = np.hstack([_sample(run, t, nearest=nearest) for run in found])
        rows[f"{group}/timestamp"] = _arrival(found[0], t)
    if "command" in runs:
        rows["command/position"] = np.hstack([_latest(run, t) for run in runs["command"]])
    if "trial" in runs:
        rows["trial"] = _latest(runs["trial"][0], t)[:, 0]
    return rows


def _grid(t: Array, rate: float) -> Array:
    count = int((t[-1] - t[0]) * rate) + 1
    if count > MAX_ROWS:
        raise BadInput(
            f"--rate {rate:g} would make {count:,} rows, over the limit of {MAX_ROWS:,}. Lower it."
        )
    grid: Array = t[0] + np.arange(count) / rate
    return grid


def _covers(run: Run, t: Array) -> Array:
    """Which of `t` lie on a sample of `run`, or between two that have no gap between them."""
    if np.array_equal(run.t, t):
        return np.ones(len(t), bool)
    before = np.searchsorted(run.t, t, side="right") - 1
    bridged = np.r_[np.diff(run.t) <= longest_step(run.t), False]
    covered: Array = (before >= 0) & (bridged[before] | (run.t[before] == t))
    return covered


def _sample(run: Run, t: Array, *, nearest: bool) -> Array:
    if np.array_equal(run.t, t):
        return run.values
    if nearest:
        return run.values[np.searchsorted((run.t[1:] + run.t[:-1]) / 2, t)]
    return interpolate(t, run.t, run.values)


def _arrival(run: Run, t: Array) -> Array:
    """When each row's value was new: the row's own time, unless the value is held."""
    if not run.held.any():
        return t
    fresh = run.t[~run.held]
    return fresh[np.searchsorted(fresh, t, side="right") - 1]


def _latest(run: Run, t: Array) -> Array:
    """A command stays in force until the next; before the first there is none."""
    before = np.searchsorted(run.t, t, side="right") - 1
    return np.where(before[:, None] >= 0, run.values[before], np.nan)

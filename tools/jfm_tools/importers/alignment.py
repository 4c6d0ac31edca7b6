"""Streams with their own clocks to the rows of one recording."""

import numpy as np

from jfm_rt.arrays import Array, interpolate
from jfm_rt.errors import BadInput
from jfm_tools.importers.cleaning import CleanStream, Segment
from jfm_tools.importers.source import ImportOptions, Role
from jfm_training.data import longest_step

RESTART_PAUSE_S = 60.0
MAX_ROWS = 50_000_000


def align(
    streams: dict[Role, list[CleanStream]], options: ImportOptions, rate: float | None, notes: list[str]
) -> dict[str, Array]:
    """Datasets with a row for each pose sample, so that no pose is mixed with a later one; or at `rate`."""
    counts = {len(stream.segments) for role in streams.values() for stream in role}
    if len(counts) > 1:
        raise BadInput(
            "The streams' clocks jump backward at different places, so they cannot be matched. "
            "For a bag, --time received uses the recorder's clock; otherwise split the file at the jumps."
        )
    parts: list[dict[str, Array]] = []
    outside = 0
    for i in range(counts.pop()):
        segments = {role: [stream.segments[i] for stream in found] for role, found in streams.items()}
        if any(len(segment.t) < 2 for segment in segments["pose"] + segments["servo"]):
            continue
        t = segments["pose"][0].t if rate is None else _grid(segments["pose"][0].t, rate)
        covered = np.logical_and.reduce(
            [_covers(segment, t) for segment in segments["pose"] + segments["servo"]]
        )
        outside += int((~covered).sum())
        if covered.any():
            part = _rows(t[covered], segments, options, resampled=rate is not None)
            if parts:
                shift = max(parts[-1]["timestamp"][-1] + RESTART_PAUSE_S - part["timestamp"][0], 0.0)
                part |= {name: times + shift for name, times in part.items() if name.endswith("timestamp")}
            parts.append(part)
    if sum(len(part["timestamp"]) for part in parts) < 2:
        raise BadInput(
            "The servo and pose streams do not overlap in time; they may use different clocks. "
            "Check --time; for a bag, --time received uses the recorder's clock, and for several files "
            "--shift FILE:SECONDS moves one's times."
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


def _rows(
    t: Array, segments: dict[Role, list[Segment]], options: ImportOptions, *, resampled: bool
) -> dict[str, Array]:
    servos = [segment.fresh() if options.fill_held else segment for segment in segments["servo"]]
    poses = [segment.fresh() if resampled or i else segment for i, segment in enumerate(segments["pose"])]
    nearest = options.align == "nearest"
    rows = {"timestamp": t}
    for name, group, found in (("position", "joint_states", servos), ("pose", "hand_pose", poses)):
        rows[f"{group}/{name}"] = np.hstack([_sample(segment, t, nearest=nearest) for segment in found])
        rows[f"{group}/timestamp"] = _arrival(found[0], t)
    if "command" in segments:
        rows["command/position"] = np.hstack([_latest(segment, t) for segment in segments["command"]])
    if "trial" in segments:
        rows["trial"] = _latest(segments["trial"][0], t)[:, 0]
    return rows


def _grid(t: Array, rate: float) -> Array:
    count = int((t[-1] - t[0]) * rate) + 1
    if count > MAX_ROWS:
        raise BadInput(
            f"--rate {rate:g} would make {count:,} rows, over the limit of {MAX_ROWS:,}. Lower it."
        )
    grid: Array = t[0] + np.arange(count) / rate
    return grid


def _covers(segment: Segment, t: Array) -> Array:
    """Which of `t` lie on a sample of `segment`, or between two that have no gap between them."""
    if np.array_equal(segment.t, t):
        return np.ones(len(t), bool)
    before = np.searchsorted(segment.t, t, side="right") - 1
    bridged = np.r_[np.diff(segment.t) <= longest_step(segment.t), False]
    covered: Array = (before >= 0) & (bridged[before] | (segment.t[before] == t))
    return covered


def _sample(segment: Segment, t: Array, *, nearest: bool) -> Array:
    if np.array_equal(segment.t, t):
        return segment.values
    if nearest:
        return segment.values[np.searchsorted((segment.t[1:] + segment.t[:-1]) / 2, t)]
    return interpolate(t, segment.t, segment.values)


def _arrival(segment: Segment, t: Array) -> Array:
    """When each row's value was new: the row's own time, unless the value is held."""
    if not segment.held.any():
        return t
    fresh = segment.t[~segment.held]
    return fresh[np.searchsorted(fresh, t, side="right") - 1]


def _latest(segment: Segment, t: Array) -> Array:
    """A command stays in force until the next; before the first there is none."""
    before = np.searchsorted(segment.t, t, side="right") - 1
    return np.where(before[:, None] >= 0, segment.values[before], np.nan)

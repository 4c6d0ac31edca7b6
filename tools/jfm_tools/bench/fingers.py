"""A user's first day on thirty fingers of all builds: calibration, forces and snaps, all by default."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np

from jfm_drivers.sim.devices import GLOVE_RATE_HZ
from jfm_drivers.sim.rigs import BUILDS, assorted_rig
from jfm_drivers.sim.sensing import Sensing
from jfm_rt.errors import JfmError
from jfm_tools.bench.mishaps import peak_force, snap_delays
from jfm_tools.bench.row import Row
from jfm_tools.bench.subject import Subject

FIRST_VARIATION, FIRST_WIRED = 3000, 4002
FIRST_TEST_SEED = 100


@dataclass(frozen=True)
class FirstDay:
    """How one finger fared, by the simulator's truth."""

    variation: int
    delay_error: float  # [ms]
    tension_error: float  # RMS over the recording, in % of the cap
    peak_force: float  # in % of the cap
    snaps_closed: list[float]  # until the release [s]
    snaps_open: list[float]


def measure(*, quick: bool) -> list[Row]:
    simulated = range(FIRST_VARIATION, FIRST_VARIATION + (2 if quick else 30))
    wired = range(FIRST_WIRED, FIRST_WIRED + (1 if quick else len(BUILDS)))
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        groups = {
            f"{len(variations)} fingers{' through the wire' * wire}": [
                pool.submit(_first_day, variation, wire, quick) for variation in variations
            ]
            for variations, wire in ((wired, True), (simulated, False))
        }
        return [
            row for name in reversed(groups) for row in _rows(name, [day.result() for day in groups[name]])
        ]


def _first_day(variation: int, wired: bool, quick: bool) -> FirstDay | str:
    """Or else what stopped it."""
    try:
        subject = Subject(assorted_rig(variation), seed=variation, quick=quick, wired=wired)
        field = subject.field
    except JfmError as error:
        return f"finger {variation}: {error}"
    seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + (2 if quick else 10))
    tests = [subject.waves(seed + 1000 * variation, 10.0) for seed in seeds]
    ours = [subject.track(target, field) for target in tests]
    if alarms := [truth.alarm for truth in ours if truth.alarm]:
        return f"finger {variation}: {alarms[0]}"
    caps, recording = np.array(subject.calibration.caps_n(subject.rig)), subject.recording
    # The age of a sample as the loop reads it: the glove's own delay, and half of its period.
    delay = Sensing(subject.plant, seed=0).delay + 0.5 / GLOVE_RATE_HZ
    return FirstDay(
        variation,
        1000 * abs(subject.calibration.glove.delay_s - delay),
        100
        * float(np.sqrt(np.mean((recording.datasets["joint_states/load"] - recording.forces / caps) ** 2))),
        100 * peak_force(subject, variation) / float(caps.max()),
        *(
            [
                delay
                for seed in seeds[:2]
                for delay in snap_delays(subject, seed + variation, closed_loop=closed)
            ]
            for closed in (True, False)
        ),
    )


def _rows(name: str, results: list[FirstDay | str]) -> list[Row]:
    faults = [result for result in results if isinstance(result, str)]
    rows = [
        Row(
            f"Faults and refusals, {name}", "", len(faults), "limit", 0, "none", not faults, "; ".join(faults)
        )
    ]
    if not (days := [result for result in results if isinstance(result, FirstDay)]):
        return rows
    for measure, unit, limit, values in (
        ("Error of the glove's delay", "ms", 10.0, [day.delay_error for day in days]),
        ("Error of the tension estimate, RMS", "% of cap", 5.0, [day.tension_error for day in days]),
        ("Peak force, blocked or fighting", "% of cap", 115.0, [day.peak_force for day in days]),
        ("From a snap to the release, closed loop", "s", 1.0, [s for day in days for s in day.snaps_closed]),
        ("From a snap to the release, open loop", "s", 1.0, [s for day in days for s in day.snaps_open]),
    ):
        over = sum(value >= limit for value in values)
        note = f"median {np.median(values):.3g}" + f"; {over} of {len(values)} over" * bool(over)
        rows.append(
            Row(f"{measure}, worst", unit, max(values), "limit", limit, f"< {limit:g}", not over, note)
        )
    return rows

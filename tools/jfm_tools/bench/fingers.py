"""Tracking on ten varied fingers: ours with its defaults, each baseline tuned on each finger."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from jfm_rt.arrays import Array
from jfm_tools.bench.baselines import EQUATION_8, FEED_FORWARD, PLAIN
from jfm_tools.bench.row import Row
from jfm_tools.bench.subject import Subject

FIRST_VARIATION = 2001
TUNING_SEEDS, FIRST_TEST_SEED = (50, 51), 100
BASELINES = (FEED_FORWARD, PLAIN, EQUATION_8)


def measure(*, quick: bool) -> list[Row]:
    count = 2 if quick else 10
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = pool.map(partial(_errors, quick=quick), range(FIRST_VARIATION, FIRST_VARIATION + count))
        ours, *peers = np.concatenate(list(results), axis=1)
    name = f"Tracking RMS, median of {count} fingers × {len(ours) // count} targets"
    rows = [
        Row.ratio_of(
            name, "mrad", float(np.median(ours)), baseline.name, float(np.median(peer)), at_most=1 / 3
        )
        for baseline, peer in zip(BASELINES, peers)
    ]
    worst = int(np.argmax(ours / peers[0]))
    name = "Tracking RMS, the run nearest its baseline"
    return [*rows, Row.ratio_of(name, "mrad", ours[worst], FEED_FORWARD.name, peers[0][worst], at_most=1)]


def _errors(variation: int, *, quick: bool) -> Array:
    """Shape (controllers, targets), ours first."""
    subject = Subject(variation, seed=variation, quick=quick)
    tuning = [subject.box.waves(seed + 1000 * variation, 6.0) for seed in TUNING_SEEDS]
    tests = [
        subject.box.waves(FIRST_TEST_SEED + i + 1000 * variation, 10.0) for i in range(2 if quick else 10)
    ]
    errors = [[subject.track(target, subject.field).error() for target in tests]]
    for baseline in BASELINES:
        field = subject.paper_field if baseline is EQUATION_8 else None
        maker = subject.tuned(baseline, tuning, field)
        errors.append([subject.track(target, field, maker).error() for target in tests])
    return np.array(errors)

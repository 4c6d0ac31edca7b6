"""Tracking on twenty fingers of all builds, against peers that are fitted and tuned on each of them."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from jfm_drivers.sim.rigs import BUILDS, assorted_rig
from jfm_rt.errors import JfmError
from jfm_rt.session.spawn import SINGLE_THREADED
from jfm_rt.targets.target import Trajectory
from jfm_tools.bench.peers.linear_predictive import LinearPredictive
from jfm_tools.bench.peers.pi import PiLead
from jfm_tools.bench.row import Row
from jfm_tools.bench.subject import Subject
from jfm_tools.bench.targets import Unforeseen

FIRST_VARIATION, FINGERS = 7000, 20
TUNING_SEED, TUNING_S = 50, 8.0
TEST_SEEDS, TEST_S = range(100, 104), 10.0

Errors = dict[str, list[float]]  # per contestant, the RMS on each target [mrad]; infinite after a fault


def measure(*, quick: bool) -> list[Row]:
    variations = range(FIRST_VARIATION, FIRST_VARIATION + (2 if quick else FINGERS))
    os.environ.update(SINGLE_THREADED)  # for the workers, which take a core each
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return rows(dict(zip(variations, pool.map(partial(_contest, quick=quick), variations))))


def _contest(variation: int, *, quick: bool) -> Errors | str:
    """Or else what stopped it."""
    try:
        subject = subject_of(variation, quick=quick)
        targets = targets_of(subject)
        return own_errors(subject, targets) | peer_errors(subject, targets)
    except JfmError as error:
        return str(error)


def friction_of(variation: int) -> str:
    """It changes once every build has had both position loops."""
    return ("coulomb", "lugre")[variation // (2 * len(BUILDS)) % 2]


def subject_of(variation: int, *, quick: bool = False) -> Subject:
    return Subject(assorted_rig(variation, friction=friction_of(variation)), seed=variation, quick=quick)


def targets_of(subject: Subject) -> list[Trajectory]:
    return [subject.waves(seed + 1000 * subject.seed, TEST_S) for seed in TEST_SEEDS]


def peer_errors(subject: Subject, targets: list[Trajectory]) -> Errors:
    """These need no model of ours, and do not change with it or with our controller."""
    trial = subject.reachable(subject.box.chirps(TUNING_SEED + 1000 * subject.seed, TUNING_S))
    recording = subject.rig, subject.calibration, subject.recording.datasets
    pi = subject.tuned(PiLead.fitted(*recording), trial)
    linear = subject.tuned(LinearPredictive.fitted(*recording), trial)
    streamed = subject.tuned(pi, Unforeseen(trial))
    return {
        "PI": [subject.follow(target, pi).error() for target in targets],
        "PI, streamed": [subject.follow(Unforeseen(target), streamed).error() for target in targets],
        "linear": [subject.follow(target, linear).error() for target in targets],
    }


def own_errors(subject: Subject, targets: list[Trajectory]) -> Errors:
    fields = {"ours": subject.field, "no model": None, "one minute": subject.trained_on(60.0)}
    errors = {
        name: [subject.track(each, field).error() for each in targets] for name, field in fields.items()
    }
    return errors | {"streamed": [subject.track(Unforeseen(each), subject.field).error() for each in targets]}


def rows(results: dict[int, Errors | str]) -> list[Row]:
    """From each variation's errors, or what stopped it."""
    fingers = {number: errors for number, errors in results.items() if not isinstance(errors, str)}
    faults = [f"finger {number}: {why}" for number, why in results.items() if isinstance(why, str)]
    name = f"Fingers that could not be calibrated, recorded or trained, of {len(results)}"
    table = [Row(name, "", len(faults), "limit", 0, "none", not faults, "; ".join(faults))]
    pi, linear, everyone = PiLead.name, LinearPredictive.name, list(fingers.values())
    for measure, ours, peer, peer_name, median, worst in (
        ("Tracking RMS", "ours", "PI", pi, 0.33, 0.5),
        ("Tracking RMS", "ours", "linear", linear, 0.7, 1.0),
        ("Tracking RMS", "ours", "no model", "our controller with no model", 1.0, 1.0),
        ("Streamed targets", "streamed", "PI, streamed", pi, 0.5, None),
        ("After one minute of recording", "one minute", "ours", "after four", 1.3, None),
    ):
        table += _compare(measure, everyone, ours, peer, peer_name, median, worst)
    groups = {build: [n for n in fingers if n % len(BUILDS) == i] for i, build in enumerate(BUILDS)}
    groups["LuGre friction"] = [n for n in fingers if friction_of(n) == "lugre"]
    for peer, peer_name, median in (("PI", pi, 0.33), ("linear", linear, 0.7)):
        for group, numbers in groups.items():
            own = [fingers[number] for number in numbers]
            table += _compare(f"Tracking RMS, {group}", own, "ours", peer, peer_name, median, None)
    return table


def _compare(
    measure: str,
    fingers: list[Errors],
    ours: str,
    peer: str,
    peer_name: str,
    median: float,
    worst: float | None,
) -> list[Row]:
    """The median of the fingers' ratios, and the worst: in a row of its own if it has a target.

    A target on which only the peer met a fault is left out for both. Our own faults count as infinite.
    """
    means, left_out = [], 0
    for errors in fingers:
        pairs = [pair for pair in zip(errors[ours], errors[peer]) if pair[0] == np.inf or pair[1] < np.inf]
        left_out += len(errors[ours]) - len(pairs)
        means += [np.mean(pairs, axis=0).tolist()] if pairs else []
    if not means:
        return []
    ratios = [own / other if own < np.inf else np.inf for own, other in means]
    notes = [f"worst finger {max(ratios):.2f} ×"] if worst is None else []
    notes += [f"without {left_out} runs in which the peer met a fault"] if left_out else []
    (own, other), middle = np.median(means, axis=0).tolist(), float(np.median(ratios))
    name, note = f"{measure}, median of {len(means)}", "; ".join(notes)
    table = [Row(name, "mrad", own, peer_name, other, f"≤ {median:g} ×", middle <= median, note, middle)]
    if worst is not None:
        own, other = means[int(np.argmax(ratios))]
        name, most = f"{measure}, worst finger", max(ratios)
        table.append(Row(name, "mrad", own, peer_name, other, f"≤ {worst:g} ×", most <= worst, "", most))
    return table

"""The controller on the stock finger, newly trained: on the wire, at other rates, after mishaps, on steps."""

from collections.abc import Callable, Sequence

import numpy as np

from jfm_drivers.emulators.memory import VirtualBench
from jfm_drivers.sim.plant import Plant
from jfm_drivers.sim.rigs import varied_rig
from jfm_rt.control.planning import plan
from jfm_rt.control.replay import Replay
from jfm_rt.control.tracking import Tracking
from jfm_rt.field.model import Field
from jfm_rt.loop.policy import Policy
from jfm_rt.session.offline import run_offline
from jfm_rt.targets.target import Target, Trajectory
from jfm_tools.bench.peers.equation_8 import Equation8
from jfm_tools.bench.peers.pi import PiLead
from jfm_tools.bench.peers.tuning import Peer
from jfm_tools.bench.row import Row
from jfm_tools.bench.subject import Mishap, Subject, Truth
from jfm_tools.bench.targets import STEP_S, Box, Unforeseen

SEED = 77
TUNING_SEED, TEST_SEEDS = 50, range(100, 105)
RATES_HZ = (50, 250, 500)
MISHAP_S, RECOVERY_S, JUDGED_S = 5.0, 10.0, 5.0
STEPS = 6


def measure(*, quick: bool) -> list[Row]:
    subject = Subject(varied_rig(0), seed=SEED, quick=quick)
    seeds = TEST_SEEDS[: 1 if quick else None]
    waves = [subject.box.waves(seed, 10.0) for seed in seeds]
    pi = PiLead.fitted(subject.rig, subject.calibration, subject.recording.datasets)
    return [
        *_waves(subject, waves, pi),
        *_rates(subject, waves),
        *_mishaps(subject, seeds),
        *_steps(subject, seeds, pi),
        _open_loop(subject, waves),
    ]


def _mean(truths: Sequence[Truth]) -> float:
    return float(np.mean([truth.error() for truth in truths]))


def _waves(subject: Subject, waves: list[Trajectory], pi: Peer) -> list[Row]:
    rig, calibration, trial = subject.rig, subject.calibration, subject.box.chirps(TUNING_SEED, 8.0)
    paper = subject.tuned(Equation8.on(rig, calibration, subject.paper_field.fingers[0].query()), trial)
    ours = _mean([subject.track(target, subject.field) for target in waves])
    peer = _mean([subject.follow(target, paper) for target in waves])
    ours_wired = _wired(subject, Tracking(rig, calibration, subject.field, waves[0]))
    pi_wired = _wired(subject, subject.tuned(pi, trial).following(waves[0]))
    return [
        Row.ratio_of("Tracking RMS", "mrad", ours, Equation8.name, peer, at_most=1 / 3),
        Row.ratio_of(
            "Through the wire, by the glove", "mrad", ours_wired, PiLead.name, pi_wired, at_most=1 / 3
        ),
    ]


def _wired(subject: Subject, policy: Policy) -> float:
    """By the glove, as a user would see it, so this error includes its noise."""
    outcome = run_offline(VirtualBench(subject.rig, seed=SEED).station(), subject.calibration, policy)[0]
    return np.inf if outcome.alarm or outcome.aligned.value is None else 1000 * outcome.aligned.value


def _rates(subject: Subject, waves: list[Trajectory]) -> list[Row]:
    usual, *others = (
        _mean([subject.track(target, subject.field, rate_hz=rate) for target in waves])
        for rate in (None, *RATES_HZ)
    )
    return [
        Row.ratio_of(
            f"The same model at {rate} Hz", "mrad", error, "at its training rate", usual, at_most=1.5
        )
        for rate, error in zip(RATES_HZ, others)
    ]


def _lengthen(plant: Plant) -> None:
    for tendon in plant.tendons:
        tendon.lengthening = 0.0005


MISHAPS: dict[str, Callable[[Plant], None]] = {
    "joints 30 % stiffer": lambda plant: plant.stiffen(1.3),
    "tendons 0.5 mm longer": _lengthen,
    "0.3 N on the fingertip": lambda plant: plant.load_fingertips(0.3),
}


def _once(change: Callable[[Plant], None]) -> Mishap:
    pending = [change]
    return lambda time, plant: pending.pop()(plant) if pending and time >= MISHAP_S else None


def _mishaps(subject: Subject, seeds: range) -> list[Row]:
    box = Box(subject.box.centre / 1.3, subject.box.half / 1.3)  # what the stiffer finger can still reach
    targets = [box.waves(seed, MISHAP_S + RECOVERY_S + JUDGED_S) for seed in seeds]

    def error(change: Callable[[Plant], None]) -> float:
        truths = [subject.track(target, subject.field, mishap=_once(change)) for target in targets]
        return float(np.mean([truth.error(MISHAP_S + RECOVERY_S) for truth in truths]))

    usual = error(lambda plant: None)
    return [
        Row.ratio_of(f"10 s after {name}", "mrad", error(change), "without it", usual, at_most=2)
        for name, change in MISHAPS.items()
    ]


def _steps(subject: Subject, seeds: range, pi: Peer) -> list[Row]:
    steps, rows = [subject.box.steps(seed, STEPS) for seed in (TUNING_SEED, *seeds)], []
    cases: dict[str, Sequence[Target]] = {
        "Steps from a file": steps,
        "Steps, streamed": list(map(Unforeseen, steps)),
    }
    for name, (trial, *tests) in cases.items():
        tuned = subject.tuned(pi, trial)
        ours = [subject.track(target, subject.field) for target in tests]
        peer = [subject.follow(target, tuned) for target in tests]
        own, other = (np.concatenate([_overshoots(truth) for truth in truths]) for truths in (ours, peer))
        note, worst = f"median {np.median(own):.1f} against {np.median(other):.1f}", float(own.max())
        rows += [
            Row.ratio_of(f"{name}, RMS", "mrad", _mean(ours), PiLead.name, _mean(peer), at_most=1),
            Row(f"{name}, worst overshoot", "%", worst, PiLead.name, other.max(), "< 5 %", worst < 5, note),
        ]
    return rows


def _overshoots(truth: Truth) -> list[float]:
    """Per step: how far the pose goes past its target along the step, as a percentage of the step."""
    overshoots = []
    for start in STEP_S * np.arange(2, 2 + STEPS):
        rows = np.flatnonzero((truth.times > start + 0.01) & (truth.times < start + 0.75 * STEP_S))
        step = truth.target[rows[0]] - truth.target[rows[0] - 5]
        overshoots.append(
            max(0.0, 100 * float(((truth.angles - truth.target)[rows] @ step).max() / (step @ step)))
        )
    return overshoots


def _open_loop(subject: Subject, waves: list[Trajectory]) -> Row:
    rig, calibration = subject.rig, subject.calibration

    def error(field: Field) -> float:
        plans = [plan(rig, calibration, field, target, duration=target.duration) for target in waves]
        return _mean([subject.play(Replay(rig, each.recording(rig, calibration, field))) for each in plans])

    ours, peer = error(subject.field), error(subject.paper_field)
    return Row.ratio_of(
        "`jfm plan` replayed open loop", "mrad", ours, "planned on the paper's field", peer, at_most=1
    )

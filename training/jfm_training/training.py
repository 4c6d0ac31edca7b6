"""From trials to a model file, by any recipe."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.errors import BadInput, require_extra
from jfm_rt.field.calibrated import calibrated
from jfm_rt.field.info import FingerInfo, ModelInfo
from jfm_rt.field.model import Field, load_field
from jfm_rt.field.parameters import Parameters
from jfm_rt.files import replacing
from jfm_rt.rig import Finger
from jfm_rt.rig.origin import Conversion, Misfit, Origin
from jfm_rt.rig.pose import pose_from_joints
from jfm_training.assessment import Remark, assess
from jfm_training.baselines import ConstantJacobian
from jfm_training.data import Span, Trial, split, take, usual_step
from jfm_training.loading import ChannelLayout, DataSet, conversion_to
from jfm_training.mechanics.fit import fit as fit_mechanics
from jfm_training.mechanics.forecasts import PIECE_S
from jfm_training.paper.method import Method
from jfm_training.recipe import FittedField, TrainingJob
from jfm_training.tasks import standard_tasks

Progress = Callable[[int, int, float], None]  # steps done, steps in all, validation loss
Recipe = Literal["default", "paper", "pointwise"]
PAPER_SEED = 42
PAPER_SHARES, DEFAULT_SHARES = (0.1, 0.1), (0.12,)  # held out: validation, then test
FEWEST_ROWS = 50


@dataclass(frozen=True)
class Settings:
    method: Method | None = None  # one of the paper's; None is the default recipe
    steps: int | None = None
    seed: int = PAPER_SEED

    @property
    def recipe(self) -> Recipe:
        return "default" if self.method is None else "paper" if self.method.flow else "pointwise"


def fingerprint(data: DataSet, *rest: object) -> str:
    """The same only for the same rows, channels, settings and version."""
    goals = [None if trial.goal is None else float(trial.goal.sum()) for trial in data.trials]
    facts = [version("jfm-rt"), data.channels, [trial.digest() for trial in data.trials], goals, rest]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def checkpoint_folder(out: Path) -> Path:
    return out.with_name(f".{out.name}.checkpoints")


def train(
    data: DataSet,
    out: Path,
    settings: Settings | None = None,
    *,
    parent: Path | None = None,
    progress: Progress = lambda *_: None,
) -> Field:
    """Train, export and write `out`. Called again after a kill, it goes on from its last checkpoint."""
    folder = checkpoint_folder(out)
    folder.mkdir(exist_ok=True)
    try:
        content = build_model(
            data, settings or Settings(), parent=parent, checkpoints=folder, progress=progress
        )
        field = Field(content)
        with replacing(out) as scratch:
            scratch.write_bytes(content)
        shutil.rmtree(folder)
    finally:
        with suppress(OSError):  # it stays only if it holds a checkpoint
            folder.rmdir()
    return field


def build_model(
    data: DataSet,
    settings: Settings,
    *,
    parent: Path | None = None,
    checkpoints: Path | None = None,
    progress: Progress = lambda *_: None,
) -> bytes:
    """The content of a model file with one field for each finger."""
    from jfm_training.export import export, parents, with_info

    old = load_field(parent) if parent else None
    servo_scale, refreshed, starts = [], False, _starts(data, settings, old, source=parent)
    if old:
        data, conversion = _as_parent(data, old, settings, source=parent)
        servo_scale = conversion.scale[np.argsort(conversion.order)].tolist()
        refreshed = not conversion.doubt and not old.info.is_poor
        to_rig = conversion(np.eye(len(conversion.order)))
        for i, (known, (start, to_pose)) in enumerate(zip(old.fingers, starts)):
            rows = to_rig[known.info.servos]
            worn = refreshed and known.mechanics  # a finger that differs starts from its calibration
            starts[i] = worn or start.rewound(rows[:, rows.any(axis=0)]), to_pose
        refreshed &= old.knows_commands == bool(starts)
    channels = data.channels
    spans = split(data.trials, PAPER_SHARES if settings.method else DEFAULT_SHARES)
    training, validation = take(data.trials, spans[0]), take(data.trials, spans[1])
    check_enough(data, training, validation)
    ancestors = parents(parent.read_bytes(), old.info) if parent and old else [None] * len(channels.fingers)
    if starts and not refreshed:  # they start from the calibration
        ancestors = [None] * len(starts)
    key = fingerprint(data, settings, old and old.sha256)

    fitted, fingers = [], []
    for i, (finger, ancestor) in enumerate(zip(channels.fingers, ancestors)):
        own, held_out = ([t.channels(finger.tendons, finger.pose) for t in p] for p in (training, validation))
        _check_motion(own, finger)
        report = partial(_overall, progress, i, len(channels.fingers))
        checkpoint = checkpoints and checkpoints / f"{key}-{i}.pt"
        job = TrainingJob(own, held_out, settings.seed, settings.steps, "cpu", checkpoint, ancestor, report)
        fitted.append(
            fit_mechanics(job, *starts[i])
            if starts
            else _fit(job, settings.method, _token_width(channels, finger))
        )
        fingers.append(_describe(finger, fitted[-1], job))

    inherited = old.info.provenance if old else {}
    tasks = standard_tasks(usual_step(training))
    constants = {task.name: ConstantJacobian.fit(training, validation, task) for task in tasks}
    provenance = {
        "jfm_rt": version("jfm-rt"),
        "torch": None if starts else version("torch"),
        "recordings": data.sources,
        "seed": settings.seed,
        "steps": settings.steps,
        "conversions": data.changes,
        "parent_sha256": old and old.sha256,
        "train_rows": _rows(data.trials, spans[0], inherited.get("train_rows", {})),
        "validation_rows": _rows(data.trials, spans[1], inherited.get("validation_rows", {})),
        "constant_jacobian": {name: model.jacobian.tolist() for name, model in constants.items() if model},
        "fingers": [finger.report for finger in fitted],
    }
    info = ModelInfo(
        recipe=settings.recipe,
        pose_names=channels.pose_names,
        servo_names=channels.servo_names,
        pose_unit=channels.pose_unit,
        servo_unit=channels.servo_unit,
        fingers=fingers,
        provenance=provenance,
        date=data.date,
        origin=channels.origin and _portable(channels.origin),
        servo_scale=servo_scale,
    )
    content = export(info, fitted)
    field = Field(content)
    remarks: list[Remark] = [("fair", doubt) for doubt in data.doubts]
    if channels.origin and not settings.method and not field.knows_commands:
        text = "It has not learnt what commands do, which the predictive controller needs. Use `jfm record`."
        remarks.append(("fair", text))
    refreshed &= not any(finger.report.get("afresh") for finger in fitted)
    assessment = assess(field, training, validation, refreshed=refreshed, remarks=remarks)
    info = info.model_copy(update={"assessment": assessment})
    return with_info(content, info)


def _portable(origin: Origin) -> Origin:
    """Without the paths that the rig file had on this computer."""
    mock = origin.rig.mock.model_copy(update={"mjcf": None})
    return origin.model_copy(update={"rig": origin.rig.model_copy(update={"model": None, "mock": mock})})


def check_enough(data: DataSet, training: list[Trial], validation: list[Trial]) -> None:
    if sum(map(len, training)) < FEWEST_ROWS or not validation:
        raise BadInput(
            f"{data.rows} rows in {len(data.trials)} trials are too few to train and validate on. "
            "Record a minute or more, in trials of a few seconds at least."
        )


def method_of(field: Field) -> Method | None:
    """The paper's method that made a model; None for the default recipe."""
    finger = field.info.fingers[0]
    keys = ("backbone", "flow", "consistency")
    return Method(*(finger.params[key] for key in keys)) if finger.kind == "paper" else None


def _starts(
    data: DataSet, settings: Settings, old: Field | None, *, source: object
) -> list[tuple[Parameters, Array]]:
    """Each finger's mechanics as calibrated, and its pose per joint angle; none if they cannot be learnt."""
    channels, origin = data.channels, data.channels.origin
    long_enough = [trial for trial in data.trials if trial.t[-1] - trial.t[0] > 1.5 * PIECE_S]
    if settings.method or not (origin and origin.calibration and origin.calibration.fingers):
        cause = "no recording holds a calibration"
    elif (origin.rig.tendon_names, origin.rig.pose_names) != (channels.servo_names, channels.pose_names):
        cause = "the channels are not those of the rig"
    elif any(trial.goal is None for trial in data.trials):
        cause = "a recording holds no commands"
    elif sum(map(len, long_enough)) < data.rows / 2:
        cause = f"most trials last under {1.5 * PIECE_S:.1f} s"
    else:
        rig, to_pose = origin.rig, pose_from_joints(origin.rig)
        return [
            (
                calibrated(rig, origin.calibration, finger),
                to_pose[np.ix_(finger.pose, finger.joints)],
            )
            for finger in rig.fingers
        ]
    if old and old.knows_commands and not settings.method:
        raise BadInput(
            f"{source} has learnt what commands do, but {cause}. "
            "Use only recordings from `jfm record` or `jfm run`, or train without --from."
        )
    return []


def _fit(job: TrainingJob, method: Method | None, token_width: int) -> FittedField:
    """By a recipe that needs torch."""
    require_extra("train", "torch")
    from jfm_training.memory.fit import fit as fit_memory
    from jfm_training.paper.fit import fit

    with _torch_device() as device:
        job = replace(job, device=device)
        return fit(job, method, token_width=token_width) if method else fit_memory(job)


@contextmanager
def _torch_device() -> Iterator[str]:
    """One CPU thread: these networks gain nothing from more, and results then do not depend on the cores."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield "cuda" if torch.cuda.is_available() else "cpu"
    finally:
        torch.set_num_threads(threads)


def _token_width(channels: ChannelLayout, finger: Finger) -> int:
    """Three channels make a token where they are a point's position or a phalanx's Euler angles."""
    d, last = len(finger.pose), channels.pose_names[finger.pose[-1]].lower()
    triples = (
        channels.pose_unit == "m"
        or last.endswith("yaw")
        or (not finger.joints and d == 3 * len(finger.tendons))
    )
    return 3 if d % 3 == 0 and triples else 1


def _as_parent(
    data: DataSet, parent: Field, settings: Settings, *, source: object
) -> tuple[DataSet, Conversion]:
    """`data` in the servo channels that the parent's weights are for, and the way back."""
    info, method, channels = parent.info, method_of(parent), data.channels
    if (method and method.backbone) != (settings.method and settings.method.backbone):
        raise BadInput(
            f"{source} has another kind of network. With --from, leave out --recipe and --backbone."
        )
    try:
        conversion = conversion_to(info, channels)
        fingers = [
            replace(finger, tendons=sorted(conversion.order[i] for i in finger.tendons))
            for finger in channels.fingers
        ]
        if [(f.servos, f.pose) for f in info.fingers] != [(f.tendons, f.pose) for f in fingers]:
            raise Misfit("its channels are grouped into other fingers")
    except Misfit as misfit:
        raise BadInput(f"{source} does not fit the recordings: {misfit}. Train without --from.") from misfit
    said = [*conversion.changes]
    if conversion.doubt:
        said.append(f"It is refreshed for a finger that differs: {conversion.doubt}.")
    converted = replace(
        data,
        channels=replace(channels, servo_names=info.servo_names, fingers=fingers),
        trials=[trial.with_servos(conversion.back) for trial in data.trials],
        changes=[*data.changes, *([f"The parent model: {' '.join(said)}"] if said else [])],
    )
    return converted, conversion


def _check_motion(trials: list[Trial], finger: Finger) -> None:
    for what, values in (("servos", [t.q for t in trials]), ("pose", [t.x for t in trials])):
        if not any(np.ptp(rows, axis=0).any() for rows in values):
            raise BadInput(
                f"The {what} of {finger.name!r} never moved in the training rows: nothing can be learnt. "
                "Record some motion with `jfm record`."
            )


def _overall(progress: Progress, finger: int, fingers: int, step: int, steps: int, loss: float) -> None:
    progress(finger * steps + step, fingers * steps, loss)


def _describe(finger: Finger, fitted: FittedField, job: TrainingJob) -> FingerInfo:
    x, q = [trial.x for trial in job.train], [trial.q for trial in job.train]
    if job.parent:
        x.append(np.array(job.parent.info.pose_range))
        q.append(np.array(job.parent.info.servo_range))
    pose, servos = ((rows.min(0).tolist(), rows.max(0).tolist()) for rows in map(np.concatenate, (x, q)))
    return FingerInfo(
        name=finger.name,
        kind=fitted.kind,
        pose=finger.pose,
        servos=finger.tendons,
        pose_range=pose,
        servo_range=servos,
        step_s=usual_step(job.train),
        params=fitted.params,
    )


def _rows(trials: list[Trial], spans: list[Span], inherited: dict[str, Any]) -> dict[str, Any]:
    """Which rows a model has met, so that `jfm eval` can leave them out."""
    rows = dict(inherited)
    for trial, start, stop in spans:
        key = trials[trial].key
        rows[key] = [*rows.get(key, []), [start, stop]]
    return rows

"""Models' errors beside the baselines', on rows that none of them was trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.errors import BadInput
from jfm_rt.field.info import ModelInfo
from jfm_rt.field.mechanics_field import MechanicsField
from jfm_rt.field.model import Field
from jfm_rt.recording.format import Recording
from jfm_rt.rig.origin import Conversion, Misfit
from jfm_training.baselines import ConstantJacobian, no_motion
from jfm_training.data import Trial, usual_step
from jfm_training.loading import ChannelLayout, channels_of, conversion_to, load_data
from jfm_training.tasks import FORECAST_S, MAX_WINDOWS, Predictor, Task, errors, rmse, standard_tasks, windows

FORMAT_VERSION = 1
OUTDONE = 1.5  # times the error of a constant Jacobian that was fitted to the test rows themselves


def shown_unit(unit: str) -> tuple[str, float]:
    """The unit in which errors read best, and the factor to it."""
    return (f"m{unit}", 1000.0) if unit in ("rad", "m") else ("pose units", 1.0)


def score(error: Array) -> dict[str, Any]:
    """From errors (windows, ahead, d): the RMSE over all channels and of each; None where one diverged."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = [rmse(error), *(rmse(channel) for channel in np.moveaxis(error, 2, 0))]
    finite = [value if np.isfinite(value) else None for value in values]
    return {"rmse": finite[0], "per_channel": finite[1:]}


def compare(
    predictors: dict[str, Predictor], trials: list[Trial], task: Task, *, limit: int = MAX_WINDOWS
) -> dict[str, Any] | None:
    """Each predictor's `score` on the same windows; None if no trial is long enough for `task`."""
    found = {
        name: errors(predict, windows(trials, task, limit=limit)) for name, predict in predictors.items()
    }
    count = len(next(iter(found.values())))
    return {"windows": count} | {name: score(error) for name, error in found.items()} if count else None


def unseen(trials: list[Trial], seen: dict[str, list[list[int]]]) -> list[Trial]:
    """`trials` without the rows in `seen`, which lists [start, stop] by `Trial.key`."""
    left = []
    for trial in trials:
        free = np.ones(len(trial), bool)
        # A version 1 model knows a trial by its digest in the model's own order of channels.
        for start, stop in seen.get(trial.key, []) + seen.get(trial.digest(), []):
            free[start:stop] = False
        edges = np.flatnonzero(np.diff(free, prepend=False, append=False)).reshape(-1, 2)
        left += [trial.rows(slice(start, stop)) for start, stop in edges if stop - start > 1]
    return left


def evaluate(field: Field, recordings: Sequence[Path | Recording], *, limit: int = 4000) -> dict[str, Any]:
    """What `jfm eval` reports of one model: every standard task, on at most `limit` windows each."""
    return evaluate_all({"The model": field}, recordings, limit=limit)["The model"]


def evaluate_all(
    fields: dict[str, Field], recordings: Sequence[Path | Recording], *, limit: int = 4000
) -> dict[str, dict[str, Any]]:
    """The same for several models by name: on the same windows, beside the same baselines."""
    first = next(iter(fields.values())).info
    data = load_data(recordings, like=channels_of(first), align=False)
    conversions = {name: _conversion(name, field.info, data.channels) for name, field in fields.items()}
    infos = [field.info for field in fields.values()]
    fresh = unseen(data.trials, _met(infos, "train_rows", "validation_rows"))
    trials = fresh or unseen(data.trials, _met(infos, "train_rows"))
    if not trials:
        who = "The model was" if len(fields) == 1 else "Between them, the models were"
        raise BadInput(f"{who} trained on all of these rows. Evaluate on another recording.")
    predictors = {name: _in_channels(field, conversions[name]) for name, field in fields.items()}
    results: dict[str, dict[str, Any]] = {name: {} for name in fields}
    longest = None
    for task in standard_tasks(usual_step(trials)):
        if not (shared := compare({"no_motion": no_motion}, trials, task, limit=limit)):
            continue
        shown, longest = list(windows(trials, task, limit=limit)), task
        constants = [
            ConstantJacobian(np.array(stored)[:, conversions[name].order] / conversions[name].scale)
            for name, field in fields.items()
            if (stored := field.info.provenance.get("constant_jacobian", {}).get(task.name))
        ]
        if constants:
            shared["constant_jacobian"] = score(min((errors(each, shown) for each in constants), key=rmse))
        for name, predict in predictors.items():
            results[name][task.name] = shared | {"model": score(errors(predict, shown))}

    rows, reports = sum(map(len, trials)), {}
    refitted = longest and ConstantJacobian.fit(trials, trials, longest)
    bar = rmse(errors(refitted, shown)) if refitted else np.inf
    for name, field in fields.items():
        conversion = conversions[name]
        remarks = [*conversion.changes]
        if conversion.doubt:
            remarks.append(f"The recorded finger is not the one that it knew: {conversion.doubt}.")
        elif longest and (results[name][longest.name]["model"]["rmse"] or 0.0) > OUTDONE * bar:
            remarks.append(
                "A constant Jacobian fitted to these rows does far better. The finger, a spool or a zero has "
                "changed since training, or the model is poor."
            )
        reports[name] = {
            "format_version": FORMAT_VERSION,
            "recipe": field.info.recipe,
            "pose_names": first.pose_names,
            "unit": first.pose_unit,
            "rows": rows,
            "rows_left_out": data.rows - rows,
            "validation_rows_only": not fresh,
            "tasks": results[name],
            "forecast": _forecast(field, conversion, trials),
            "remarks": remarks,
            "recording_remarks": [*data.changes, *data.doubts],
        }
    return reports


def _forecast(field: Field, conversion: Conversion, trials: list[Trial]) -> dict[str, Any] | None:
    """The errors over a controller's horizon from the commands alone, for a model that it can plan with."""
    if not field.knows_commands or any(trial.goal is None for trial in trials):
        return None

    def predict(t: Array, q: Array, x: Array, *, goal: Array | None) -> Array:
        assert goal is not None
        poses, felt = no_motion(t, q, x), conversion.back(q[:, : x.shape[1]])
        for finger in field.fingers:
            assert isinstance(finger, MechanicsField)
            servos, pose = finger.info.servos, finger.info.pose
            poses[..., pose] = finger.forecast(
                t, felt[..., servos], x[..., pose], conversion.back(goal)[..., servos]
            )
        return poses

    step = usual_step(trials)
    task = Task("", 1, ahead=max(2, round(FORECAST_S / step)))
    scores = compare({"model": predict, "no_motion": no_motion}, trials, task)
    return scores and scores | {"horizon_s": task.ahead * step}


def _conversion(name: str, info: ModelInfo, channels: ChannelLayout) -> Conversion:
    try:
        return conversion_to(info, channels)
    except Misfit as misfit:
        raise BadInput(f"{name} is for another rig: {misfit}. Evaluate it on its own recordings.") from misfit


def _in_channels(field: Field, conversion: Conversion) -> Predictor:
    def predict(t: Array, q: Array, x: Array, *, goal: Array | None) -> Array:
        return field.predict(t, conversion.back(q), x, goal=None if goal is None else conversion.back(goal))

    return predict


def _met(infos: list[ModelInfo], *parts: str) -> dict[str, list[list[int]]]:
    met: dict[str, list[list[int]]] = {}
    for info in infos:
        for part in parts:
            for key, spans in info.provenance.get(part, {}).items():
                met[key] = met.get(key, []) + spans
    return met

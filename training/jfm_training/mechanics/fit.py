"""Fits one finger's mechanics, then its servos', and measures how well the two forecast."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.mechanics import Mechanics
from jfm_rt.field.mechanics_field import step_graph
from jfm_rt.field.parameters import Parameters
from jfm_training.mechanics.forecasts import Pieces
from jfm_training.mechanics.least_squares import improved
from jfm_training.mechanics.priors import Prior, finger_priors, moved, servo_priors, unknowns
from jfm_training.recipe import FittedField, TrainingJob

SCHEDULE = [24] * 12 + [64] * 10 + [256] * 4  # pieces in each iteration: few find the way, many the end
KNOWN = 0.3  # of each prior's spread, where a parent model is the start
JUDGED_PIECES = 400
# A glove's noise makes a controller's goals rough, and they teach no more for that.
ROUGHEST = 50.0  # [rad/s²]


def fit(job: TrainingJob, start: Parameters, to_pose: Array) -> FittedField:
    """`to_pose` (d, n) gives the pose from the joints' angles."""
    train, validation = (Pieces(trials, np.linalg.pinv(to_pose)) for trials in (job.train, job.validation))
    random, schedule, parameters = np.random.default_rng(job.seed), SCHEDULE[: job.steps], start
    stages = (finger_priors(start), train.pose_misses), (servo_priors(start), train.servo_misses)
    known = KNOWN if job.parent else 1.0
    for stage, (wide, misses) in enumerate(stages):
        priors = [prior._replace(spread=known * prior.spread) for prior in wide]
        w = np.zeros(unknowns(priors))
        for done, count in enumerate(schedule, 1):
            train.remember(moved(parameters, priors, w))
            residuals = partial(_residuals, misses, parameters, priors, random.choice(train.starts, count))
            w, loss = improved(w, residuals, random)
            job.progress(stage * len(schedule) + done, len(stages) * len(schedule), loss)
        parameters = moved(parameters, priors, w)
    parameters = _weighted(parameters, validation if len(validation.starts) else train, train.roughness)
    return FittedField(
        "mechanics",
        {"step": step_graph(parameters)},
        parameters.written() | {"to_pose": to_pose.tolist()},
        {"steps": len(stages) * len(schedule), "validation_rms": parameters.error[:, 0].tolist()},
    )


def _residuals(
    misses: Callable[[Parameters, Array], Array],
    start: Parameters,
    priors: list[Prior],
    pieces: Array,
    w: Array,
) -> Array:
    return misses(moved(start, priors, w.astype(np.float32)), pieces).reshape(len(w), -1)


def _weighted(parameters: Parameters, pieces: Pieces, roughness: float) -> Parameters:
    """With the controller's weights: the forecasts' miss, and that miss per acceleration of the goals."""
    pieces.remember(parameters)
    mechanics, starts = Mechanics(parameters), pieces.starts[:: 1 + len(pieces.starts) // JUDGED_PIECES]
    misses = (
        pieces.pose_misses(parameters, starts),
        mechanics.jacobian @ pieces.servo_misses(parameters, starts),
    )
    error = np.sqrt(sum(np.mean(each**2, axis=(0, 2)) for each in misses))[:, None].clip(1e-3)
    per_acceleration = 0.5 * np.linalg.norm(error) / min(roughness, ROUGHEST)
    return replace(parameters, error=error, roughness=np.full_like(parameters.roughness, per_acceleration))

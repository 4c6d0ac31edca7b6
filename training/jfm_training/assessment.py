"""Judges a model that has just been trained: by its error, and by what it was shown.

The error alone would mislead. Rows held out of a narrow recording are as narrow, so the poorest data give
the smallest errors.
"""

from collections.abc import Iterator

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.info import Assessment, Verdict
from jfm_rt.field.model import Field
from jfm_training.baselines import ConstantJacobian, no_motion
from jfm_training.data import Trial, usual_step
from jfm_training.tasks import ROLLOUT_S, Task, rmse

Remark = tuple[Verdict, str]  # the best verdict that it allows, and why

ROLLOUTS = 48
# One round of `jfm record`'s protocols takes 42 s. A minute controls nearly as well as four.
POOR_S, FAIR_S = 30, 55
MOVE_S, WEAKEST_SHARE = 0.2, 0.05  # over which servo motion is compared, and the least that counts
UNEXPLAINED = 0.5  # share of the motion


def assess(
    field: Field, training: list[Trial], validation: list[Trial], *, refreshed: bool, remarks: list[Remark]
) -> Assessment:
    """A `refreshed` model has a sound parent of the same finger behind it, so any amount of data will do."""
    step = usual_step(training)
    # Each rollout has up to as many rows of history as it predicts.
    longest = max(map(len, validation))
    ahead = max(1, min(round(ROLLOUT_S / step), 2 * longest // 3))
    length = min(2 * ahead, longest)
    places = [(trial, start) for trial in validation for start in range(len(trial) - length + 1)]
    chosen = np.unique(np.linspace(0, len(places) - 1, ROLLOUTS).astype(int))
    pieces = [trial.rows(slice(start, start + length)) for trial, start in (places[i] for i in chosen)]
    t, q, x = (np.stack([getattr(piece, name) for piece in pieces]) for name in "tqx")
    known, truth = x[:, :-ahead], x[:, -ahead:]
    goals = [piece.goal for piece in pieces if piece.goal is not None]
    goal = np.stack(goals) if len(goals) == len(pieces) else None
    constant = ConstantJacobian.fit(training, validation, Task("", ahead)) or no_motion
    model, linear, still = (
        predict(t, q, known, goal=goal) - truth for predict in (field.predict, constant, no_motion)
    )

    found = [*remarks, *([] if refreshed else _amount(training + validation))]
    for finger in field.info.fingers:
        whose = f" of {finger.name!r}" * (len(field.info.fingers) > 1)
        if not refreshed:
            moves = [trial.q[:, finger.servos] for trial in training]
            found += _directions(moves, step, min(len(finger.servos), len(finger.pose)), whose)
        found += _accuracy(whose, *(rmse(error[..., finger.pose]) for error in (model, linear, still)))
    found.sort(key=lambda remark: remark[0] != "poor")
    return Assessment(
        verdict=found[0][0] if found else "good",
        remarks=[text for _, text in found],
        horizon_s=ahead * step,
        rmse=rmse(model),
        constant_jacobian_rmse=rmse(linear),
        no_motion_rmse=rmse(still),
    )


def _amount(trials: list[Trial]) -> Iterator[Remark]:
    def seconds(trials: list[Trial]) -> int:
        return round(sum(trial.t[-1] - trial.t[0] for trial in trials))

    exploring = seconds([trial for trial in trials if not trial.steered])
    if exploring < POOR_S <= seconds(trials):
        yield (
            "poor",
            f"{seconds(trials) - exploring} of its {seconds(trials)} s of data followed a target, which "
            "shows little of what else the finger does. Add 4 minutes from `jfm record`.",
        )
    elif exploring < POOR_S:
        yield (
            "poor",
            f"{exploring} s of trials are too few to show all that the finger does. Record 4 minutes.",
        )
    elif exploring < FAIR_S:
        yield "fair", f"{exploring} s of trials are few. Record 4 minutes for the best control."


def _directions(positions: list[Array], step: float, needed: int, whose: str) -> Iterator[Remark]:
    rows = max(1, min(round(MOVE_S / step), max(map(len, positions)) - 1))
    sizes = np.linalg.svd(np.concatenate([q[rows:] - q[:-rows] for q in positions]), compute_uv=False)
    if (directions := int((sizes > WEAKEST_SHARE * sizes[0]).sum())) < needed:
        yield (
            "poor",
            f"The servos{whose} moved in {directions} of {needed} independent directions, and the model "
            "knows no others. `jfm record` moves each by itself.",
        )


def _accuracy(whose: str, model: float, linear: float, still: float) -> Iterator[Remark]:
    if model > UNEXPLAINED * still:
        yield (
            "poor",
            f"It predicts under half of the motion{whose}. Look for a loose glove or a wrong channel with "
            "`jfm inspect`, and leave out --steps.",
        )
    elif model > linear:
        yield (
            "fair",
            f"It predicts the motion{whose} worse than a constant Jacobian. Record more, with no --steps.",
        )

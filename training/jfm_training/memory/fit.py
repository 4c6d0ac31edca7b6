"""Trains the default field for one finger, or refreshes one."""

from typing import Any

import numpy as np
import torch

from jfm_rt.errors import BadInput
from jfm_rt.field.memory import Memory
from jfm_rt.field.remembering import FieldParams
from jfm_rt.field.response import CELL_SHARE, CELLS
from jfm_rt.field.stepping import Stepper
from jfm_training.checkpoint import load_checkpoint, save_checkpoint
from jfm_training.data import usual_step
from jfm_training.memory import layout
from jfm_training.memory.descent import Lesson, descend
from jfm_training.memory.jacobian_network import JacobianNetwork
from jfm_training.memory.response_lesson import ResponseLesson
from jfm_training.memory.step_lesson import StepLesson
from jfm_training.memory.table import Table
from jfm_training.recipe import Fitted, Job

STEPS, LEARNING_RATE = 4500, 4e-3  # for each network
REFRESH_STEPS, REFRESH_RATE = 400, 7e-4
LEAST_VALIDATION_ROWS = 20
MOST_BENDING_SERVOS = 12  # the linear models grow with the square of this


def fit(job: Job) -> Fitted:
    """These networks are too small to gain from a GPU, so `job.device` is not used."""
    torch.manual_seed(job.seed)
    parent = job.parent
    if parent and parent.info.kind != "memory":
        raise BadInput("The default recipe can only refresh a model that it made. Leave out --from.")
    inherited = FieldParams.model_validate(parent.info.params) if parent else None
    train, validation = _tables(job, inherited)
    step = usual_step(job.train)
    params = inherited or FieldParams(
        memory=layout.memory_spec(train, step, job.moment_arms),
        spans_s=layout.spans(step),
        servo_centre=train.q.mean(axis=0)[:MOST_BENDING_SERVOS].tolist(),
    )
    memory = Memory(params.memory, train.q.shape[1], train.x.shape[1])
    stepper = Stepper(
        memory, params.spans_s, np.array([train.x.min(axis=0), train.x.max(axis=0)]), params.servo_centre
    )

    field = StepLesson(stepper, train, validation, seed=job.seed)
    response = ResponseLesson(memory, train, validation, seed=job.seed) if train.with_goal else None
    lessons: dict[str, Lesson[Any]] = {"step": field} | ({"response": response} if response else {})
    steps = max(1, job.steps // len(lessons)) if job.steps else REFRESH_STEPS if parent else STEPS
    saved = load_checkpoint(job.checkpoint) or {}
    for done, (name, lesson) in enumerate(lessons.items()):
        if parent:
            lesson.network.load_state_dict(
                {key: torch.tensor(value) for key, value in parent.weights[name].items()}
            )
            if lesson is field:
                field.start_linear(fresh=False)
        else:
            lesson.start_linear()
        rate = REFRESH_RATE if parent else LEARNING_RATE
        for state in descend(lesson, steps, rate=rate, seed=job.seed, resume=saved.get(name)):
            saved[name] = state
            save_checkpoint(job.checkpoint, saved)
            job.progress(done * steps + state["step"], len(lessons) * steps, state["score"])

    networks = {name: lesson.network for name, lesson in lessons.items()}
    params = params.model_copy(update={"response": response.spec() if response else None})
    report = {"steps": len(lessons) * steps, "validation_rms": field.errors(field.network).tolist()}
    return Fitted(
        "memory",
        networks | {"jacobian": JacobianNetwork(*field.jacobians(), used=~memory.of_goal)},
        params.model_dump(),
        report,
    )


def _tables(job: Job, inherited: FieldParams | None) -> tuple[Table, Table]:
    """Goals are used where every trial has them, and some are long enough to show what goals do."""
    groups = (
        job.train,
        job.validation if sum(map(len, job.validation)) >= LEAST_VALIDATION_ROWS else job.train,
    )
    horizon = CELLS * CELL_SHARE * (layout.LONGEST_TRAIL_S + 2 * usual_step(job.train))
    with_goal = all(trial.goal is not None for group in groups for trial in group) and all(
        any(trial.t[-1] - trial.t[0] > horizon for trial in group) for group in groups
    )
    if inherited and inherited.response and not with_goal:
        raise BadInput(
            "The model has learnt what goals do, but these recordings hold no commands or too few rows. "
            "Record 20 seconds or more with `jfm record`, or train without --from."
        )
    with_goal &= inherited is None or inherited.response is not None
    return Table(groups[0], with_goal=with_goal), Table(groups[1], with_goal=with_goal)

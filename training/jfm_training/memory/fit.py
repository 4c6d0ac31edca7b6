"""Trains a memory field for one finger, or refreshes one."""

from itertools import product

import numpy as np
import torch

from jfm_rt.errors import BadInput
from jfm_rt.field.stepping import MemoryFieldParams, Stepper
from jfm_training.memory.layout import layout
from jfm_training.memory.perceptrons import Schedule
from jfm_training.memory.sequences import VALIDATION, Sequences
from jfm_training.memory.stacking import Stacking
from jfm_training.memory.static_map import CENTRES
from jfm_training.memory.step_network import DENSE, HISTORIES, SHORT, StepNetwork
from jfm_training.recipe import FittedField, TrainingJob

STEPS, LEARNING_RATE = (
    6000,
    1e-2,
)  # of the servo map and the correction together; all else is fitted in closed form
REFRESH_STEPS, REFRESH_RATE = 1000, 3e-3
STEPS_PER_ROW = 2  # at most
CORRECTION_SHARE = 0.4  # of the steps
GLITCH = 6.0  # a pose this many median jumps ahead of its quickest lag may be a bad sample


def fit(job: TrainingJob) -> FittedField:
    """It takes seconds on one core, so neither `job.device` nor `job.checkpoint` is used."""
    torch.manual_seed(job.seed)
    with_goal = all(trial.goal is not None for trial in [*job.train, *job.validation])
    inherited = _inherited(job, with_goal=with_goal)
    params = inherited or layout(job.train, with_goal=with_goal)
    x = np.concatenate([trial.x for trial in job.train])
    stepper = Stepper(params, job.train[0].q.shape[1], np.array([x.min(axis=0), x.max(axis=0)]))
    data = Sequences(job.train, job.validation, stepper)
    memories = data.memories()
    if job.parent and inherited:
        weights = {key: torch.tensor(value) for key, value in job.parent.weights["step"].items()}
        network = StepNetwork(stepper, weights["static.centres"].shape[1])
        network.load_state_dict(weights)
    else:
        network, known = StepNetwork(stepper, min(CENTRES, len(x))), memories[data.fold != VALIDATION]
        network.usual_levels[:] = torch.tensor(known[:, : stepper.memory.pose.stop].mean(axis=0, dtype=float))
        network.usual_jump[:] = torch.tensor(GLITCH * np.median(np.abs(known[:, network.jump]), axis=0))
        network.static.fit(data)

    # The servo map learns what the static one leaves.
    targets = memories[:, network.expected]
    targets[:, : stepper.d] -= network.static.table(data.q)[-1]
    examples = memories[:, stepper.memory.of_servos], targets, data.fold
    if not inherited:
        network.servo.start(*examples)
    steps = job.steps or min(REFRESH_STEPS if inherited else STEPS, STEPS_PER_ROW * len(x))
    rate, done = REFRESH_RATE if inherited else LEARNING_RATE, 0

    def report(more: int, loss: float) -> None:
        nonlocal done
        done += more
        job.progress(done, steps, loss)

    last = round(CORRECTION_SHARE * steps)
    network.servo.learn(*examples, Schedule(steps - last, rate, report))
    stacking = Stacking(network, stepper, data, memories)
    params = params.model_copy(update=stacking.fit_rollouts(stacking.fit_steps(0, DENSE)))
    for span, history in product(range(len(stepper.spans)), HISTORIES):
        if span or history == SHORT:
            stacking.fit_steps(span, history)
    network.correction.fit(stacking.examples, Schedule(last, rate, report))
    facts = {"steps": steps, "afresh": not inherited, "shares": stacking.shares}
    return FittedField("memory", {"step": network}, params.model_dump(exclude_none=True), facts)


def _inherited(job: TrainingJob, *, with_goal: bool) -> MemoryFieldParams | None:
    """The parent's params, if its weights can be trained on. Release 0.1.0 had another network."""
    if job.parent is None:
        return None
    if job.parent.info.kind != "memory":
        raise BadInput("The default recipe can only refresh a model that it made. Leave out --from.")
    params = MemoryFieldParams.model_validate(job.parent.info.params)
    if params.map_shares and params.memory.goal_lags_s and not with_goal:
        raise BadInput(
            "The model has learnt what commands do, but a recording holds no commands. "
            "Use only recordings that do, or train without --from."
        )
    return params if params.map_shares else None

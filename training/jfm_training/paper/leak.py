r"""A diagnosis: what would a field score if its evaluation were given x_τ, as its training is?

:math:`x_\tau = x_t + \tau \Delta x` holds part of the answer, so the errors "given x_τ" are those of no
prediction. The networks trained here are never exported.
"""

import copy
import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from jfm_rt.arrays import Array
from jfm_rt.field.paper import SUBSTEPS
from jfm_training.data import Trial
from jfm_training.paper.fit import (
    BATCH,
    VALIDATE_EPOCHS,
    JacobianModel,
    Schedule,
    Transitions,
    Watcher,
    fit,
    loss,
    rms,
    times,
)
from jfm_training.paper.method import Method
from jfm_training.recipe import TrainingJob

PROBE_STEPS, PROBE_RATE, PROBE_WIDTH = 3000, 1e-2, 64
Given = Literal["random", "middle"] | None
EVALUATIONS: dict[str, tuple[Given, int]] = {
    "Point": (None, 1),
    "ODE held": (None, SUBSTEPS),
    "Point, given x_τ": ("random", 1),
    "Point, given x_½": ("middle", 1),
    "ODE held, given x_τ": ("random", SUBSTEPS),
}


class Probe(nn.Module):
    """A small J(x_τ, x_t, q_t) that reads the leak easily: it is shown x_τ - x_t at the scale of a step.

    The paper's networks must find that difference between two inputs that are many times as large.
    """

    def __init__(self, train: Transitions) -> None:
        super().__init__()
        self.shape = d, m = train.x.shape[1], train.q.shape[1]
        self.centres = train.x.mean(0), train.q.mean(0)
        self.spreads = rms(train.x - self.centres[0]), rms(train.q - self.centres[1])
        self.step = rms(train.dx)
        self.gain = torch.tensor(self.step / rms(train.dq))
        self.layers = nn.Sequential(
            nn.Linear(2 * d + m, PROBE_WIDTH),
            nn.SiLU(),
            nn.Linear(PROBE_WIDTH, PROBE_WIDTH),
            nn.SiLU(),
            nn.Linear(PROBE_WIDTH, d * m),
        )

    def jacobian(self, x_tau: Tensor, x_t: Tensor, q_t: Tensor) -> Tensor:
        anchor = [(v - centre) / spread for v, centre, spread in zip((x_t, q_t), self.centres, self.spreads)]
        offset = torch.asinh(3 * (x_tau - x_t) / self.step)  # resolves small offsets and tames large ones
        out: Tensor = self.layers(torch.cat([offset, *anchor], 1))
        return out.reshape(-1, *self.shape) * self.gain


@dataclass(frozen=True)
class Diagnosis:
    history: dict[int, tuple[float, float]]  # by steps done: the test RMSE of Point, and of Point given x_τ
    best_step: int  # by the validation rows, evaluated as the network was trained
    errors: dict[str, Array]  # that checkpoint's on the test rows, shape (N, d), for each of `EVALUATIONS`


@torch.no_grad()
def step_errors(network: JacobianModel, rows: Transitions, given: Given = None, substeps: int = 1) -> Tensor:
    """Errors (N, d) of Euler steps from a held anchor; one step is Eq. 6.

    With `given`, x_τ is not the network's own pose. It lies on the line to the true next pose, at a random
    place in each Euler step's share of that line, as in training, or in the middle of that share.
    """
    x, q, dx, dq = rows
    pose, random = x, torch.Generator().manual_seed(0)
    for k in range(substeps):
        place = torch.rand(len(x), 1, generator=random) if given == "random" else 0.5
        x_tau = x + dx * (k + place) / substeps if given else pose
        pose = pose + times(network.jacobian(x_tau, x, q), dq) / substeps
    return pose - x - dx


def diagnose(
    job: TrainingJob, test: list[Trial], method: Method, *, probe: bool = False, token_width: int = 1
) -> Diagnosis:
    """Train by `method`, on the CPU, and evaluate with and without x_τ. `probe` replaces its backbone."""
    validation, tested = Transitions.of(job.validation, "cpu"), Transitions.of(test, "cpu")
    history, checkpoints = {}, []

    def watch(done: int, network: JacobianModel) -> None:
        history[done] = rms(step_errors(network, tested)), rms(step_errors(network, tested, "random"))
        error = rms(step_errors(network, validation, "random" if method.flow else None))
        checkpoints.append((error, done, copy.deepcopy(network)))

    if probe:
        _fit_probe(job, method, watch)
    else:
        fit(job, method, token_width=token_width, watch=watch)
    _, best_step, best = min(checkpoints)
    errors = {name: step_errors(best, tested, *way).numpy() for name, way in EVALUATIONS.items()}
    return Diagnosis(history, best_step, errors)


def _fit_probe(job: TrainingJob, method: Method, watch: Watcher) -> None:
    """The paper's loss, at a learning rate that converges in seconds."""
    train, steps = Transitions.of(job.train, "cpu"), job.steps or PROBE_STEPS
    schedule = Schedule.of(len(train.x), steps)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        network = Probe(train)
        optimiser = torch.optim.AdamW(network.parameters(), fused=True)
        for step in range(steps):
            batch, tau = train.rows(torch.randint(len(train.x), (BATCH,))), torch.rand(BATCH, 1)
            optimiser.param_groups[0]["lr"] = PROBE_RATE * (1 - step / steps)
            optimiser.zero_grad()
            torch.autograd.backward(loss(network, batch, tau, method, network.step))
            optimiser.step()
            if schedule.is_due(step + 1, VALIDATE_EPOCHS):
                watch(step + 1, network)
                job.progress(step + 1, steps, math.nan)

"""The paper's training: Jacobian Flow Matching (Eq. 3 to 5) or the pointwise baseline, as in Appendix B.2."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from jfm_rt.errors import BadInput
from jfm_training.checkpoint import load_checkpoint, save_checkpoint
from jfm_training.data import Trial
from jfm_training.paper.method import Method
from jfm_training.paper.networks import JacobianNetwork
from jfm_training.recipe import FittedField, TrainingJob
from jfm_training.streams import fill_held

BATCH = 256
PEAK_RATE, FINAL_RATE = 1e-4, 5e-6
EPOCHS, VALIDATE_EPOCHS, ROLL_OUT_EPOCHS = 800, 50, 10
WARM_UP_STEPS, MAX_STEPS = 3000, 1_000_000
PAPER_STEPS = 25_000  # what 800 epochs of the paper's 8,000 training samples come to
ROLLOUTS, ROLLOUT_ROWS = 32, 8
MAX_VALIDATION_ROWS = 20_000


@dataclass(frozen=True)
class Schedule:
    """All in steps."""

    steps: int
    warm_up: int
    decay: int

    @classmethod
    def of(cls, transitions: int, steps: int | None) -> "Schedule":
        """The paper's, or with `steps` the same shape: warm-up and cosine shrink with the length."""
        if steps is None:
            return cls(min(EPOCHS * math.ceil(transitions / BATCH), MAX_STEPS), WARM_UP_STEPS, MAX_STEPS)
        scale = min(steps / PAPER_STEPS, 1.0)
        return cls(steps, math.ceil(scale * WARM_UP_STEPS), max(round(scale * MAX_STEPS), steps))

    def rate(self, step: int) -> float:
        if step < self.warm_up:
            return PEAK_RATE * (1e-3 + (1 - 1e-3) * step / self.warm_up)
        angle = math.pi * (step - self.warm_up) / (self.decay - self.warm_up)
        return FINAL_RATE + (PEAK_RATE - FINAL_RATE) * (1 + math.cos(angle)) / 2

    def is_due(self, done: int, epochs: int) -> bool:
        """Whether step `done` ends one of the periods that last `epochs` of the paper's 800."""
        periods = EPOCHS // epochs
        return done * periods // self.steps > (done - 1) * periods // self.steps


class Transitions(NamedTuple):
    """Pairs of neighbouring rows of one trial: shapes (N, d) and (N, m)."""

    x: Tensor
    q: Tensor
    dx: Tensor
    dq: Tensor

    @classmethod
    def of(cls, trials: list[Trial], device: str) -> "Transitions":
        # A held servo reading would pair one row's motion with several rows' Δq, and shrink J.
        x, q = [trial.x for trial in trials], [fill_held(trial.t, trial.q) for trial in trials]
        columns = [
            [v[:-1] for v in x],
            [v[:-1] for v in q],
            *([np.diff(v, axis=0) for v in s] for s in (x, q)),
        ]
        return cls(*(torch.tensor(np.concatenate(c), dtype=torch.float32, device=device) for c in columns))

    def rows(self, which: Tensor | slice) -> "Transitions":
        return Transitions(*(values[which] for values in self))


class JacobianModel(Protocol):
    gain: Tensor  # the typical size of J

    def jacobian(self, x_tau: Tensor, x_t: Tensor, q_t: Tensor) -> Tensor: ...


Watcher = Callable[[int, JacobianModel], None]  # shown the steps done and the network, at each validation


def loss(network: JacobianModel, batch: Transitions, tau: Tensor, method: Method, scale: float) -> Tensor:
    r"""Eq. 5, with Δx in units of `scale` and J in units of the network's gain; `tau` has shape (B, 1).

    .. math:: \|\Delta x - J(x_\tau; s_t) \Delta q\|^2 + \lambda \|J(x_\tau; s_t) - J(x_\tau; s_{t+1})\|^2
    """
    x, q, dx, dq = batch
    x_tau = x + tau * dx if method.flow else x
    if method.flow and method.consistency:
        views = network.jacobian(x_tau.repeat(2, 1), torch.cat([x, x + dx]), torch.cat([q, q + dq]))
        jacobian, from_end = views.chunk(2)
        penalty = method.consistency * ((jacobian - from_end) / network.gain).square().sum((1, 2))
    else:
        jacobian, penalty = network.jacobian(x_tau, x, q), x.new_zeros(())
    return (((dx - times(jacobian, dq)) / scale).square().sum(1) + penalty).mean()


def fit(job: TrainingJob, method: Method, *, token_width: int, watch: Watcher | None = None) -> FittedField:
    """Train one finger's field, and return the checkpoint that predicts the validation rows best."""
    train, validation = Transitions.of(job.train, job.device), Transitions.of(job.validation, job.device)
    validation = validation.rows(slice(None, None, math.ceil(len(validation.x) / MAX_VALIDATION_ROWS)))
    schedule, scale = Schedule.of(len(train.x), job.steps), rms(train.dx)
    network = _first_network(job, method, train, token_width)
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.95), weight_decay=1e-2, fused=True)
    state: dict[str, Any] = {"step": 0, "best": None, "best_step": 0, "validation": [], "rollouts": []}
    if saved := load_checkpoint(job.checkpoint):
        network.load_state_dict(saved.pop("network"))
        optimiser.load_state_dict(saved.pop("optimiser"))
        state = saved

    first, batches = state["step"], math.ceil(len(train.x) / BATCH)
    for step in range(first, schedule.steps):
        epoch, place = divmod(step, batches)
        if place == 0 or step == first:
            # Drawn from the seed and the epoch alone, so that a resumed training meets the same batches.
            random = np.random.default_rng([job.seed, epoch])
            order = torch.tensor(random.permutation(len(train.x)), device=job.device)
            taus = torch.tensor(random.random((len(train.x), 1), np.float32), device=job.device)
        rows = slice(place * BATCH, (place + 1) * BATCH)
        optimiser.param_groups[0]["lr"] = schedule.rate(step)
        optimiser.zero_grad()
        torch.autograd.backward(loss(network, train.rows(order[rows]), taus[rows], method, scale))
        optimiser.step()

        state["step"] = done = step + 1
        if schedule.is_due(done, ROLL_OUT_EPOCHS):
            state["rollouts"].append(_rollout_error(network, job.validation, job.device))
        if schedule.is_due(done, VALIDATE_EPOCHS):
            error = _step_error(network, validation)
            if error < min(state["validation"], default=math.inf):
                state |= {"best": copy.deepcopy(network.state_dict()), "best_step": done}
            state["validation"].append(error)
            progress = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
            save_checkpoint(job.checkpoint, state | progress)
            if watch:
                watch(done, network)
        job.progress(done, schedule.steps, state["validation"][-1] if state["validation"] else math.nan)

    if state["best"] is None:
        raise BadInput("The training diverged. Look for wild values in the recordings with `jfm inspect`.")
    network.load_state_dict(state["best"])
    report = {
        "schedule": asdict(schedule),
        "best_step": state["best_step"],
        "validation_rmse": min(state["validation"]),
        "validation_history": state["validation"],
        "rollout_history": state["rollouts"],
    }
    return FittedField("paper", {"jacobian": network}, asdict(method) | {"token_width": token_width}, report)


def _first_network(job: TrainingJob, method: Method, train: Transitions, token_width: int) -> JacobianNetwork:
    (_, d), (_, m) = train.x.shape, train.q.shape
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        network = JacobianNetwork(method.backbone, pose=d, servos=m, token_width=token_width).to(job.device)
    if job.parent:
        network.load_state_dict({key: torch.tensor(v) for key, v in job.parent.weights["jacobian"].items()})
        return network
    network.centre[:] = torch.cat([train.x, train.x, train.q], 1).mean(0)
    network.spread[: 2 * d] = rms(train.x - train.x.mean(0))
    network.spread[2 * d :] = rms(train.q - train.q.mean(0))
    network.gain.fill_(rms(train.dx) / rms(train.dq))
    return network


@torch.no_grad()
def _step_error(network: JacobianNetwork, data: Transitions) -> float:
    """Pointwise RMSE. The training loss would not do, as x_τ holds part of the answer."""
    return rms(data.dx - times(network.jacobian(data.x, data.x, data.q), data.dq))


@torch.no_grad()
def _rollout_error(network: JacobianNetwork, trials: list[Trial], device: str) -> float:
    """RMSE at the end of a few short open-loop rollouts, for the record only."""
    trial = max(trials, key=len)
    rows = min(ROLLOUT_ROWS, len(trial) - 1)
    windows = np.linspace(0, len(trial) - 1 - rows, ROLLOUTS).astype(int) + np.arange(rows + 1)[:, None]
    x, q = (torch.tensor(v[windows], dtype=torch.float32, device=device) for v in (trial.x, trial.q))
    pose = x[0]
    for row in range(rows):
        pose = pose + times(network.jacobian(pose, pose, q[row]), q[row + 1] - q[row])
    return rms(pose - x[-1])


def times(jacobian: Tensor, dq: Tensor) -> Tensor:
    return (jacobian * dq[:, None]).sum(2)


def rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())

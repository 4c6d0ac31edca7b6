"""What the linear models of a step still miss, such as how friction depends on the state."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from jfm_rt.arrays import Array
from jfm_training.memory.linear import blend, spread
from jfm_training.memory.perceptrons import Perceptrons, Schedule
from jfm_training.tasks import rmse

WIDTH, WEIGHT_DECAY = 48, 0.3
HUBER = 1.0  # in RMS errors of the linear model
FURTHEST = 6.0  # inputs are cut off at this many standard deviations


class Examples(NamedTuple):
    """Steps that one linear model has predicted."""

    model: tuple[int, ...]  # its index
    inputs: Array  # (n, inputs), zero where that model's callers know nothing
    misses: Array  # (n, d)
    held_out: Array  # (n,) which are validation rows


class Correction(nn.Module):
    """One small network for all the linear `models`. It is told which it corrects, and is scaled for each."""

    input_gain: Tensor
    output_gain: Tensor

    def __init__(self, models: tuple[int, ...], inputs: int, d: int) -> None:
        super().__init__()
        self._labels = torch.tensor(
            np.hstack([np.eye(n)[i.ravel()] for n, i in zip(models, np.indices(models))])
        ).float()
        self._models = models
        self.network = Perceptrons(1, inputs + sum(models), WIDTH, d)
        self.register_buffer("input_gain", torch.zeros(len(self._labels), inputs))
        self.register_buffer("output_gain", torch.zeros(len(self._labels), 1))

    def forward(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """`weights` (B, models) are those of the linear models in each row's prediction."""
        correction: Tensor = self.network(self._shown(inputs, weights))[0] * (weights @ self.output_gain)
        return correction

    def fit(self, examples: list[Examples], schedule: Schedule) -> None:
        """Each model's correction is then trusted only as far as it helps on validation rows."""
        places = [int(np.ravel_multi_index(each.model, self._models)) for each in examples]
        sizes, shown = [rmse(each.misses) + 1e-30 for each in examples], []
        for place, each in zip(places, examples):
            self.input_gain[place] = torch.tensor(each.inputs.any(axis=0) / spread(each.inputs))
            shown.append(
                self._shown(
                    torch.from_numpy(each.inputs), torch.eye(len(self._labels))[[place] * len(each.inputs)]
                )
            )
        targets = torch.tensor(
            np.concatenate([each.misses / size for each, size in zip(examples, sizes)])
        ).float()
        known = torch.tensor(~np.concatenate([each.held_out for each in examples]))
        self.network.learn(
            torch.cat(shown), targets[None], known[None], schedule, huber=HUBER, decay=WEIGHT_DECAY
        )
        for place, each, inputs, size in zip(places, examples, shown, sizes):
            misses, found = each.misses[each.held_out], size * self.network(inputs[each.held_out])[0].numpy()
            self.output_gain[place] = size * blend([misses, misses - found])[1]

    def _shown(self, inputs: Tensor, weights: Tensor) -> Tensor:
        standard = (inputs * (weights @ self.input_gain)).clamp(-FURTHEST, FURTHEST)
        return torch.cat([standard, weights @ self._labels], dim=1)

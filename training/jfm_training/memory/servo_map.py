"""What the servos' past alone leads one to expect of the pose."""

import numpy as np
import torch
from torch import Tensor, nn

from jfm_rt.arrays import Array
from jfm_training.memory.linear import spread
from jfm_training.memory.perceptrons import Perceptrons, Schedule
from jfm_training.memory.sequences import FOLDS, VALIDATION

WIDTH, WEIGHT_DECAY = 64, 0.05
RIDGE_ROWS = 30  # the linear part's prior weighs as much as this many rows
WHITENING_EPS = 0.2  # directions of the memory with less variance are mostly noise, and are not blown up
HUBER = 0.1  # in RMS errors of the linear part


class ServoMap(nn.Module):
    """The servos' memory (B, U) to (FOLDS + 1, B, H d): a network blind to each fold, and their mean.

    It has no feedback, so no rollout of it drifts, and it is trained on single rows.
    """

    centre: Tensor
    whitening: Tensor
    linear: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, inputs: int, heads: int, d: int) -> None:
        super().__init__()
        self._d, outputs = d, heads * d
        self.bend = Perceptrons(FOLDS, inputs, WIDTH, outputs)
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("whitening", torch.zeros(inputs, inputs))
        self.register_buffer("linear", torch.zeros(FOLDS, inputs, outputs))
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("scale", torch.zeros(outputs))

    def forward(self, memory: Tensor) -> Tensor:
        white = (memory - self.centre) @ self.whitening
        each = self.mean + white @ self.linear + self.scale * self.bend(white)
        return torch.cat([each, each.mean(dim=0, keepdim=True)])

    def start(self, memory: Array, targets: Array, fold: Array) -> None:
        """Become the best linear map of `memory` (n, U) to `targets` (n, H d)."""
        memory, targets, fold = (values[fold != VALIDATION] for values in (memory, targets, fold))
        centre, size, mean = (
            memory.mean(axis=0, dtype=float),
            spread(memory),
            targets.mean(axis=0, dtype=float),
        )
        standard = (memory - centre) / size
        variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
        whitening = (axes / np.sqrt(np.abs(variances) + WHITENING_EPS)) @ axes.T
        white, targets = standard @ whitening, targets - mean
        for k in range(FOLDS):
            own = white[fold != k]
            linear = np.linalg.solve(own.T @ own + RIDGE_ROWS * np.eye(len(size)), own.T @ targets[fold != k])
            self.linear[k] = torch.tensor(linear)
        squares = np.mean((targets - white @ linear).reshape(len(fold), -1, self._d) ** 2, axis=(0, 2))
        self.scale[:] = torch.tensor(np.repeat(np.sqrt(squares) + 1e-12, self._d))
        self.centre[:], self.mean[:] = torch.tensor(centre), torch.tensor(mean)
        self.whitening[:] = torch.tensor(whitening / size[:, None])

    def learn(self, memory: Array, targets: Array, fold: Array, schedule: Schedule) -> None:
        """Fit the networks to what the linear map leaves."""
        white = (torch.tensor(memory) - self.centre) @ self.whitening
        missing = (torch.tensor(targets) - self.mean - white @ self.linear) / self.scale
        shown = torch.tensor((fold != np.arange(FOLDS)[:, None]) & (fold != VALIDATION))
        self.bend.learn(white, missing, shown, schedule, huber=HUBER, decay=WEIGHT_DECAY)

"""Teaches the response network from the recorded commands, and the motion that followed them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from jfm_rt.arrays import Array
from jfm_rt.field.memory import Memory
from jfm_rt.field.response import CELL_SHARE, CELLS, ResponseSpec
from jfm_training.memory.layers import tensor
from jfm_training.memory.response_network import ResponseNetwork
from jfm_training.memory.table import Table

WARM_ROWS = 20
VALIDATION_ROWS = 3000
SLIP = 0.03  # as a share of each servo's standard deviation
GUESS_WEIGHT = 0.25  # the first guess is taught too, since the controller's gain comes from it


class ResponseLesson:
    weight_decay = 0.6  # a controller's plans are unlike the recorded ones, and need a smooth answer

    def __init__(self, memory: Memory, train: Table, validation: Table, *, seed: int) -> None:
        self._memory, self._train, self._random = memory, train, np.random.default_rng(seed)
        self._cell = CELL_SHARE * sum(memory.spec.goal_lags_s)
        self.network = ResponseNetwork(memory, self._cell, CELLS)
        self._held = self._examples(validation, VALIDATION_ROWS, self._random)

    def start_linear(self) -> None:
        self.network.start_linear(*self._examples(self._train, len(self._train), self._random))

    def draw(self, teacher: ResponseNetwork, count: int, random: np.random.Generator) -> Sequence[Tensor]:
        rows, motion = self._examples(self._train, count, random)
        # Tendons stretch and are calibrated anew, so the network must not lean on their exact zeros.
        memory = self._memory
        slip = random.normal(size=(len(rows), memory.m)) * SLIP * self._train.q.std(axis=0)
        rows[:, memory.servos] += slip
        rows[:, memory.goal] += slip
        rows[:, memory.width :] += np.tile(slip, CELLS)
        return tensor(rows), tensor(motion)

    def misses(self, *batch: Tensor) -> Tensor:
        rows, motion = batch
        guess, final, _ = self.network.motions(rows)
        scale = self.network.miss_scale.square().mean(dim=1, keepdim=True).sqrt()
        return torch.cat([final - motion, GUESS_WEIGHT * (guess - motion)]) * (2 / scale)

    @torch.no_grad()
    def errors(self, network: ResponseNetwork) -> Array:
        """Validation RMS error at the end of each cell."""
        rows, motion = self._held
        errors: Array = np.sqrt(
            np.mean((network.motions(tensor(rows))[1].numpy() - motion) ** 2, axis=(0, 2))
        )
        return errors

    def spec(self) -> ResponseSpec:
        return ResponseSpec(cell_s=self._cell, error=self.errors(self.network).tolist())

    def _examples(self, table: Table, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Input rows with the goals that were sent as their plan, and the motion (n, K, d) that followed."""
        known, edges = table.remember(self._memory, random).warm(WARM_ROWS), self._cell * np.arange(CELLS + 1)
        known = known[table.t[known.rows] + edges[-1] <= table.t[table.last[known.rows]]]
        known = known[random.permutation(len(known))[:count]]
        times = table.t[known.rows, None] + edges
        rows = np.concatenate([known.memory, table.mean_goal(times).reshape(len(times), -1)], axis=1)
        return rows, table.pose_at(times[:, 1:]) - table.x[known.rows, None]

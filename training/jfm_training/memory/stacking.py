"""Fits the step network's linear models, as blends of candidates that are judged on rows they have not met.

The memoryless field and a linear ARX model are among the candidates, so the field falls behind neither.
"""

from typing import Any

import numpy as np
import torch

from jfm_rt.arrays import Array
from jfm_rt.field.stepping import RolloutState, Stepper
from jfm_training.memory.correction import Examples
from jfm_training.memory.linear import Candidate, Regression, blend
from jfm_training.memory.sequences import FOLDS, VALIDATION, Sequences
from jfm_training.memory.step_network import DENSE, SHORT, SPARSE, StepNetwork
from jfm_training.tasks import ROLLOUT_S, rmse

ROWS, OTHER_ROWS = 30_000, 4000  # at most, for a model of dense history and for any other
CORRECTION_ROWS = (8000, 2000, 2000)  # at most, by history
FEWEST_ROWS = 20  # with fewer, a span keeps the model that it has
CHUNK_ROWS = 500
ROLLOUT_STEPS = (4, 200)  # least and most
ROLLOUT_ROWS = 16_000  # steps of all rollouts together
FADING_TRAVELS = np.geomspace(0.003, 30, 9)  # in RMS distances of the servos from their mean
CANDIDATES = ("before", "static", "arx", "robust arx", "full", "robust full")


class Stacking:
    """Fills `network.linear`, once its maps are fitted. `memories` (n, W) are those at the rows of `data`."""

    def __init__(self, network: StepNetwork, stepper: Stepper, data: Sequences, memories: Array) -> None:
        self._network, self._stepper, self._data, self._memories = network, stepper, data, memories
        self._static = network.static.table(data.q)
        self._allowed = ~network.columns("goal") | np.array([[False], [True]])  # for each variant
        # Where no other fold has been, the blind maps are far off, and the whole ones will not be. So a row
        # counts less if its own fold moves the static map by more than that map usually misses.
        blind = self._static[data.fold, np.arange(len(data.fold))]
        usual = np.median(np.linalg.norm(blind - data.x, axis=1)) + 1e-30
        moved = np.linalg.norm(blind - self._static[-1], axis=1)
        self._relevance = (usual / np.maximum(usual, moved)).astype(np.float32)
        self.examples: list[Examples] = []  # for the correction
        self.shares: dict[str, dict[str, float]] = {}  # for the model's provenance

    def fit_steps(self, span: int, history: int) -> Array:
        """Fit one span and history. Returns each variant's weights: the blend's, then the `CANDIDATES`'."""
        network, stride = self._network, 2**span
        models = network.linear[:, :, history, span].numpy().swapaxes(0, 1)
        # Neighbouring long steps overlap, so fewer of them say as much.
        at = self._data.starts(stride, round(ROWS / stride**0.5) if history == DENSE else OTHER_ROWS)
        fold = self._data.fold[at]
        if np.sum(fold != VALIDATION) < FEWEST_ROWS:
            return models[:, None].copy()
        features, change = self._steps(at, stride, history)
        width, overlap = features.shape[1], max(1.0, stride * len(at) / len(self._data.fold))
        regression = Regression(features, change, network.groups[:width], fold, overlap=overlap)
        static, weights = np.eye(width, self._stepper.d, dtype=np.float32), []
        for variant, (model, allowed) in enumerate(zip(models[:, :width], self._allowed[:, :width])):
            candidates = [Candidate(weight, features @ weight) for weight in (model, static)]
            candidates += regression.candidates(allowed & network.columns("arx")[:width])
            candidates += regression.candidates(allowed)
            shares = blend([candidate.held_out - change for candidate in candidates])
            each = np.array([candidate.weight for candidate in candidates])
            model[:] = np.tensordot(shares, each, 1)
            weights.append(np.r_[model[None], each])

            some = np.random.default_rng([span, variant]).permutation(len(at))[: CORRECTION_ROWS[history]]
            guess = (features @ model)[some]
            inputs = np.c_[features[some, : network.untapped] * allowed[: network.untapped], guess]
            self.examples.append(
                Examples((variant, history, span), inputs, change[some] - guess, fold[some] == VALIDATION)
            )
        if history == DENSE:
            self.shares[f"stride {stride}"] = dict(zip(CANDIDATES, shares.round(2).tolist()))
        return np.array(weights)

    def fit_rollouts(self, candidates: Array) -> dict[str, Any]:
        """Choose which of the first span's `candidates` goes on after a rollout's first step.

        Returns the `MemoryFieldParams` that say how the servo map is then blended in.
        """
        stepper, data, count = self._stepper, self._data, candidates.shape[1]
        wanted = np.clip(round(ROLLOUT_S / stepper.spans[0]), *ROLLOUT_STEPS)
        steps = int(min(wanted, np.median(data.last - data.first)))
        starts = data.starts(steps, min(ROLLOUT_ROWS // steps, CHUNK_ROWS))
        relevance = np.minimum(self._relevance[starts], self._relevance[starts + steps])[:, None]
        at, models = np.tile(starts, count), candidates[-1].astype(np.float32)
        state, misses = data.state(self._memories, at), np.empty((2, steps, len(at), stepper.d))
        for step in range(steps):
            features, mapped = self._features(state, at + step, 1, data.fold[at])
            change = features.reshape(count, len(starts), -1) @ (models if step else models[0])
            state = stepper.step(state, change.reshape(len(at), -1), *data.step(at + step, 1))
            misses[:, step] = [state.memory[:, stepper.memory.pose], mapped] - data.x[at + step + 1]
        stepped, mapped = relevance * misses.reshape(2, steps, count, len(starts), -1)
        moves = np.linalg.norm(np.diff(data.q[starts + np.arange(1, steps + 1)[:, None]], axis=0), axis=2)
        travel = np.pad(moves.cumsum(axis=0), ((1, 0), (0, 0)))[:, None, :, None]
        faded = {
            float(length): mapped + (stepped[0] - mapped[0]) * np.exp(-travel / length)
            for length in FADING_TRAVELS * np.linalg.norm(data.q.std(axis=0))
        }
        length, mapped = min(faded.items(), key=lambda each: rmse(each[1]))
        knot = np.round(np.log2(np.maximum(np.arange(steps), 0.5))).astype(int) + 1
        shares = np.zeros((count, knot[-1] + 1))
        for i, k in np.ndindex(count, knot[-1]):
            shares[i, k + 1] = blend([stepped[knot == k + 1, i], mapped[knot == k + 1, i]])[1]
        blended = stepped + shares.T[knot, :, None, None] * (mapped - stepped)
        best = min(range(count), key=lambda i: rmse(blended[:, i]))
        self._network.linear[:, :, SPARSE, 0] = torch.tensor(candidates[:, best].swapaxes(0, 1))
        return {"map_shares": shares[best].tolist(), "fading_travel": length}

    def _steps(self, at: Array, stride: int, history: int) -> tuple[Array, Array]:
        """The features of steps from the rows `at`, and their true changes of pose, weighted by relevance."""
        data = self._data.cut(self._stepper.params.taps) if history == SHORT else self._data
        memories = self._memories if history == DENSE else data.memories(stride if history == SPARSE else 1)
        # After sparse rows, most of the delay line is a guess.
        width = self._network.untapped if history == SPARSE else len(self._network.groups)
        relevance = np.minimum(self._relevance[at], self._relevance[at + stride])[:, None]
        features = np.empty((len(at), width), np.float32)
        for part in np.array_split(np.arange(len(at)), 1 + len(at) // CHUNK_ROWS):
            found, _ = self._features(data.state(memories, at[part]), at[part], stride, data.fold[at[part]])
            features[part] = relevance[part] * found[:, :width]
        return features, relevance * (data.x[at + stride] - data.x[at])

    def _features(self, state: RolloutState, at: Array, stride: int, fold: Array) -> tuple[Array, Array]:
        """`StepNetwork.features` of steps from the rows `at`, by maps that are blind to each one's `fold`."""
        rows = self._stepper.rows(state, *self._data.step(at, stride))
        static = self._static[fold, [at, at + stride]]
        features, mapped = self._network.features(
            torch.from_numpy(rows), torch.from_numpy(static), torch.eye(FOLDS + 1)[:, fold, None]
        )
        return features.numpy(), mapped.numpy()

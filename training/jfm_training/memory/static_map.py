"""The memoryless field: a pose for each servo position, by kernel regression."""

import numpy as np
import torch
from scipy.linalg import eigh
from torch import Tensor, nn

from jfm_rt.arrays import Array
from jfm_training.memory.sequences import FOLDS, VALIDATION, Sequences

CENTRES, ROWS = 400, 3000
LENGTHS = (0.5, 1.5, 4.5)  # in RMS distances of the servos from their mean
RIDGES = 10.0 ** np.arange(-8, 1)
CARRIED = 0.9  # share of a row's error that the next row has too, so that changes count more than levels


class StaticMap(nn.Module):
    """q (B, m) to poses (FOLDS + 1, B, d): by a fit that is blind to each fold, and by one on all.

    The kernel is Matérn's of order 5/2. Its terms nearly cancel, so they are summed in double precision.
    """

    length: Tensor
    centres: Tensor
    weight: Tensor
    mean: Tensor

    def __init__(self, m: int, d: int, centres: int) -> None:
        super().__init__()
        shapes = {"length": (1,), "centres": (m, centres), "weight": (centres, (FOLDS + 1) * d), "mean": (d,)}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape, dtype=torch.float64))
        self._d = d

    def forward(self, q: Tensor) -> Tensor:
        poses = (self._kernel(q.double()) @ self.weight).reshape(-1, FOLDS + 1, self._d) + self.mean
        return poses.transpose(0, 1).float()

    def table(self, q: Array) -> Array:
        """`forward` for any number of rows."""
        return torch.cat([self(part) for part in torch.split(torch.tensor(q), CENTRES)], dim=1).numpy()

    def fit(self, data: Sequences) -> None:
        """Take the length and ridge that predict best across folds."""
        at = data.starts(1, ROWS)
        fold, known = data.fold[at], data.fold != VALIDATION
        self.centres[:] = torch.tensor(_far_apart(data.q[at[fold != VALIDATION]], self.centres.shape[1]).T)
        mean, size = data.x[known].mean(axis=0), np.linalg.norm(data.q[known].std(axis=0))
        outputs, best = data.x[at + 1] - mean - CARRIED * (data.x[at] - mean), np.inf
        fitted = [(fold != k) & (fold != VALIDATION) for k in range(FOLDS + 1)]
        for length in size * np.array(LENGTHS):
            self.length[:] = length
            prior, after, before = (
                self._kernel(torch.as_tensor(q)).numpy() for q in (self.centres.T, data.q[at + 1], data.q[at])
            )
            # Nyström's features: on them, kernel regression is ridge regression.
            values, vectors = eigh(prior, driver="evd")
            real = values > 1e-12 * values[-1]
            basis = vectors[:, real] / np.sqrt(values[real])
            inputs = (after - CARRIED * before) @ basis
            paths = [_ridge_path(inputs[rows], outputs[rows]) for rows in fitted]
            misses = np.concatenate(
                [inputs[fold == k] @ path - outputs[fold == k] for k, path in enumerate(paths)], axis=1
            )
            # Squares would let a few rows far from all others decide, which no choice predicts.
            errors = np.sqrt(np.linalg.norm(misses, axis=2)).sum(axis=1)
            if errors.min() < best:
                best, chosen = (
                    errors.min(),
                    (length, basis @ np.hstack([path[errors.argmin()] for path in paths])),
                )
        self.length[:], self.weight[:], self.mean[:] = chosen[0], torch.tensor(chosen[1]), torch.tensor(mean)

    def _kernel(self, q: Tensor) -> Tensor:
        q, centres = q / self.length, self.centres / self.length
        squares = (q * q).sum(dim=1, keepdim=True) + (centres * centres).sum(dim=0) - 2 * q @ centres
        r = squares.abs().sqrt()
        return (1 + r + squares / 3) * torch.exp(-r)


def _ridge_path(inputs: Array, outputs: Array) -> Array:
    """The weights for each of RIDGES, shape (ridges, inputs, d)."""
    values, vectors = eigh(inputs.T @ inputs, driver="evd")
    weights: Array = vectors @ (vectors.T @ (inputs.T @ outputs) / (values + RIDGES[:, None])[..., None])
    return weights


def _far_apart(points: Array, count: int) -> Array:
    """Each of `count` points is the furthest from those before it."""
    chosen, distances = [points[0]], np.full(len(points), np.inf)
    for _ in range(count - 1):
        distances = np.minimum(distances, np.sum((points - chosen[-1]) ** 2, axis=1))
        chosen.append(points[distances.argmax()])
    return np.array(chosen)

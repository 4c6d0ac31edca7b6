"""Closed-form fits: ridge regression that is judged on rows it has not met, and blends of predictors."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack
from scipy.optimize import nnls

from jfm_rt.arrays import Array
from jfm_training.memory.sequences import FOLDS, VALIDATION

EVIDENCE_PASSES, ROBUST_PASSES = 8, 2
STRENGTHS = (1e-9, 1e-4, 1e6)  # least, first and most, for inputs of unit norm
LEAST_USED = 0.5  # a fading group is dropped once it counts as fewer parameters than this
OUTLIER = 2.0  # residuals beyond this many medians count linearly, not squared


class Candidate(NamedTuple):
    weight: Array  # (inputs, d)
    held_out: Array  # (n, d) its predictions, each by a fit without that row's fold


def spread(values: Array) -> Array:
    """Each column's standard deviation; 1 for a column that never moves."""
    deviation = values.std(axis=0, dtype=float)
    return np.where(deviation > 1e-7 * (1 + np.abs(values).max(axis=0)), deviation, 1.0)


class Regression:
    r"""Ridge regressions of `outputs` on some of `inputs`, with a strength for each of their `groups`.

    The strengths maximise the evidence (MacKay's rule, :math:`\lambda_g = \sigma^2 \gamma_g / |w_g|^2`), so
    groups that say nothing drop out. `overlap` neighbouring rows count as one observation.
    """

    def __init__(self, inputs: Array, outputs: Array, groups: Array, fold: Array, *, overlap: float) -> None:
        self._inputs, self._groups, self._overlap = inputs, groups, overlap
        self._rows = [np.flatnonzero(fold == k) for k in range(VALIDATION + 1)]
        self._known = fold != VALIDATION
        self._outputs = outputs
        self._grams = np.zeros((VALIDATION + 1, len(groups), len(groups)))
        self._moments = np.zeros((VALIDATION + 1, len(groups), outputs.shape[1]))
        for k, rows in enumerate(self._rows[:FOLDS]):
            part = inputs[rows].astype(float)
            self._grams[k], self._moments[k] = part.T @ part, part.T @ outputs[rows]
        np.subtract(self._grams.sum(axis=0), self._grams, out=self._grams)  # each without its own fold
        # A column far smaller than the others of its group is not blown up to their size.
        size = np.diag(self._grams[-1])
        self._size = size + 1e-2 * np.bincount(groups, size)[groups] / np.bincount(groups)[groups] + 1e-30

    def candidates(self, used: Array) -> list[Candidate]:
        """The fits on the columns in `used`: of least squares, and of Huber's loss."""
        columns, ridge = self._evidence(np.flatnonzero(used))
        moments = self._moments[:, columns]
        factors = [_factor(gram, columns, ridge) for gram in self._grams]
        parts = [self._inputs[rows].take(columns, axis=1) for rows in self._rows]

        def solve(moments: Array) -> Candidate:
            weight, held_out = np.zeros(self._moments.shape[1:]), np.empty_like(self._outputs)
            for factor, own, part, rows in zip(factors, moments, parts, self._rows):
                weight[columns] = cho_solve(factor, moments.sum(axis=0) - own, check_finite=False)
                held_out[rows] = part @ weight[columns].astype(np.float32)
            return Candidate(weight, held_out)

        # Huber's method of modified residuals needs no new factors: outliers are pulled in, and fitted again.
        robust = moments.copy()
        for _ in range(ROBUST_PASSES):
            weight = cho_solve(factors[-1], robust.sum(axis=0), check_finite=False).astype(np.float32)
            misses = [self._outputs[rows] - part @ weight for rows, part in zip(self._rows[:FOLDS], parts)]
            sizes = [np.linalg.norm(miss, axis=1, keepdims=True) + 1e-30 for miss in misses]
            limit = OUTLIER * np.median(np.concatenate(sizes))
            for k, (part, miss, size) in enumerate(zip(parts, misses, sizes)):
                robust[k] = moments[k] - part.T @ (miss * np.maximum(1 - limit / size, 0)).astype(np.float32)
        return [solve(moments), solve(robust)]

    def _evidence(self, columns: Array) -> tuple[Array, Array]:
        """The columns that say something, and the ridge on each."""
        moments, total = self._moments.sum(axis=0), float(np.sum(self._outputs[self._known] ** 2)) + 1e-30
        strengths = np.full(self._groups.max() + 1, STRENGTHS[1])
        for _ in range(EVIDENCE_PASSES):
            groups, size, own = self._groups[columns], self._size[columns], moments[columns]
            ridge = strengths[groups] * size
            factor = _factor(self._grams[-1], columns, ridge)
            weight = cho_solve(factor, own, check_finite=False)
            inverse = lapack.dtrtri(factor[0], lower=True, overwrite_c=True)[0]
            used = np.maximum(1 - ridge * np.einsum("ij,ij->j", inverse, inverse), 1e-9)  # γ
            squares = np.sum(weight**2, axis=1)
            unexplained = max(total - np.sum(weight * own) - ridge @ squares, 1e-9 * total)
            noise = unexplained / max(self._known.sum() / self._overlap - used.sum(), 1.0)
            used, squares = (np.bincount(groups, each, len(strengths)) for each in (used, size * squares))
            wanted = noise * used / (squares + 1e-100)
            dropped = (used < min(LEAST_USED, used.max())) & (wanted > strengths)
            columns, strengths = columns[~dropped[groups]], np.clip(wanted, STRENGTHS[0], STRENGTHS[2])
        return columns, strengths[self._groups[columns]] * self._size[columns]


def _factor(gram: Array, columns: Array, ridge: Array) -> tuple[Array, bool]:
    """The Cholesky factor of a block of `gram` plus a ridge, for `cho_solve`."""
    block = gram.take(columns, axis=0).take(columns, axis=1)
    block.flat[:: len(columns) + 1] += ridge
    return cholesky(block.T, lower=True, overwrite_a=True, check_finite=False), True


def blend(misses: list[Array]) -> Array:
    """The shares, none negative and 1 in all, in which predictors with these errors err least together."""
    columns = np.stack([miss.ravel() for miss in misses], axis=1)
    if not columns.any():
        return np.eye(1, len(misses)).ravel()
    columns = np.r_[columns / np.linalg.norm(columns, axis=0).max(), np.ones((1, len(misses)))]
    shares: Array = nnls(columns, np.arange(len(columns)) == len(columns) - 1)[0]
    shares /= shares.sum()
    return shares

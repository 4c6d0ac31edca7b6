r"""Levenberg-Marquardt for a model that can run many sets of parameters at once.

It minimises :math:`\sum \rho(r(w) / \sigma) / N + |w|^2`, where :math:`w` counts in prior standard
deviations, :math:`\rho` is the pseudo-Huber loss, :math:`\sigma` comes from the residuals, and :math:`N`
residuals count as one observation. Each iteration meets rows of its own.
"""

from collections.abc import Callable

import numpy as np

from jfm_rt.arrays import Array

# Residuals (P, N) of P sets of parameters (P, W).
Residuals = Callable[[Array], Array]

DAMPINGS = np.array([1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0])
DIFFERENCE = 0.005  # long enough to step over friction's kinks, and over float32's rounding
OUTLIER = 3.0  # in median residuals
OVERLAP = 64


def improved(w: Array, residuals: Residuals, random: np.random.Generator) -> tuple[Array, float]:
    """One iteration, which tries all dampings side by side and never makes these residuals worse.

    Returns the new `w`, and the residuals' scale before it.
    """
    steps = DIFFERENCE * random.choice([-1, 1], len(w))
    with np.errstate(all="ignore"):  # an unstable candidate simply loses
        found = residuals(np.vstack([w, w + np.diag(steps)]))
        misses, scale = found[0], OUTLIER * float(np.median(np.abs(found[0]))) + 1e-9
        weights = (1 + (misses / scale) ** 2) ** -0.25 / scale / OVERLAP**0.5
        slopes = np.nan_to_num((found[1:] - misses) * weights / steps[:, None].astype(found.dtype))
        curvature, gradient = (slopes @ slopes.T).astype(float), slopes @ (misses * weights) + w
        damped = curvature + np.eye(len(w)) * (1 + DAMPINGS[:, None, None] * np.diag(curvature))
        candidates = np.vstack([w, w - np.linalg.solve(damped, gradient[:, None])[..., 0]])
        losses = 2 * np.sqrt(1 + (residuals(candidates) / scale) ** 2).sum(axis=1, dtype=float) / OVERLAP
    return candidates[np.nan_to_num(losses + (candidates**2).sum(axis=1), nan=np.inf).argmin()], scale

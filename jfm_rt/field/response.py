"""How first-order lags answer a plan of goals. The learned response and its fallback both build on it."""

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.files import Schema

# Four lags in a row, as shares of the time by which the pose trails goals, stand for servo, finger and delay.
LAG_SHARES = (0.46, 0.27, 0.17, 0.10)
CELL_SHARE = 0.27  # likewise, the length of a plan's cell
CELLS = 9


class ResponseSpec(Schema):
    """The "response" network maps rows [memory | plan (K, m)] to [motion (K, d) | gain (K d, K m)]."""

    cell_s: float
    error: list[float]  # its RMS error on validation data at the end of each of the K cells


def cascade(lags: Array) -> Array:
    """The weights with which lags side by side add up to the same lags in a row (partial fractions)."""
    return np.array([np.prod(lag / (lag - np.delete(lags, i))) for i, lag in enumerate(lags)])


def lag_response(lags: Array, cell: float, cells: int) -> tuple[Array, Array]:
    """(A, B), shapes (K, K, L) and (K, L): by the end of cell j, lag l has moved by A[j,:,l]·u - B[j,l]·w,
    where u is the plan and w the lag's value now."""
    waited = cell * np.maximum(np.arange(1, cells + 1)[:, None] - np.arange(cells + 1), 0)
    arrived = -np.expm1(-waited[..., None] / lags)
    return -np.diff(arrived, axis=1), arrived[:, 0]

"""What a learned field has to beat: no motion, a constant Jacobian, and a linear ARX model.

Each is fitted afresh for each task on the training rows, and tuned on the validation rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jfm_rt.arrays import Array
from jfm_training.data import Trial
from jfm_training.tasks import Task, Windows, errors, rmse, windows

RIDGES = (1e-9, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # on features of unit size
ORDERS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 63)
MAX_FEATURES = 1000
TUNING_WINDOWS = 4000


def no_motion(t: Array, q: Array, x: Array, *, goal: Array | None = None) -> Array:
    return np.repeat(x[:, -1:], t.shape[1] - x.shape[1], axis=1)


@dataclass(frozen=True)
class ConstantJacobian:
    r""":math:`x = x_k + J (q - q_k)`."""

    jacobian: Array  # (d, m)

    def __call__(self, t: Array, q: Array, x: Array, *, goal: Array | None = None) -> Array:
        poses: Array = x[:, -1:] + _travel(q, x) @ self.jacobian.T
        return poses

    @classmethod
    def fit(cls, train: list[Trial], validation: list[Trial], task: Task) -> "ConstantJacobian | None":
        """None where no training trial is long enough for `task`."""
        pairs = [(_travel(w.q, w.x), w.truth - w.x[:, -1:]) for w in windows(train, task, history=1)]
        if not pairs:
            return None
        dq, dx = (np.concatenate(part).reshape(-1, part[0].shape[-1]) for part in zip(*pairs))
        shown = _tuning_windows(train, validation, task, 1)
        models = (cls(weights.T) for weights in _ridge_path(dq.T @ dq, dq.T @ dx))
        return min(models, key=lambda model: rmse(errors(model, shown)))


@dataclass(frozen=True)
class Arx:
    """The next pose change as a linear function of the state, the coming Δq, and `order` earlier rows.

    Those rows' poses, servo positions and, where they were recorded, goals all count.
    """

    order: int
    weights: Array  # (features, d)
    uses_goal: bool

    def __call__(self, t: Array, q: Array, x: Array, *, goal: Array | None = None) -> Array:
        known = x.shape[1]
        poses = np.concatenate([x, no_motion(t, q, x)], axis=1)
        for row in range(known, t.shape[1]):
            features = _features(q, poses[:, :row], goal if self.uses_goal else None, self.order)
            poses[:, row] = poses[:, row - 1] + features @ self.weights
        return poses[:, known:]

    @classmethod
    def fit(cls, train: list[Trial], validation: list[Trial], task: Task) -> "Arx | None":
        """A direct regression for the task's stride, with the order and ridge that do best on `task`."""
        uses_goal = all(trial.goal is not None for trial in [*train, *validation])
        d, m = train[0].x.shape[1], train[0].q.shape[1]
        per_row = d + m * (1 + uses_goal)
        orders = [order for order in ORDERS if order * per_row <= MAX_FEATURES]

        def regression(shown: list[Windows] | Iterator[Windows]) -> tuple[Array, Array]:
            pairs = [
                (_features(w.q, w.x, w.goal if uses_goal else None, orders[-1]), w.truth[:, 0] - w.x[:, -1])
                for w in shown
            ]
            return np.concatenate([f for f, _ in pairs]), np.concatenate([dx for _, dx in pairs])

        if not (shown := _tuning_windows(train, validation, task, ORDERS[-1] + 1)) or not task.fits(train):
            return None
        features, dx = regression(windows(train, replace(task, ahead=1), history=ORDERS[-1] + 1))
        gram, moments = features.T @ features, features.T @ dx
        widths = [len(gram) - (orders[-1] - order) * per_row for order in orders]
        models = [
            cls(order, weights, uses_goal)
            for order, width in zip(orders, widths)
            for weights in _ridge_path(gram[:width, :width], moments[:width])
        ]
        if task.ahead == 1:
            features, dx = regression(shown)
            return min(models, key=lambda model: rmse(features[:, : len(model.weights)] @ model.weights - dx))
        with np.errstate(over="ignore", invalid="ignore"):  # an unstable candidate simply loses
            return min(models, key=lambda model: np.nan_to_num(rmse(errors(model, shown)), nan=np.inf))


def _travel(q: Array, x: Array) -> Array:
    """Servo motion since the last known row, shape (B, N - K, m)."""
    travel: Array = q[:, x.shape[1] :] - q[:, x.shape[1] - 1, None]
    return travel


def _features(q: Array, x: Array, goal: Array | None, order: int) -> Array:
    """For the row after x's last. A lower order's features are a prefix; missing history repeats row 0."""
    k = x.shape[1] - 1
    earlier = np.maximum(k - np.arange(1, order + 1), 0)
    now = [np.ones((len(x), 1)), x[:, k], q[:, k], q[:, k + 1] - q[:, k]]
    past = [x[:, earlier] - x[:, k, None], q[:, earlier] - q[:, k, None]]
    if goal is not None:
        now.append(goal[:, k] - q[:, k])
        past.append(goal[:, earlier] - q[:, earlier])
    return np.concatenate([*now, np.concatenate(past, axis=2).reshape(len(x), -1)], axis=1)


def _ridge_path(gram: Array, moments: Array) -> Iterator[Array]:
    """The regression weights for each of RIDGES, from one eigendecomposition."""
    size = np.sqrt(np.diag(gram))[:, None]
    size[size == 0] = 1.0
    values, vectors = np.linalg.eigh(gram / size / size.T)
    projected = vectors.T @ (moments / size)
    return (vectors @ (projected / (values[:, None] + ridge)) / size for ridge in RIDGES)


def _tuning_windows(train: list[Trial], validation: list[Trial], task: Task, history: int) -> list[Windows]:
    return list(
        windows(validation if task.fits(validation) else train, task, limit=TUNING_WINDOWS, history=history)
    )

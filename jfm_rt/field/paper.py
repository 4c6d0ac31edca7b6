r"""The paper's field :math:`J(x_\tau, x_t, q_t)`, pointwise (Eq. 6) or integrated (Eq. 7)."""

from collections.abc import Callable, Sequence

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.base import Anchor, JacobianQuery
from jfm_rt.field.info import FingerInfo
from jfm_rt.field.network import BoundNetwork, Network
from jfm_rt.field.parameters import Parameters

SUBSTEPS = 8


class PaperField:
    """Its network "jacobian" maps rows [x_τ, x_t, q_t] to J, shape (d, m), flattened by rows."""

    mechanics: Parameters | None = None

    def __init__(self, info: FingerInfo, networks: Callable[[str], Network]) -> None:
        self.info, self._network = info, networks("jacobian")
        self._shape = len(info.pose), len(info.servos)

    def jacobian(self, x_tau: Array, x_t: Array, q_t: Array) -> Array:
        """Shape (B, d, m)."""
        return self._network(np.concatenate([x_tau, x_t, q_t], axis=1)).reshape(-1, *self._shape)

    def predict(
        self, t: Array, q: Array, x: Array, *, substeps: int | None, anchor: Anchor, goal: Array | None
    ) -> Array:
        """Euler steps along the straight line between servo positions. Time and goals play no part."""
        substeps = substeps or SUBSTEPS
        pose, poses = x[:, -1], []
        for row in range(x.shape[1], t.shape[1]):
            x_t, q_t = pose, q[:, row - 1]
            dq = (q[:, row] - q_t) / substeps
            for _ in range(substeps):
                pose = pose + np.einsum("bdm,bm->bd", self.jacobian(pose, x_t, q_t), dq)
                if anchor == "moving":
                    x_t, q_t = pose, q_t + dq
            poses.append(pose)
        return np.stack(poses, axis=1)

    def query(self) -> JacobianQuery:
        bound = BoundNetwork(self._network)
        jacobian: Array = bound.output.reshape(self._shape)

        def query(dt: float, q: Sequence[float], x: Sequence[float]) -> Array:
            bound.input[:] = [*x, *x, *q]
            bound.run()
            return jacobian

        return query

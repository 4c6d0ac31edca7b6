r"""Cuts an error down to the part that the tendons can close.

Tendons only pull, and only up to their cap. With :math:`C` the pose per load, the nearest pose in reach is

.. math:: x + C\,\Delta s, \qquad \Delta s = \arg\min_{0 \le s + \Delta s \le s_{max}} \|C \Delta s - e\|^2

A controller that aimed at the rest too would count on slack tendons to push, and settle further away.
"""

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.control.linear import LinearFinger
from jfm_rt.control.qp import BoxQP

MARGIN = 0.06  # a load this near either end counts as being there, whatever the gauge's noise
LEAN = 0.03  # load still asked for beyond an end, so that the tendon rests against its bound, not near it
RIDGE = 1e-4


class Reach:
    def __init__(self, finger: LinearFinger) -> None:
        self._bending = bending = finger.bending
        self._most = finger.most_load
        scale = float(np.mean(bending**2)) * len(bending) + 1e-12
        self._hessian = bending.T @ bending + RIDGE * scale * np.eye(bending.shape[1])
        self._qp = BoxQP(bending.shape[1], scale=scale, tolerance=1e-4)
        # Errors smaller than this are within reach at any load.
        self._small = (LEAN / (np.linalg.norm(np.linalg.pinv(bending, rcond=0.02), 2) + 1e-12)) ** 2
        self._unloaded = np.eye(len(bending)) - bending @ np.linalg.pinv(bending, rcond=0.02)

    def beyond(self, error: Array, loads: list[float]) -> Array | float:
        """The part of `error` (d,) that is out of reach from these loads (m,)."""
        if error.dot(error) < self._small:
            return 0.0
        load = np.array(loads)
        lower, upper = np.minimum(MARGIN - load, 0) - LEAN, np.maximum(self._most - MARGIN - load, 0) + LEAN
        change = self._qp.solve(self._hessian, -error.dot(self._bending), lower, upper)
        if change is None:
            return 0.0
        # What no load moves at all is left in: the forecast knows those directions better than C does.
        rest: Array = error - self._bending.dot(change) - self._unloaded.dot(error)
        return rest

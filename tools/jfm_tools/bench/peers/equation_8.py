"""The paper's controller, on any Jacobian field."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.estimation.state import State
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.targets.target import Target
from jfm_tools.bench.peers.follower import Follower
from jfm_tools.bench.peers.tuning import Peer, Weight

Jacobian = Callable[[float, Sequence[float], Sequence[float]], Array]


class Equation8(Follower):
    r"""Its target is taken some lags ahead, the best that it can make of a known trajectory.

    .. math:: \min \|J(q, x)\,\Delta g - k\,(r(t + T) - x)\|^2 + \lambda^2 \|\Delta g\|^2

    Args:
        gain: :math:`k`, as the error closed per lag of the loop.
        damping: :math:`\lambda`, relative to the size of the calibrated Jacobian.
        aim: :math:`T`, in lags of the finger.
        jacobian: :math:`J` from dt, q and x, shape (d, m).
    """

    name = "paper's field with Eq. 8"

    def __init__(
        self,
        rig: Rig,
        calibration: Calibration,
        target: Target,
        gain: float,
        damping: float,
        aim: float,
        *,
        jacobian: Jacobian,
    ) -> None:
        super().__init__(rig, calibration, target)
        self.look, self._jacobian = np.array([aim * self.lag]), jacobian
        self._share = gain * self.period / self.loop_lag
        self._ridge = (damping * self.size) ** 2 * np.eye(len(rig.tendons))

    @classmethod
    def on(cls, rig: Rig, calibration: Calibration, jacobian: Jacobian) -> Peer:
        weights = Weight(0.6, 1.5), Weight(0.05, 2.0), Weight(1.5, 1.4)
        return Peer(partial(cls, rig, calibration, jacobian=jacobian), weights)

    def law(self, state: State, ahead: Array) -> tuple[Array, Array]:
        jacobian = self._jacobian(state.dt, state.q, state.x)
        hessian = jacobian.T @ jacobian + self._ridge
        return np.linalg.solve(hessian, self._share * jacobian.T @ (ahead[0] - state.x)), hessian

"""What an engineer would tune by hand: PI through a constant Jacobian, and feed-forward with a lead."""

from functools import partial

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.estimation.state import State
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.targets.target import Target
from jfm_tools.bench.peers.follower import Follower
from jfm_tools.bench.peers.tuning import Peer, Weight

FITTED_OVER_S = 0.3


class PiLead(Follower):
    r"""The error :math:`e` is against the target of one glove delay ago. Damped least squares solves

    .. math:: J \Delta g = \Delta r(t + T) + k_i e\,\Delta t + k_p \Delta e

    Args:
        gain: :math:`k_i`, as the error closed per lag of the loop.
        damping: Relative to the Jacobian's size.
        proportional: :math:`k_p`.
        lead: :math:`T`, in lags of the finger.
        blend: Where :math:`J` lies between the calibrated Jacobian (0) and `recorded` (1), or beyond.
        recorded: A Jacobian that was fitted to a recording, shape (d, m).
    """

    name = "PI + lead"

    def __init__(
        self,
        rig: Rig,
        calibration: Calibration,
        target: Target,
        gain: float,
        damping: float,
        proportional: float,
        lead: float,
        blend: float = 0.0,
        *,
        recorded: Array | float = 0.0,
    ) -> None:
        super().__init__(rig, calibration, target)
        jacobian = (1 - blend) * np.array(calibration.fingers[0].jacobian) + blend * recorded
        self.look = np.array([-self.delay, lead * self.lag])
        self._integral = gain * self.period / self.loop_lag
        self._proportional = proportional
        ridge = (damping * self.size) ** 2 * np.eye(len(rig.tendons))
        self._hessian = jacobian.T @ jacobian + ridge
        self._inverse = np.linalg.solve(self._hessian, jacobian.T)
        self._before: Array | None = None

    @classmethod
    def fitted(cls, rig: Rig, calibration: Calibration, recording: dict[str, Array]) -> Peer:
        weights = (
            Weight(1.5, 1.4),
            Weight(0.02, 2.0),
            Weight(0.7, 1.4),
            Weight(1.4, 1.25),
            Weight(0.5, 0.5, True),
        )
        return Peer(
            partial(cls, rig, calibration, recorded=fit_jacobian(rig, calibration, recording)), weights
        )

    def law(self, state: State, ahead: Array) -> tuple[Array, Array]:
        error = ahead[0] - state.x
        now = ahead[1] + self._proportional * error
        change, self._before = 0 if self._before is None else now - self._before, now
        return self._inverse @ (change + self._integral * error), self._hessian


def fit_jacobian(rig: Rig, calibration: Calibration, recording: dict[str, Array]) -> Array:
    """Least squares from changes of the goals to those of the pose one lag later, shape (d, m)."""
    late = round((calibration.fingers[0].lag_s + calibration.glove.delay_s) * rig.rate_hz)
    span = round(FITTED_OVER_S * rig.rate_hz)
    goals, poses = (recording[name] for name in ("command/position", "hand_pose/pose"))
    moved = (poses[span:] - poses[:-span])[late:]
    fitted: Array = np.linalg.lstsq((goals[span:] - goals[:-span])[: len(moved)], moved)[0]
    return fitted.T

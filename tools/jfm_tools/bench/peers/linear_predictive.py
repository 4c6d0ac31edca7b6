"""Linear predictive control, from one causal ridge regression for each step of the horizon."""

from collections import deque
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jfm_rt.arrays import Array
from jfm_rt.estimation.state import State
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.targets.target import Target
from jfm_tools.bench.peers.follower import Follower
from jfm_tools.bench.peers.tuning import Peer, Weight

HISTORY, HORIZON_S = 14, 0.24


def _features(rows: Array) -> Array:
    """From rows (..., HISTORY, n) of goals, servo positions and pose: their changes, the last, and a 1."""
    changes, last = np.diff(rows, axis=-2).reshape(*rows.shape[:-2], -1), rows[..., -1, :]
    return np.concatenate([changes, last, np.ones_like(last[..., :1])], axis=-1)


class Regressions:
    r"""The pose :math:`k` ticks on, from the history :math:`h` and the steps of the goals until then:

    .. math:: x_{t+k} - x_t = A_k h_t + \sum_{j<k} B_{kj} \Delta g_{t+j}
    """

    def __init__(self, rig: Rig, recording: dict[str, Array]) -> None:
        goals, poses = recording["command/position"], recording["hand_pose/pose"]
        self.horizon, self._m, self._d = round(HORIZON_S * rig.rate_hz), goals.shape[1], poses.shape[1]
        # A row's goal was sent after its samples were read, so a tick knows only the one before.
        rows = np.c_[goals[:-1], recording["joint_states/position"][1:], poses[1:]]
        windows = sliding_window_view(rows, HISTORY + self.horizon, axis=0).swapaxes(1, 2)
        steps = np.diff(windows[:, HISTORY - 1 :, : self._m], axis=1).reshape(len(windows), -1)
        inputs = np.c_[_features(windows[:, :HISTORY]), steps]
        moved = windows[:, HISTORY:, -self._d :] - windows[:, HISTORY - 1 : HISTORY, -self._d :]
        self._gram, self._cross = inputs.T @ inputs, inputs.T @ moved.reshape(len(windows), -1)

    def fit(self, ridge: float) -> tuple[Array, Array]:
        """A and B, stacked over the horizon. `ridge` is a share of each input's sum of squares."""
        gram, weights = self._gram + ridge * np.diag(np.diag(self._gram)), np.zeros_like(self._cross)
        known = len(gram) - self.horizon * self._m
        for k in range(self.horizon):
            causal, step = known + (k + 1) * self._m, slice(k * self._d, (k + 1) * self._d)
            weights[:causal, step] = np.linalg.solve(gram[:causal, :causal], self._cross[:causal, step])
        return weights[:known].T, weights[known:].T


class LinearPredictive(Follower):
    r"""Takes the first step of the plan that minimises

    .. math:: \sum_k \|x_{t+k} - r(t + k\,\Delta t - D)\|^2
              + w_v^2 \|\Delta g_k\|^2 + w_a^2 \|\Delta^2 g_k\|^2

    Args:
        speed: :math:`w_v`, relative to the size of the calibrated Jacobian.
        acceleration: :math:`w_a`, likewise.
        ridge: Of the regressions.
        allowance: :math:`D`, in delays of the glove.
    """

    name = "linear predictive"

    def __init__(
        self,
        rig: Rig,
        calibration: Calibration,
        target: Target,
        speed: float,
        acceleration: float,
        ridge: float,
        allowance: float,
        *,
        regressions: Regressions,
    ) -> None:
        super().__init__(rig, calibration, target)
        self._m = m = len(rig.tendons)
        self.look = self.period * np.arange(1, regressions.horizon + 1) - allowance * self.delay
        self._free, forced = regressions.fit(ridge)
        size, each = self.size, np.eye(forced.shape[1])
        bend = acceleration * size * (each - np.eye(len(each), k=-m))
        first = np.linalg.inv(forced.T @ forced + (speed * size) ** 2 * each + bend.T @ bend)[:m]
        self._feedback, self._momentum = first @ forced.T, (acceleration * size) ** 2 * first[:, :m]
        self._hessian = np.linalg.inv(first[:, :m])  # with the later steps free to make up for the first
        self._rows = deque[list[float]](maxlen=HISTORY)

    @classmethod
    def fitted(cls, rig: Rig, calibration: Calibration, recording: dict[str, Array]) -> Peer:
        weights = Weight(0.15, 3.0), Weight(2.0, 2.0), Weight(0.04, 3.0), Weight(1.0, 0.25, True)
        return Peer(partial(cls, rig, calibration, regressions=Regressions(rig, recording)), weights)

    def law(self, state: State, ahead: Array) -> tuple[Array, Array]:
        self._rows.extend([state.goal + state.q + state.x] * (1 if self._rows else HISTORY))
        rows, m = np.array(self._rows), self._m
        miss = (ahead - state.x).ravel() - self._free @ _features(rows)
        return self._feedback @ miss + self._momentum @ (rows[-1, :m] - rows[-2, :m]), self._hessian

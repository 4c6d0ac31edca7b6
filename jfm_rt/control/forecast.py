r"""Two ways to say what a plan of goals will do: the learned response, and a Jacobian behind a lag.

A plan :math:`u` holds the mean goal in each of K coming cells of equal length, shape (K, m). A forecast is
the motion :math:`y` from the present pose at the end of each cell, shape (K, d), with its gain
:math:`G = \partial y / \partial u`, shape (K d, K m).
"""

from collections.abc import Sequence

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.memory import LiveMemory, Memory
from jfm_rt.field.network import BoundNetwork, Network
from jfm_rt.field.response import LAG_SHARES, cascade, lag_response


class LaggedJacobian:
    """The finger as a Jacobian behind first-order lags in a row. Crude, but never far wrong."""

    def __init__(self, cell: float, cells: int, lag: float, goal: Sequence[float]) -> None:
        self._lags = lag * np.array(LAG_SHARES)
        from_cells, from_lags = lag_response(self._lags, cell, cells)
        weights = cascade(self._lags)
        self._cells, self._pending = from_cells @ weights, from_lags * weights
        self._followed = np.tile(goal, (len(self._lags), 1))

    def advance(self, dt: float, goal: Array) -> None:
        self._followed -= np.expm1(-dt / self._lags)[:, None] * (goal - self._followed)

    def forecast(self, jacobian: Array, plan: Array) -> tuple[Array, Array]:
        servos = self._cells @ plan - self._pending @ self._followed
        gain = self._cells[:, None, :, None] * jacobian[:, None, :]
        return servos @ jacobian.T, gain.reshape(-1, plan.size)


class LearnedResponse:
    def __init__(self, memory: Memory, network: Network, cells: int) -> None:
        self._network = BoundNetwork(network)
        rows = self._network.input
        self._memory = LiveMemory(memory, rows[: memory.width])
        self._plan = rows[memory.width :].reshape(cells, -1)
        self._output = np.zeros(len(self._network.output))
        motion, gain = np.split(self._output, [cells * memory.d])
        self._forecast = motion.reshape(cells, -1), gain.reshape(len(motion), -1)

    def forecast(self, dt: float, signals: list[float], plan: Array) -> tuple[Array, Array]:
        """Take in this tick's [q, x, goal]. The arrays returned are overwritten by the next call."""
        self._memory.advance(dt, signals)
        self._plan[...] = plan
        self._network.run()
        self._output[...] = self._network.output
        return self._forecast

"""The field of a calibrated finger: its learned mechanics, run along a history."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg.lapack import sgesv

from jfm_rt.arrays import Array
from jfm_rt.field.base import Anchor, JacobianQuery
from jfm_rt.field.graph import trace
from jfm_rt.field.info import FingerInfo
from jfm_rt.field.mechanics import STEP_S, Finger, Mechanics, Servos, within
from jfm_rt.field.network import BoundNetwork, Network
from jfm_rt.field.parameters import Parameters

if TYPE_CHECKING:
    import onnx

SLOPE_ROWS = 3  # that tell how the servos were turning at the start
PASSING, FADED_S = 0.1, 1.0  # the most that creep leaves unexplained [rad], and how soon a history tells it
LONGEST_ROW_S = 1.0  # by when a finger has settled


def step_graph(parameters: Parameters) -> "onnx.GraphProto":
    """The network "step". It maps rows [state | goal | q | θ | dt | felt | waited] to the state `dt` later.

    `felt` is 1 where q was measured, and `waited` is the time since the last θ, or 0 where there is none.
    """
    mechanics = Mechanics(parameters)
    m, n, drive = mechanics.m, mechanics.n, mechanics.drive
    sizes = [len(each) for each in mechanics.at_rest(np.zeros((m, 1)), np.zeros((n, 1)))]
    ends = np.cumsum([*sizes, m, m, m, m, n, 1, 1, 1]).tolist()

    def step(rows: Array) -> list[Array]:
        columns = rows.T
        *state, turning, yielded, goal, q, angle, dt, felt, waited = map(
            columns.__getitem__, map(slice, [0, *ends], ends)
        )
        finger = Finger(*state)
        servos = drive.advance(Servos(finger.q, turning, yielded), goal, finger.load, dt)
        servos = drive.correct(servos, felt * q + (1 - felt) * servos.q, dt)
        finger = mechanics.correct(mechanics.advance(finger, servos.q, dt), angle, waited)
        return [np.concatenate([*finger, servos.speed, servos.unexplained]).T]

    return trace(step, [("batch", ends[-1])])


class MechanicsField:
    """One finger of a model of kind "mechanics"."""

    def __init__(self, info: FingerInfo, networks: Callable[[str], Network]) -> None:
        self.info, self._step = info, networks("step")
        self._to_pose = np.array(info.params["to_pose"], float).reshape(len(info.pose), -1)
        self._to_joints = np.linalg.pinv(self._to_pose)
        self._equations = Mechanics(Parameters.read(info.params, m=len(info.servos), n=len(self._to_joints)))
        self.mechanics: Parameters | None = self._equations.parameters

    def predict(
        self, t: Array, q: Array, x: Array, *, substeps: int | None, anchor: Anchor, goal: Array | None
    ) -> Array:
        """It always integrates in its own short steps, and q leaves goals nothing to add."""
        return self.forecast(t, q, x, q)

    def forecast(self, t: Array, q: Array, x: Array, goal: Array) -> Array:
        """As `predict`, but q may end with x. From there on the servos follow `goal`."""
        known, n, angles = x.shape[1], len(self._to_joints), x @ self._to_joints.T
        last = min(q.shape[1] - 1, SLOPE_ROWS)
        turning = (q[:, last] - q[:, 0]).T / (t[:, last] - t[:, 0]).clip(STEP_S)
        state = np.concatenate(
            [*self._equations.found(q[:, 0].T, turning, angles[:, 0].T), turning, 0 * turning]
        ).T
        found, nothing = [], np.zeros((len(t), 1))
        for row, dt in enumerate(np.diff(t, axis=1).clip(max=LONGEST_ROW_S).T[..., None], 1):
            if row == known:
                self._let_fade(state, t[:, row - 1] - t[:, 0])
            felt, steps = row < q.shape[1], np.ceil(dt / STEP_S - 0.05).clip(1)
            seen = angles[:, min(row, known - 1)]
            start, end = (q[:, row - 1], q[:, row]) if felt else (q[:, 0], q[:, 0])
            for done in range(1, int(steps.max()) + 1):
                servos, waited = start + (end - start) * (done / steps), dt * (done == steps) * (row < known)
                given = goal[:, row - 1], servos, seen, dt / steps, nothing + felt, waited
                state = np.where(done <= steps, self._step(np.concatenate([state, *given], axis=1)), state)
            if row >= known:
                found.append(state[:, :n].copy())
        # No finger gets further from its range than the width of that.
        low, high = self._equations.parameters.low.T, self._equations.parameters.high.T
        predicted = np.stack(found, axis=1).clip(2 * low - high, 2 * high - low)
        poses: Array = x[:, -1:] + (predicted - angles[:, -1:]) @ self._to_pose.T
        return poses

    def _let_fade(self, state: Array, history_s: Array) -> None:
        """What a short history leaves unexplained is mostly creep from before it, and fades like that."""
        p, n = self._equations.parameters, self._equations.n
        relaxed, unexplained = (
            state.T[n * i : n * i + n] for i in map(Finger._fields.index, ("relaxed", "unexplained"))
        )
        fading = within(unexplained, PASSING * np.diag(p.spring)[:, None]) * np.exp(-history_s / FADED_S)
        unexplained -= fading
        relaxed += fading / p.relaxation

    def query(self) -> JacobianQuery:
        bound = BoundNetwork(self._sensitivities)
        stiffness, pulling = np.split(bound.outputs[0], [len(self._to_joints)], axis=1)

        def query(dt: float, q: Sequence[float], x: Sequence[float]) -> Array:
            bound.input[...] = [*q, *x]
            bound.run()
            jacobian: Array = self._to_pose.dot(sgesv(stiffness, pulling)[2])
            return jacobian

        return query

    @cached_property
    def _sensitivities(self) -> Network:
        def traced(q: Array, x: Array) -> list[Array]:
            return [self._equations.sensitivities(q, self._to_joints @ x)]

        return Network.of(traced, [(self._equations.m, 1), (len(self._to_pose), 1)])

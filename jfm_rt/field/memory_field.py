"""The field for any tendon robot: steps that depend on the remembered past."""

from collections.abc import Callable, Sequence

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.base import Anchor, JacobianQuery
from jfm_rt.field.info import FingerInfo
from jfm_rt.field.memory import LiveMemory
from jfm_rt.field.network import Network
from jfm_rt.field.parameters import Parameters
from jfm_rt.field.stepping import MemoryFieldParams, RolloutState, Stepper

MAX_SUBSTEPS = 64
SETTLED_S = 0.16  # long enough for a finger to follow, and short enough for J to be local
PROBE = 0.02  # of a servo's training range: how far J's central differences move it


def goal_in_force(q: Array, goal: Array | None) -> Array:
    """Per row, the goal that the servos followed on the way to it: the one sent a row earlier."""
    return q if goal is None else np.concatenate([goal[..., :1, :], goal[..., :-1, :]], axis=-2)


class MemoryField:
    """One finger of a model of kind "memory": a recurrent state (`Memory`) and the network that reads it."""

    mechanics: Parameters | None = None

    def __init__(self, info: FingerInfo, networks: Callable[[str], Network]) -> None:
        self.info, self.params = info, MemoryFieldParams.model_validate(info.params)
        self._stepper = Stepper(self.params, len(info.servos), np.array(info.pose_range))
        self.memory, self._network = self._stepper.memory, networks("step")

    def predict(
        self, t: Array, q: Array, x: Array, *, substeps: int | None, anchor: Anchor, goal: Array | None
    ) -> Array:
        """The network has learnt whole finite steps, so by default only longer ones are subdivided."""
        stepper, known = self._stepper, x.shape[1]
        dt, goal = stepper.clock(np.diff(t, axis=1)), goal if stepper.takes_goals else None
        goals = goal_in_force(q, goal)
        signals = np.concatenate([q[:, :known], x, goals[:, :known]], axis=2)
        memory, gains = self.memory.start(signals[:, 0]), None
        for row in range(1, known):
            if gains is None or not np.allclose(dt[:, row - 1], dt[:, row - 2], rtol=1e-6, atol=0):
                gains = self.memory.gains(dt[:, row - 1])
            memory = self.memory.advance(memory, signals[:, row], gains)
        zero = np.zeros(len(t))
        ago = np.c_[zero, dt[:, : known - 1][:, ::-1].cumsum(axis=1)]
        line = stepper.delay_line(ago, signals[:, ::-1])
        spacing = dt[:, known - 2] if known > 1 else zero
        state = RolloutState(memory, line, ago[:, -1], spacing, zero, np.full(len(t), goal is not None))
        poses = []
        for row in range(known, t.shape[1]):
            needed = np.minimum(np.ceil(dt[:, row - 1] / (1.1 * stepper.spans[-1])), MAX_SUBSTEPS)
            counts = needed if substeps is None else np.full(len(t), substeps)
            state, pose = stepper.integrate(
                self._network, state, q[:, row], goals[:, row], dt[:, row - 1], counts
            )
            poses.append(pose)
        return np.stack(poses, axis=1)

    def query(self) -> JacobianQuery:
        """Central differences of the servo map; in a file that has none, of the step.

        A step's own ∂Δx/∂Δq can be far too small, since the past of a smooth motion predicts it with no help
        from Δq. The map never sees a pose, so all that it predicts is caused by the servos.
        """
        stepper, m, d = self._stepper, self._stepper.m, self._stepper.d
        ranges = np.ptp(self.info.servo_range, axis=0)
        probes = PROBE * np.where(ranges > 0, ranges, ranges.max())
        moves, span = (
            np.r_[np.diag(probes), -np.diag(probes)],
            np.full(2 * m, max(SETTLED_S, stepper.spans[0])),
        )
        values, zero = np.zeros(self.memory.width, np.float32), np.zeros(2 * m)
        live = LiveMemory(self.memory, values)
        line = np.zeros((2 * m, self.params.taps + 1, stepper.delayed))  # the map does not read it
        state = RolloutState(np.broadcast_to(values, (2 * m, len(values))), line, zero, zero, zero, zero)

        def query(dt: float, q: Sequence[float], x: Sequence[float]) -> Array:
            live.advance(dt, [*q, *x, *q])
            poses = self._network(stepper.rows(state, values[:m] + moves, state.memory[:, :m], span))[:, -d:]
            jacobian: Array = (poses[:m] - poses[m:]).T / (2 * probes)
            return jacobian

        return query

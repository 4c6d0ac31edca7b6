"""The policy behind `run`: follow a target with a controller."""

from collections.abc import Sequence

import numpy as np

from jfm_rt.calibration import Calibration
from jfm_rt.control.target import Target
from jfm_rt.field.model import Field
from jfm_rt.policy import Policy
from jfm_rt.pose import pose_from_joints
from jfm_rt.rig import Rig
from jfm_rt.state import State

SOFT_START_S = 1.0


class Tracking(Policy):
    """With no target, takes up the slack and holds the pose."""

    def __init__(
        self,
        rig: Rig,
        calibration: Calibration,
        field: Field | None,
        target: Target | None,
        *,
        controller: str,
    ) -> None:
        self._rig, self._source = rig, target
        self._inverses = [
            np.linalg.pinv(
                pose_from_joints(rig)[np.ix_(finger.pose, finger.joints)] @ linear.jacobian, rcond=0.05
            )
            for finger, linear in zip(rig.fingers, calibration.fingers)
        ]

    def start(self, state: State) -> None:
        self.target = state.x

    def receive(self, message: object) -> None:
        if self._source is not None:
            self._source.receive(message)

    def propose(self, state: State) -> Sequence[float] | None:
        if self._source is not None:
            if state.elapsed > self._source.duration:
                return None
            self.target = self._source.now(state) or self.target
        error, goal = np.subtract(self.target or state.x, state.x), np.array(state.goal)
        for finger, inverse in zip(self._rig.fingers, self._inverses):
            goal[finger.tendons] += 6 * state.dt * inverse @ error[finger.pose]
        return np.maximum(goal, np.minimum(0.0, np.array(state.q) - 0.2)).tolist()  # type: ignore[no-any-return]

"""The policy behind `run`: take up the slack, then follow a target with a controller."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.control.base import Controller, Setup
from jfm_rt.control.fallback import predictive
from jfm_rt.control.one_step import OneStep
from jfm_rt.control.qp import Problem, Solver
from jfm_rt.errors import BadInput, DeviceError
from jfm_rt.estimation.state import State
from jfm_rt.field.model import Field
from jfm_rt.loop.policy import Policy
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.targets.reference import Extrapolation, SoftStart
from jfm_rt.targets.target import Target

CONTROLLERS: dict[str, Callable[[Setup], Controller]] = {"predictive": predictive, "one-step": OneStep}
UNUSED_MODEL = (
    "The predictive controller cannot plan with this model, and uses the calibration. For one that it can, "
    "give `jfm train` recordings from `jfm record`. `--controller one-step` uses any model."
)
TAKE_UP_SPEED = 0.5  # share of top speed
UNSOLVED_S = 0.5  # for so long the last goal is held while solves fail


class Tracking(Policy):
    """With no target, or until a live one has spoken, it takes up the slack and stands.

    After a tick, `problem` is the QP that the controller built, and `solution` what OSQP made of it.
    """

    def __init__(
        self,
        rig: Rig,
        calibration: Calibration,
        field: Field | None,
        target: Target | None,
        *,
        controller: str | Callable[[Setup], Controller] = "predictive",
        notices: Sequence[str] = (),
    ) -> None:
        if controller == "predictive" and field and not field.knows_commands:
            notices = [*notices, UNUSED_MODEL]
        if isinstance(controller, str):
            if controller not in CONTROLLERS:
                raise BadInput(
                    f"There is no controller {controller!r}. Use one of: {', '.join(CONTROLLERS)}."
                )
            controller = CONTROLLERS[controller]
        self._source, self._rig, self._notices = target, rig, notices
        self._controller = controller(Setup(rig, calibration, field, lambda text: self.emit("notice", text)))
        self._solvers = {problem: Solver(problem) for problem in self._controller.problems}
        self._look = self._controller.look
        self.problem: Problem | None = None
        self.solution: Array | None = None
        self._extrapolation = Extrapolation(len(rig.pose_names))
        self._soft_start: SoftStart | None = None
        self._followed = self._taut = False
        self._failing_since = self._last_failure = -np.inf

    def start(self, state: State) -> None:
        self._held: Sequence[float] = state.x
        for notice in self._notices:
            self.emit("notice", notice)

    def receive(self, message: Any) -> None:
        if self._source is not None:
            self._source.receive(message)

    def propose(self, state: State) -> Sequence[float] | None:
        source, wanted = self._source, None
        if source is not None:
            if state.elapsed > source.duration:
                return None
            wanted = source.now(state)
        self.target = self._held = target = self._held if wanted is None else wanted
        if not self._taut and (goal := self._take_up(state)):
            return goal
        ahead = self._ahead(state, target) if len(self._look) else self._look
        if not self._followed:
            if wanted is None:
                return state.goal  # feedback would only hunt through the backlash of unloaded gears
            self._followed, self._soft_start = True, SoftStart(state.elapsed, state.x, wanted)
            self._controller.start(state)
        if self._soft_start is not None:
            gap = self._soft_start.gap(state.elapsed + np.r_[0.0, self._look])
            target, ahead = (target + gap[0]).tolist(), ahead + gap[1:] if len(ahead) else ahead
            if state.elapsed > self._soft_start.end:
                self._soft_start = None
        self.problem = problem = self._controller.build(state, target, ahead)
        self.solution = solution = self._solvers[problem].solve()
        return self._unsolved(state) if solution is None else self._controller.goal(state, solution)

    def _ahead(self, state: State, target: Sequence[float]) -> Array:
        known = self._source.ahead(state.elapsed + self._look) if self._source else None
        return (
            self._extrapolation.ahead(state.elapsed, state.dt, target, self._look) if known is None else known
        )

    def _unsolved(self, state: State) -> Sequence[float]:
        """Hold the last goal through a failed solve, unless failures keep coming."""
        if state.elapsed - self._last_failure > UNSOLVED_S / 5:
            self._failing_since = state.elapsed
        self._last_failure = state.elapsed
        if state.elapsed - self._failing_since > UNSOLVED_S:
            raise DeviceError(
                "Controller: its solves keep failing. Train the model again, or run without it."
            )
        self._controller.start(state)
        return state.goal

    def _take_up(self, state: State) -> list[float] | None:
        """The next goal on the way to the taut points; None once there."""
        goal = []
        for last, found, tendon in zip(state.goal, state.tendons, self._rig.tendons):
            slack = min(found.taut, tendon.travel) - last
            goal.append(last + min(slack, TAKE_UP_SPEED * tendon.speed / self._rig.rate_hz) * (slack > 0.02))
        self._taut = goal == state.goal
        return None if self._taut else goal

"""What the tracking policy asks of a controller. One serves all fingers of a hand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from jfm_rt.arrays import Array
from jfm_rt.control.qp import Problem
from jfm_rt.estimation.state import State
from jfm_rt.field.model import Field
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration


@dataclass(frozen=True)
class Setup:
    rig: Rig
    calibration: Calibration
    field: Field | None  # None: there is only what calibration measured
    notify: Callable[[str], None]  # tells the user something


class Controller(Protocol):
    look: Array  # the times from now, in [s], at which it wants to know the target; may be empty
    problems: list[Problem]  # that `build` may return

    def start(self, state: State) -> None:
        """Called once the tendons are taut, and after a failed solve."""

    def build(self, state: State, target: Sequence[float], ahead: Array) -> Problem:
        """This tick's QP. `ahead` holds the target at the times of `look`."""

    def goal(self, state: State, solution: Array) -> list[float]:
        """Take the solution as the plan from now on, and return its first goal."""

"""Takes a model out of control while it mispredicts the finger, and lets the calibration drive."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.control.base import Controller, Setup
from jfm_rt.control.predictive import Predictive
from jfm_rt.control.qp import Problem
from jfm_rt.estimation.state import State

TOLERATED_ERRORS = 2.5  # the RMS miss of one tick, in the misses that training found over a horizon
CHECK_S = 0.1
PROBATION_S = 2.0  # for so long a model must fit before it drives again,
RELAPSED_S = 60.0  # and for so long if it then fails within twice that time


def predictive(setup: Setup) -> Controller:
    """The default controller. With a model that it cannot plan with, it is the same as with none."""
    if setup.field and setup.field.knows_commands:
        return Fallback(setup)
    return Predictive(replace(setup, field=None))


class Fallback:
    """While the calibration drives, the model goes on following the finger, so that it can be judged."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._learned, self._calibrated = Predictive(setup), Predictive(replace(setup, field=None))
        self._driving, self.look = self._learned, self._learned.look
        self.problems = [*self._learned.problems, *self._calibrated.problems]
        self._checked, self._doubted, self._probation = 0.0, -np.inf, PROBATION_S

    def start(self, state: State) -> None:
        self._learned.start(state)
        if self._driving is self._calibrated:  # else it starts when it takes over
            self._calibrated.start(state)

    def build(self, state: State, target: Sequence[float], ahead: Array) -> Problem:
        if state.elapsed > self._checked + CHECK_S:
            self._judge(state)
        if self._driving is not self._learned:
            self._learned.build(state, target, ahead)
            self._learned.watch(state, self._driving)
        return self._driving.build(state, target, ahead)

    def goal(self, state: State, solution: Array) -> list[float]:
        return self._driving.goal(state, solution)

    def _judge(self, state: State) -> None:
        self._checked, fingers = state.elapsed, self._setup.rig.fingers
        misfits = [float(np.mean(self._learned.misfit[finger.joints])) for finger in fingers]
        if max(misfits) > TOLERATED_ERRORS**2:
            if self._driving is self._learned:
                relapsed = state.elapsed < self._doubted + self._probation + 2 * PROBATION_S
                self._driving, self._probation = self._calibrated, RELAPSED_S if relapsed else PROBATION_S
                self._calibrated.start(state)
                whose = repr(fingers[int(np.argmax(misfits))].name) if len(fingers) > 1 else "the finger"
                self._setup.notify(
                    f"The field is mispredicting {whose}; falling back on the calibration. If nothing blocks "
                    "the finger and this goes on, record new trials and run `jfm train --from MODEL`."
                )
            self._doubted = state.elapsed
        elif self._driving is self._calibrated and state.elapsed > self._doubted + self._probation:
            self._driving = self._learned
            self._setup.notify("The field fits again, and is back in control.")

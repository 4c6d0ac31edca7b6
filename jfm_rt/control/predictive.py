"""The predictive controller: `knowns` run as one graph, and the plan that `programme` makes of them."""

from collections.abc import Sequence
from itertools import chain, islice
from operator import eq
from typing import Any

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.control.base import Setup
from jfm_rt.control.hold import Hold
from jfm_rt.control.horizon import NODES, Grid
from jfm_rt.control.knowns import Carried, Remembered, Tick
from jfm_rt.control.limits import Limits
from jfm_rt.control.observer import Measured, Observed
from jfm_rt.control.programme import Programme
from jfm_rt.control.qp import Problem
from jfm_rt.estimation.state import State
from jfm_rt.field.calibrated import calibrated
from jfm_rt.field.mechanics import Finger, Mechanics
from jfm_rt.field.network import BoundNetwork, Network
from jfm_rt.field.parameters import Parameters
from jfm_rt.rig.pose import pose_from_joints

USUAL_TICKS = 500  # over which the glove's usual age is averaged


class Predictive:
    """Plans with the field's mechanics, or else with those that the calibration implies."""

    def __init__(self, setup: Setup) -> None:
        rig, calibration, field = setup.rig, setup.calibration, setup.field
        fingers = [
            (field and field.fingers[i].mechanics) or calibrated(rig, calibration, finger)
            for i, finger in enumerate(rig.fingers)
        ]
        mechanics = Mechanics(Parameters.side_by_side(rig.fingers, fingers))
        self._limits = limits = Limits.of(rig, calibration)
        grid = Grid(limits.lag, 1 / rig.rate_hz)
        self._programme = programme = Programme(mechanics, grid, limits)
        self._tick = Tick(mechanics, grid, limits, programme, np.linalg.pinv(pose_from_joints(rig)))
        self.problems = [programme.problem]
        # A reading is old: the true finger is on target when the reading is on an earlier target.
        self.look = grid.nodes - np.median(mechanics.delay)
        self._holds = [
            Hold(finger, own.error[:, 0], mechanics.jacobian[np.ix_(finger.joints, finger.tendons)])
            for finger, own in zip(rig.fingers, fingers)
        ]
        self._target: Sequence[float] = ()
        self._age, self._ticks = 0.0, 0  # the glove's usual age is a part of the model's delay

        # The graph's first outputs are its first inputs of the next tick, and lie in the same order.
        servos, joints = np.zeros((mechanics.m, 1)), np.zeros((mechanics.n, 1))
        kept = [each.shape for each in chain(*self._tick.at_rest(servos, servos, joints))]
        measured = [servos.shape] * 6 + [joints.shape, (1, 1), (NODES, len(rig.pose_names))]
        self._network = network = BoundNetwork(Network.of(self._traced, kept + measured))
        size, self._ahead = sum(rows * columns for rows, columns in kept), network.inputs[-1]
        self._kept, self._measured = np.split(network.input[: -self._ahead.size], [size])
        self._next, self._lead, self._bounds = np.split(network.output, [size, size + mechanics.m])
        self._carried = self._next[-len(programme.carried.of_solution) :]
        self._drive = self._carried[: mechanics.m]
        self.misfit = _grouped(network.inputs)[1].misfit

    def _traced(self, *inputs: Array) -> list[Array]:
        return self._tick(*_grouped(inputs))

    def start(self, state: State) -> None:
        columns = (np.array(each)[:, None] for each in (state.q, state.goal, state.joints))
        for port, values in zip(self._network.inputs, chain(*self._tick.at_rest(*columns))):
            port[...] = values

    def build(self, state: State, target: Sequence[float], ahead: Array) -> Problem:
        self._lower, self._upper = lower, upper = self._box(state, target, ahead)
        stretch = [tendon.strain * tendon.stretch for tendon in state.tendons]
        wear, times = [tendon.anchor for tendon in state.tendons], state.glove.times
        age, self._ticks = state.time - sum(times) / len(times), self._ticks + 1
        self._age += (age - self._age) / min(self._ticks, USUAL_TICKS)
        stale = age - self._age
        self._measured[...] = [*state.q, *state.goal, *lower, *upper, *stretch, *wear, *state.joints, stale]
        self._ahead[...] = ahead
        self._network.run()
        self._programme.bounds[...] = self._bounds
        return self._programme.problem

    def goal(self, state: State, solution: Array) -> list[float]:
        self._carried += self._programme.carried.of_solution.dot(solution)
        self._kept[...] = self._next
        # The solver keeps to the box only within its tolerance.
        goals = zip((self._drive + self._lead).tolist(), self._lower, self._upper)
        return [low if goal < low else high if goal > high else goal for goal, low, high in goals]

    def watch(self, state: State, driver: "Predictive") -> None:
        """In place of `goal`, while another drives: takes that one's last plan for its own."""
        self._carried[...] = driver._carried
        self._drive[...] = state.goal - self._lead
        self._kept[...] = self._next

    def _box(self, state: State, target: Sequence[float], ahead: Array) -> tuple[list[float], list[float]]:
        """The box on the next goals, closed for each finger that is holding."""
        (lower, upper), before, self._target = self._limits.box(state), self._target, target
        if any(map(eq, target, before)):
            lower, upper, coming = list(lower), list(upper), ahead[-1].tolist()
            for hold in self._holds:
                hold.narrow(state, coming, lower, upper)
        return lower, upper


def _grouped(ports: Sequence[Array]) -> list[Any]:
    """The graph's inputs, as `Tick` takes them."""
    rest, groups = iter(ports), (Finger, Observed, Remembered, Carried, Measured)
    return [group(*islice(rest, len(group._fields))) for group in groups]

r"""The predictive controller's arithmetic for one tick: from the samples to the bounds of its QP.

It evaluates the model's torques along the path that it wants. Friction there opposes the *wanted* motion, so
the plan pulls through it before a joint turns back, and not after.

This is traced into one graph for all fingers. Values are columns, or have a column for each node.
"""

from typing import NamedTuple

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.control.horizon import NODES, Grid, Knowns, between
from jfm_rt.control.limits import CLOSING_LAGS, MARGIN, Limits
from jfm_rt.control.observer import Measured, Observed, observe
from jfm_rt.control.programme import Programme
from jfm_rt.estimation.servo import SLIDING_SPEED
from jfm_rt.field.mechanics import Finger, Mechanics

# Times are in lags of the loop.
NEAR = 0.02  # [rad] so much of an error is closed quickly, and the rest slowly enough not to overshoot
QUICKLY, SLOWLY = 0.15, 0.9
REACHING = 2.0  # over which the error that is out of reach is smoothed
BREAKING = 0.25  # a joint that is to move by less than the model's error in this time is left to its friction
FORESEEN = (
    0.25  # the target's own motion counts so much toward haste near a limit; a catching up counts fully
)
GENTLY = 0.25  # the share of too much slack that is wound in within a lag
COMING = 1.5  # a goal acts so long after the pose was seen


class Remembered(NamedTuple):
    """Of earlier plans."""

    last: Array  # (m) the drive of one step of the grid ago
    before: Array  # and of two
    beyond: Array  # (n) the error that is out of reach, smoothed
    stretching: Array  # (m, later nodes) the stretch that the torques were evaluated with


class Carried(NamedTuple):
    """As `Programme.carried`."""

    drive: Array
    turning: Array
    beyond: Array
    stretching: Array


class Wanted(NamedTuple):
    path: Array  # (n, nodes) r
    error: Array  # (n) e
    closable: Array  # (n) the part of that which is in reach


class Tick:
    def __init__(
        self, mechanics: Mechanics, grid: Grid, limits: Limits, programme: Programme, to_joints: Array
    ) -> None:
        self._mechanics, self._grid, self._limits, self._programme = mechanics, grid, limits, programme
        self._to_joints = to_joints
        self._slackest, self._tightest = limits.slackest[:, None], limits.tightest[:, None]

    def at_rest(self, q: Array, goal: Array, angle: Array) -> tuple[Finger, Observed, Remembered, Carried]:
        servos, joints, stretching = 0 * q, 0 * angle, np.zeros((len(q), NODES - 1))
        return (
            self._mechanics.standing(q, angle),
            Observed(servos, servos, 0 * self._limits.together, joints, joints, joints),
            Remembered(goal, goal, joints, stretching),
            Carried(goal, servos, joints, stretching),
        )

    def __call__(
        self, finger: Finger, observed: Observed, old: Remembered, carried: Carried, now: Measured
    ) -> list[Array]:
        """The next of the first four arguments, `Carried` as if no limit bound; then each goal's lead over
        its drive, and the QP's bounds."""
        finger, observed = observe(self._mechanics, self._limits, self._grid.period, finger, observed, now)
        kept = self._remembered(old, carried)
        wanted = self._wanted(finger.angle, self._to_joints @ now.ahead.T, kept.beyond)
        # Much slack is wound in gently: a glove that has slipped makes a taut cord seem slack.
        stretch = np.maximum(now.stretch, GENTLY * now.stretch + (1 - GENTLY) * self._slackest)
        torque, unstretched = self._along(wanted, finger, observed.missed, stretch, kept.stretching)
        bearable = np.minimum(np.maximum(stretch, self._slackest), self._tightest)
        known = Knowns(
            finger.angle, finger.speed, now.q, observed.turning, finger.ahead, kept.last, kept.before,
            wanted.error, bearable, torque.reshape(-1, 1), wanted.path.reshape(-1, 1),
            unstretched.reshape(-1, 1), np.ones((1, 1)),
        )  # fmt: skip
        knowns = np.concatenate(known)
        burden, friction = self._mechanics.drive.burden(finger.load, carried.turning)
        lead = burden + friction * (carried.turning / SLIDING_SPEED).clip(-1, 1) - observed.yielded
        bounds = self._bounds(knowns, lead, finger, observed, now)
        return [*finger, *observed, *kept, self._programme.carried.of_knowns @ knowns, lead, *bounds]

    def _remembered(self, old: Remembered, carried: Carried) -> Remembered:
        grid = self._grid
        share = grid.period / grid.step
        last, before = (
            new if share == 1 else kept + share * (new - kept)
            for new, kept in ((carried.drive, old.last), (old.last, old.before))
        )
        beyond = old.beyond + grid.period / (REACHING * grid.lag + grid.period) * (
            carried.beyond - old.beyond
        )
        # Plans and torques chase each other from tick to tick. Half steps keep that from ringing.
        later = between(grid.nodes[1:] + grid.period, grid.nodes[1:], np.eye(NODES - 1)[None])[0].T
        stretching = (old.stretching + np.maximum(carried.stretching, self._slackest)) @ (later / 2)
        return Remembered(last, before, beyond, stretching)

    def _wanted(self, angle: Array, target: Array, beyond: Array) -> Wanted:
        """The path moves with the target, and closes the error that is in reach."""
        grid, limits = self._grid, self._limits
        low, high = limits.low[:, None], limits.high[:, None]
        target = np.minimum(np.maximum(target, np.maximum(low, self._mechanics.parameters.stop)), high)
        present = target @ np.eye(NODES, 1)
        error, along = present - angle, target - present
        quickly, slowly = (-np.expm1(-grid.nodes / (lags * grid.lag))[None] for lags in (QUICKLY, SLOWLY))
        closable = error - beyond
        closing = closable.clip(-NEAR, NEAR) @ (quickly - slowly) + closable @ slowly

        # Any motion of a finger may go astray into a joint near a limit, unless that one is leaving it.
        speed = (closing + FORESEEN * along) / np.maximum(grid.nodes, grid.step)
        side = angle - (low + high) / 2
        leaving = np.minimum(speed * (1e3 * side).clip(-2, 2), 0.0)
        stray = np.maximum(limits.together @ (speed * speed) - leaving * leaving, 0.0)
        gap = np.maximum((high - low) / 2 + MARGIN - np.abs(side), MARGIN / 4)
        haste = limits.together * (CLOSING_LAGS * grid.lag) ** 2 @ (stray / (gap * gap))
        return Wanted((closing + along) / np.sqrt(np.maximum(haste, 1.0)) + angle, error, closable)

    def _along(
        self, wanted: Wanted, finger: Finger, missed: Array, stretch: Array, stretching: Array
    ) -> tuple[Array, Array]:
        """The knowns `torque` and `unstretched`. Stretches are as the tendon estimator counts them."""
        mechanics, grid, first, path = self._mechanics, self._grid, np.eye(NODES, 1), wanted.path
        speed, shape = path @ np.gradient(np.eye(NODES), grid.nodes, axis=1), mechanics.shape(path)
        taut = shape.path + finger.crept
        bias = mechanics.seen(finger.q, finger.ahead) - taut @ first - stretch  # of the model's own count
        stretches = stretch @ first.T + (stretching @ np.eye(NODES)[1:] + bias)
        statics = mechanics.statics(shape, stretches, finger)
        torque = missed @ (path - finger.angle) + statics.torque
        # The path has closed an error before any goal acts. Until the finger has too, friction is against it.
        urge = BREAKING * (grid.lag * speed + wanted.closable) / mechanics.parameters.error
        needed = -mechanics.damping @ speed + (torque + statics.friction * urge)
        torque = torque - mechanics.restrained(needed, statics.friction, path)
        torque = mechanics.stiffness @ path + (-mechanics.pulling @ (taut + stretches) + torque)
        return torque, -mechanics.arms @ path + (taut + bias)

    def _bounds(
        self, knowns: Array, lead: Array, finger: Finger, observed: Observed, now: Measured
    ) -> list[Array]:
        """l and u. Where the model cannot be right, as against an object, they rest on what is measured."""
        mechanics, programme, limits = self._mechanics, self._programme, self._limits
        # A cord may not pass its limit even if the joints go no faster than now.
        yielding = np.maximum(COMING * mechanics.arms @ observed.coming, 0.0)
        taut = mechanics.seen(finger.q, finger.ahead) - now.stretch
        upper = np.maximum(np.minimum(now.upper, taut + self._tightest + yielding + lead), now.lower)
        # A model that is drifting keeps further from the joints' limits, by as far as that would take it.
        room = np.minimum(
            CLOSING_LAGS * limits.lag * np.abs(observed.drift), (limits.high - limits.low)[:, None] / 3
        )
        rest, margin = -programme.first @ lead + -programme.used @ knowns, programme.margin @ room
        return [
            programme.first @ now.lower + programme.lower + (rest + margin),
            programme.first @ upper + programme.upper + (rest - margin),
        ]

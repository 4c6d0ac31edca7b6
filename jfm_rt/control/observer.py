r"""Follows the finger with the model from tick to tick, and learns what the model misses.

The glove corrects the unexplained torque :math:`d` only after the fact. So a stiffness :math:`\Gamma` carries
it along, :math:`\dot d = \Gamma\dot\theta`, and normalised least mean squares moves :math:`\Gamma` by what
the glove still has to correct. It makes up for aged joints, for a weight, and for a rough calibration.
"""

import math
from typing import NamedTuple

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.control.limits import Limits
from jfm_rt.field.mechanics import CREEP_S, STEP_S, Finger, Mechanics, Servos, within

ADAPTING, FORGETTING = 2.0, 0.03  # rates of Γ [1/s]
MOVING = 0.5  # [rad/s] slower motion teaches it less
MOST_MISSED = 0.5  # as a share of the springs' stiffness, so that an object does not pass for a spring
MISFIT_S, WILDEST = 0.5, 5.0  # a miss counts for so many usual errors at most, since a sample may be late


class Observed(NamedTuple):
    """What is known beside the model's `Finger`."""

    turning: Array  # (m) the servos' speed
    yielded: Array  # (m) and their unexplained lead
    missed: Array  # (n, n) Γ
    drift: Array  # (n) the speed that the glove has lately added to the model's
    coming: Array  # (n) how far the joints have come in the last lag
    misfit: Array  # (n) the recent mean square of the model's miss in a tick, in its usual errors


class Measured(NamedTuple):
    q: Array
    goal: Array  # the last that was sent
    lower: Array  # the box on the next
    upper: Array
    stretch: Array  # by the tendon estimator
    wear: Array  # its anchors
    angle: Array
    stale: Array  # (1) how much older than usual the glove's sample is [s]
    ahead: Array  # (nodes, d) the target


def observe(
    mechanics: Mechanics, limits: Limits, dt: float, finger: Finger, old: Observed, now: Measured
) -> tuple[Finger, Observed]:
    servos = mechanics.drive.advance(Servos(finger.q, old.turning, old.yielded), now.goal, finger.load, dt)
    servos = mechanics.drive.correct(servos, now.q, dt)

    start, model = finger.angle, mechanics.follow(finger, now.q, dt, math.ceil(dt / STEP_S - 1e-6))
    moving = model.speed + old.drift  # a blocked finger moves only in the model
    model = model._replace(
        unexplained=old.missed @ (dt * moving) + model.unexplained,
        crept=model.crept + dt / CREEP_S * now.wear,
    )
    angle = now.angle + now.stale * moving
    finger = mechanics.correct(model, angle, dt)

    pace = limits.together / ADAPTING @ (moving * moving) + MOVING**2 / ADAPTING
    missed = (finger.unexplained - model.unexplained) @ (moving / pace).T + old.missed
    springs = np.sqrt(np.abs(np.diag(mechanics.stiffness - mechanics.pulling @ mechanics.arms)))
    missed = within(
        missed * (1 - dt * FORGETTING), MOST_MISSED * limits.together * np.outer(springs, springs)
    )
    drift = old.drift + (finger.angle - model.angle - dt * old.drift) / (limits.lag + dt)
    coming = (old.coming + finger.angle - start) * (limits.lag / (limits.lag + dt))
    surprise = ((angle - model.angle) / mechanics.parameters.error).clip(-WILDEST, WILDEST)
    misfit = old.misfit + dt / MISFIT_S * (surprise * surprise - old.misfit)
    return finger, Observed(servos.speed, servos.unexplained, missed, drift, coming, misfit)

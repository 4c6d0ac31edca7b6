r"""The equations of the learned finger: how servo positions move its joints, and goals its servos.

Tendons stretch, by the spool's angle :math:`\tilde q` as the glove's delay makes it appear, less their path:

.. math:: a = \max(0, \tilde q - p(\theta) - c) / S, \qquad
          \tau = p'(\theta)^\top N a\,(1 - \mu z) - k(\theta) + d, \qquad
          M\ddot\theta + B\dot\theta = \tau - F, \quad |F| \le F_0 + F_1 a

The paths :math:`p` and the springs :math:`k` are splines. :math:`z` is the direction in which each cord last
slid, :math:`F` is what friction and stops hold back, and the glove corrects :math:`\theta` and the
unexplained torque :math:`d`. Angles are in [rad], loads :math:`a` in caps, and torques in their product.

Signals are (channels, B), for B moments or rollouts side by side. They may be `graph.Symbol`s.
"""

from typing import NamedTuple

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.parameters import LAGS, PIECES, Parameters

STEP_S = 0.005  # the longest step of integration
CREEP_S, RELAXATION_S = 2.0, 0.5
BLAMING = 0.45  # the share of each correction that goes to d
LEAD_IN_S = 0.2  # in which the quick parts of the state settle
RESTING = 0.006  # [rad] so near to its stop, a joint may be on it
USUAL_LOAD = 0.3  # at which the equations are linearised
MOST_LOAD = 3.0  # so that any input gives a finite answer
DAMPING = STEP_S / 2  # per stiffness, of vibrations that are too quick for a step [s]


class Finger(NamedTuple):
    """The state of the joints (n) and the tendons (m), as of the glove's latest sample."""

    angle: Array  # θ
    speed: Array
    held: Array  # F
    relaxed: Array  # the angle to which the joints' soft parts have crept
    unexplained: Array  # d
    slid: Array  # (m) the path at which z would be 0
    crept: Array  # (m) c
    load: Array  # (m) a
    q: Array  # (m) the servos' positions, now
    ahead: Array  # (LAGS m) how far those are ahead of their own lags


class Shape(NamedTuple):
    """What follows from the joints' angles alone."""

    angle: Array
    bent: Array  # (PIECES n) how far through each piece of its range each joint is, from 0 to 1
    spline: Array  # (PIECES n) the integral of that
    path: Array  # (m) p


class Statics(NamedTuple):
    torque: Array  # (n) τ
    friction: Array  # (n) the most that F can be, away from a stop
    load: Array  # (m) a
    sliding: Array  # (m) z


def within(values: Array, limit: Array) -> Array:
    clipped: Array = np.minimum(np.maximum(values, -limit), limit)
    return clipped


class Mechanics:
    """With a leading axis on the parameters, it is so many fingers at once."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = p = parameters
        self.drive = Drive(parameters)
        self.m, self.n = m, n = p.arms.shape[-2:]
        dtype, joints = p.arms.dtype, np.eye(n, dtype=p.arms.dtype)
        # Each joint's range is cut into pieces, along each of which its arms and its spring change evenly.
        self._pieces = np.tile(joints * PIECES / (p.high - p.low), (PIECES, 1))
        self._knots = -self._pieces @ p.low - np.repeat(np.arange(PIECES, dtype=dtype), n)[:, None]
        self._bends = p.bends.reshape(*p.bends.shape[:-2], -1)
        self._stiffening = -(joints[:, None] * p.stiffening[..., None]).reshape(*p.spring.shape[:-1], -1)
        self._spring = -p.spring - joints * p.relaxation
        self._pulled_arms, self._pulled_bends = (p.strength * p.arms).mT, (p.strength * self._bends).mT
        self._tensile = p.strength / p.stretch
        self._each_lag = np.tile(np.eye(m, dtype=dtype), (LAGS, 1))
        self._lags = _flat(p.lags)
        self._delaying = -(self._each_lag * _flat(p.delaying)).mT

        unloaded = np.zeros((m, 1), dtype)
        self.arms, self.stiffness = self.linearised((p.low + p.high) / 2, unloaded + USUAL_LOAD)
        self.pulling = (self.arms * self._tensile).mT  # ∂τ/∂q
        self.damping = joints * p.damping + DAMPING * self.stiffness
        # A step h is stable if M > h B / 2 + h² K / 4. So much more inertia slows only what is quick anyway.
        mass = joints * p.inertia + STEP_S / 2 * self.damping
        for end in (p.low, p.high):
            arms, stiffness = self.linearised(end, unloaded)
            sticking = p.strength * np.abs(p.wrap @ end + p.sheath) / p.presliding
            mass = mass + STEP_S**2 / 4 * (stiffness + (arms * sticking).mT @ arms)
        self.mobility = np.linalg.inv(mass)  # M⁻¹
        self.grip = 1 / (STEP_S**2 * np.abs(self.mobility).sum(axis=-1, keepdims=True))  # of a stuck joint

    @property
    def jacobian(self) -> Array:
        """∂θ/∂q (n, m) at mid-range."""
        return np.linalg.solve(self.stiffness, self.pulling)

    @property
    def delay(self) -> Array:
        """The age of the pose in a sample [s], by each tendon."""
        delay: Array = (self.parameters.delaying * self.parameters.lags).sum(axis=-1) + DAMPING
        return delay

    def linearised(self, angle: Array, load: Array) -> tuple[Array, Array]:
        """The arms p' (m, n) and the stiffness -∂τ/∂θ (n, n) at one pose (n, 1), with all tendons taut."""
        p, beyond = self.parameters, self._pieces @ angle + self._knots
        slopes = self._pieces * beyond.clip(0, 1)
        arms = p.arms + self._bends @ slopes
        # Arms that grow with flexion soften a loaded joint. A spline's curvature is blurred over its knots.
        curving = self._pieces * (1 - np.abs(beyond - 0.5)).clip(0, 1)
        softening = self._pieces.mT @ (self._pulled_bends @ load * curving)
        return arms, (arms * self._tensile).mT @ arms - self._spring - self._stiffening @ slopes - softening

    def sensitivities(self, q: Array, angle: Array) -> Array:
        """[-∂τ/∂θ | ∂τ/∂q], shape (n, n + m), at one state."""
        stretch = self.parameters.stretch
        arms, stiffness = self.linearised(angle, ((q - self.shape(angle).path) / stretch).clip(0, 1))
        both: Array = np.concatenate([stiffness.T, arms * self._tensile]).T
        return both

    def at_rest(self, q: Array, angle: Array) -> Finger:
        """With no memory, and nothing unexplained."""
        still, slack, path = 0 * angle, 0 * q, self.shape(angle).path
        return Finger(angle, still, still, angle, still, path, slack, slack, q, self._each_lag @ slack)

    def standing(self, q: Array, angle: Array) -> Finger:
        """A finger that stands there, so whatever would move it is unexplained."""
        state, shape = self.at_rest(q, angle), self.shape(angle)
        now = self.statics(shape, q - shape.path, state)
        held = self.restrained(now.torque, now.friction, angle - RESTING)
        return state._replace(held=held, unexplained=held - now.torque, load=now.load)

    def found(self, q: Array, turning: Array, angle: Array) -> Finger:
        """A finger first seen there, with its servos `turning`. Whatever it is off by is unexplained."""
        state = self.follow(
            self.at_rest(q - LEAD_IN_S * turning, angle), q, LEAD_IN_S, round(LEAD_IN_S / STEP_S)
        )
        seen, own, there = self.seen(q, state.ahead) - state.crept, self.shape(state.angle), self.shape(angle)
        moved = state._replace(angle=angle, slid=state.slid + there.path - own.path)
        gained = (
            self.statics(there, seen - there.path, moved).torque
            - self.statics(own, seen - own.path, state).torque
        )
        return moved._replace(unexplained=-gained)

    def seen(self, q: Array, ahead: Array) -> Array:
        """q̃: the servos' positions at the time that the glove shows."""
        seen: Array = self._delaying @ ahead + q
        return seen

    def lagged(self, ahead: Array, turned: Array, dt: Array | float) -> Array:
        """`ahead` after the servos have `turned` evenly for `dt`."""
        decay = dt / self._lags
        kept = np.exp(-decay)
        moved: Array = kept * ahead + (1 - kept) / decay * (self._each_lag @ turned)
        return moved

    def shape(self, angle: Array) -> Shape:
        beyond = self._pieces @ angle + self._knots
        bent = beyond.clip(0, 1)
        spline = bent * (beyond - 0.5 * bent)
        return Shape(
            angle,
            bent,
            spline,
            self._bends @ spline + (self.parameters.arms @ angle + self.parameters.anchor),
        )

    def statics(self, shape: Shape, stretch: Array, state: Finger) -> Statics:
        """With the cords stretched so far, and the memories of `state`."""
        p, (angle, bent, spline, path) = self.parameters, shape
        load = (stretch / p.stretch).clip(0, MOST_LOAD)
        sliding = ((path - state.slid) / p.presliding).clip(-1, 1)
        pull = load - load * sliding * (p.wrap @ angle + p.sheath)
        torque = self._spring @ angle + (p.relaxation * state.relaxed + state.unexplained - p.preload)
        torque = self._pulled_arms @ pull + (self._stiffening @ spline + torque)
        torque = self._pieces.mT @ (self._pulled_bends @ pull * bent) + torque
        return Statics(torque, p.pressing @ load + p.rubbing, load, sliding)

    def restrained(self, needed: Array, friction: Array, angle: Array) -> Array:
        """F: as much of the torque `needed` to hold a joint as friction gives, or its stop."""
        room = np.maximum(self.grip * (angle - self.parameters.stop), 0.0)
        held: Array = np.minimum(within(needed, friction), needed + room)
        return held

    def advance(self, state: Finger, q: Array, dt: Array | float) -> Finger:
        """Up to STEP_S later, when the servos have come to `q`."""
        shape = self.shape(state.angle)
        now = self.statics(shape, self.seen(state.q, state.ahead) - state.crept - shape.path, state)
        torque = -self.damping @ state.speed + now.torque
        slipping = STEP_S * self.mobility @ (torque - state.held) + state.speed
        held = self.restrained(state.held + dt * self.grip * slipping, now.friction, state.angle)
        speed = state.speed + dt * (self.mobility @ (torque - held))
        angle = state.angle + dt * speed
        relaxed = state.relaxed + dt / RELAXATION_S * (angle - state.relaxed)
        crept = state.crept + dt / CREEP_S * (self.parameters.creep * now.load - state.crept)
        ahead = self.lagged(state.ahead, q - state.q, dt)
        slid = shape.path - self.parameters.presliding * now.sliding
        return Finger(angle, speed, held, relaxed, state.unexplained, slid, crept, now.load, q, ahead)

    def follow(self, state: Finger, q: Array, dt: float, steps: int) -> Finger:
        """`dt` later, in so many steps, while the servos go straight to `q`."""
        start = state.q
        for done in range(1, steps):
            state = self.advance(state, start + (q - start) * (done / steps), dt / steps)
        return self.advance(state, q, dt / steps)

    def correct(self, state: Finger, angle: Array, waited: Array | float) -> Finger:
        """Take in a measured `angle`, `waited` seconds after the last."""
        p = self.parameters
        step = (1 - np.exp(-waited * p.correcting)) * (angle - state.angle)
        # On a stop, a reading that is a little off would wind d up until the joint lifted.
        lifted = ((angle + state.angle) / RESTING - (2 * p.stop / RESTING + 1)).clip(0, 1)
        unexplained = BLAMING * self.stiffness @ (step * lifted) + state.unexplained
        return state._replace(angle=state.angle + step, unexplained=unexplained)


class Servos(NamedTuple):
    q: Array
    speed: Array
    unexplained: Array  # e [rad]


class Drive:
    r"""Each servo under its position loop, with each torque as the lead of the goal :math:`g` that gives it:

    .. math:: I\ddot q + T\dot q + q = g + e - a\,(Y + b\,\dot q + b'|\dot q|) - f, \quad |f| \le f_0 + f_1 a
    """

    def __init__(self, parameters: Parameters) -> None:
        self._p = parameters

    def burden(self, load: Array, speed: Array) -> tuple[Array, Array]:
        """The lead that the load takes, and the most that friction does."""
        p = self._p
        yielding = p.servo_yield + p.servo_drag * speed + p.servo_braking * np.abs(speed)
        return load * yielding, p.gear_friction + p.gear_loss * load

    def accelerated(
        self, speed: Array, lead: Array, dt: Array | float, friction: Array | None = None
    ) -> Array:
        """The mean speed over the next `dt`, under the `lead` that the load leaves."""
        p = self._p
        push = p.servo_inertia / dt * speed + lead
        push = push if friction is None else push - within(push, friction)
        faster: Array = push / (p.servo_inertia / dt + p.servo_lag + dt / 2)
        return faster

    def advance(self, state: Servos, goal: Array, load: Array, dt: Array | float) -> Servos:
        yielded, friction = self.burden(load, state.speed)
        speed = self.accelerated(state.speed, goal + state.unexplained - yielded - state.q, dt, friction)
        return Servos(state.q + dt * speed, speed, state.unexplained)

    def correct(self, state: Servos, q: Array, waited: Array | float) -> Servos:
        p, miss = self._p, q - state.q
        share = (1 - np.exp(-waited * p.servo_correcting)) / waited
        return Servos(q, state.speed + share * miss, state.unexplained + p.servo_blaming * miss)


def _flat(by_lag: Array) -> Array:
    """(m, LAGS) as a column, lag after lag."""
    return by_lag.mT.reshape(*by_lag.shape[:-2], -1, 1)

r"""What a servo can tell of its tendon's tension: a value while it turns, and only bounds while it sticks.

With :math:`i` the winding current and all torques as currents, the load :math:`a` obeys

.. math:: i_{full}\,a = i - I\dot\omega - b\omega - z\,(i_f + \mu|i|)

where :math:`z = \operatorname{sign}\omega`, or anything in :math:`[-1, 1]` in a gearbox that stands. On an
XL330, :math:`\mu` is about a third: the same current holds twice the load that it lifts.

Each new goal is a step, to which the current leaps and then decays, so a sample late in the tick misses the
mean. That goes with speed, so :math:`b` takes it up. Only while the load drives the motor backward may the
sample be far off either way, and calibration measures how far.
"""

import math
from typing import NamedTuple, Self, TypeVar

from jfm_rt.arrays import Array
from jfm_rt.devices import Motor, ServoSample
from jfm_rt.rig.calibration import TendonCalibration

SLIDING_SPEED = 0.04  # [rad/s]; the velocity register counts in steps of 0.024
SMOOTHING_S = 0.025
UNMEASURED_NOISE = (0.15, 0.1, 0.02)  # in load, of a servo that no calibration has measured
SLOW, PAYING_BIAS = 0.2, 3.0  # [rad/s]; in multiples of its back-driven noise, per rad/s beyond that
# Likewise at any speed, per second of tick: where in its tick such a servo is sampled matters.
TICK_BIAS, SHORT_TICK_S = 9.0, 0.01
LOSS_ERROR = 0.1  # share by which the friction under load may be off
TELLING_DUTY = 0.15  # above it, supply current over duty is the better measure of the winding current

Values = TypeVar("Values", float, Array)


def winding_current(motor: Motor | None, servos: ServoSample, index: int) -> float:
    """In [A], with the encoder's sign."""
    if motor is None or motor.senses == "winding":
        return servos.current[index]
    duty = servos.duty[index]
    current = (duty * servos.voltage[index] - motor.back_emf * servos.velocity[index]) / motor.resistance
    # What the sensor reads while the motor feeds the supply is not documented.
    if motor.senses == "supply" and duty * current > 0.0:
        square = duty * duty
        current += (abs(servos.current[index]) * duty - current * square) / (
            square + TELLING_DUTY * TELLING_DUTY
        )
    return current


def back_driven(speed: Values, load: Values) -> Values:
    """The load, as far as it is being paid out: 0 in a pull, and all of it well above 1 rad/s."""
    paying = (abs(speed) - speed) * 0.5
    driven: Values = load * paying / (1.0 + paying)
    return driven


def paying_bias(speed: Values) -> Values:
    """A servo that is wild while it pays out is biased too, which more samples do not mend."""
    fast = -speed - SLOW
    bias: Values = PAYING_BIAS * (abs(fast) + fast) * 0.5
    return bias


class ServoLaw(NamedTuple):
    """The law above, with currents as shares of the full load's."""

    inertia: float
    drag: float
    friction: float
    loss: float

    @classmethod
    def of(cls, servo: TendonCalibration, full_load_a: float) -> Self:
        inertia, drag, friction = (
            each / full_load_a for each in (servo.inertia_a_s2, servo.drag_a_s, servo.friction_a)
        )
        return cls(inertia, drag, friction, servo.gear_loss)

    def load(
        self, current: Values, speed: Values, acceleration: Values, way: Values, effort: Values
    ) -> Values:
        """From smoothed signals; `way` is z, and `effort` is z |i|."""
        inertia, drag, friction, loss = self
        return current - inertia * acceleration - drag * speed - friction * way - loss * effort


class ServoGauge:
    """`least` and `most` bound the load of a moment ago, each with the standard deviation `noise`.

    `error` adds the bias that it may have at speed, which matters to whatever averages its readings.
    """

    def __init__(self, index: int, servo: TendonCalibration, full_load_a: float) -> None:
        self._index, self._motor, self._law = index, servo.motor, ServoLaw.of(servo, full_load_a)
        self._direction, self._scale = float(servo.direction), servo.direction / full_load_a
        self._friction, self._loss = abs(self._law.friction), self._law.loss
        resting, turning, jerking = (
            (each / full_load_a for each in servo.noise_a) if servo.noise_a else UNMEASURED_NOISE
        )
        self._noise = resting, turning, jerking, LOSS_ERROR * self._loss, servo.back_driven_noise
        self.speed = 0.0  # in the pulling direction [rad/s]
        self._current = self._speed = self._way = self._effort = self._grip = 0.0  # all smoothed
        self.least, self.most, self.noise, self.error = -math.inf, math.inf, resting, resting

    @property
    def unfelt(self) -> float:
        """The load that it may miss. A motor that brakes although it winds in has none, however biased."""
        return self.noise if self.speed > 0.0 else self.error

    def update(self, servos: ServoSample, dt: float, expected: float) -> None:
        """`expected` is the load by the cord's stretch."""
        sampled_speed = self._direction * servos.velocity[self._index]
        sampled_current = self._scale * winding_current(self._motor, servos, self._index)
        if sampled_speed * self.speed > SLIDING_SPEED * SLIDING_SPEED:
            way, grip = 1.0 if sampled_speed > 0.0 else -1.0, 0.0
        else:
            way, grip = 0.0, self._friction + self._loss * abs(sampled_current)
        self.speed = sampled_speed
        if not dt:
            self._speed = sampled_speed

        rate = 1.0 / (SMOOTHING_S + dt)
        share, acceleration = rate * dt, rate * (sampled_speed - self._speed)
        self._speed = speed = self._speed + dt * acceleration
        self._current = current = self._current + share * (sampled_current - self._current)
        self._way += share * (way - self._way)
        self._effort += share * (way * abs(sampled_current) - self._effort)
        self._grip += share * (grip - self._grip)
        load = self._law.load(current, speed, acceleration, self._way, self._effort)
        self.least, self.most = load - self._grip, load + self._grip

        resting, turning, jerking, loaded, driven = self._noise
        pace = abs(speed)
        noise = resting + turning * pace + jerking * abs(acceleration) + loaded * abs(current)
        bias = TICK_BIAS * (dt if dt > SHORT_TICK_S else SHORT_TICK_S) * pace
        # It brakes, or may be between two steps of that.
        if speed * current < 0.0 or speed < 0.0 < expected:
            noise += driven * back_driven(speed, expected)
            bias += paying_bias(-pace)
        self.noise, self.error = noise, noise + driven * bias

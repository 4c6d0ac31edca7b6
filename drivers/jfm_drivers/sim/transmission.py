"""One servo and the tendon that it winds: everything between a goal angle and a force on the finger."""

import math
from dataclasses import dataclass, field

from jfm_drivers.sim.friction import LuGre

STEP_S = 0.002
BEARING_DRAG = 2e-3  # of the output shaft while it crosses the backlash [N·m·s]


@dataclass(slots=True)
class Gearbox:
    r"""What lies between a motor's torque :math:`\tau_m` and the load's :math:`\tau_l`, at the output shaft.

    .. math:: I\dot\omega = \tau_m - \tau_l - b\omega - \operatorname{sign}\omega\,
              (\tau_c + \mu_m |\tau_m| + e^{-(\omega/\omega_s)^4} (\tau_s + \mu_l |\tau_l|))

    The defaults were fitted to a real XL330 by https://github.com/Rhoban/bam, but for the backlash, which
    is the XH430's by its data sheet.
    """

    inertia: float = 1.81e-3  # I [kg·m²]
    drag: float = 5.4e-3  # b [N·m·s]
    friction: float = 4.8e-3  # τ_c [N·m]
    stiction: float = 4.7e-3  # τ_s [N·m]
    motor_loss: float = 0.27  # μ_m
    load_loss: float = 0.08  # μ_l
    stribeck_speed: float = 2.9  # ω_s [rad/s]
    backlash: float = math.radians(0.25)

    def accelerate(self, speed: float, motor: float, load: float) -> float:
        """The speed one step later."""
        slow = math.exp(-((speed / self.stribeck_speed) ** 4))
        friction = (
            self.friction + self.motor_loss * abs(motor) + slow * (self.stiction + self.load_loss * abs(load))
        )
        speed += STEP_S * (motor - load - self.drag * speed) / self.inertia
        grip = STEP_S * friction / self.inertia
        return speed - grip if speed > grip else speed + grip if speed < -grip else 0.0


@dataclass(slots=True)
class ServoDrive:
    r"""A geared DC motor under a position loop. Angles and currents have the encoder's sign.

    With duty :math:`u`, the winding current :math:`i` obeys :math:`uV = Ri + k\omega`, and the supply
    current is :math:`|u|\,i`. The loop asks for a current of :math:`k_p (g - \theta - T\omega)`.
    The defaults are an XC330-M288's.
    """

    angle: float  # of the output shaft, where the encoder sits [rad]
    gearbox: Gearbox = field(default_factory=Gearbox)
    torque_constant: float = 0.517  # k [N·m/A]
    resistance: float = 2.78  # R [Ω]
    voltage: float = 5.0  # V
    gain: float = 2.5  # k_p [A/rad]
    lag: float = 0.035  # T [s]
    senses_supply: bool = True  # the current that it reads and limits is the supply's, not the winding's
    loop_sets_supply: bool = True  # and so is the one that its position loop asks for
    current_limit: float = math.inf  # [A]
    duty_limit: float = 1.0
    powered: bool = False
    goal: float = 0.0  # [rad]
    velocity: float = 0.0  # [rad/s]
    current: float = 0.0  # in the winding [A]
    duty: float = 0.0
    _balance: float = 0.0  # the current that would have kept its speed [A]
    _gap: float = 0.0  # by which the output leads the gears, within their backlash [rad]

    @property
    def reading(self) -> float:
        """What its current sensor sees, in [A]."""
        return self.current * abs(self.duty) if self.senses_supply else self.current

    def step(self, load_torque: float) -> None:
        back_emf = self.torque_constant * self.velocity
        if self.powered:
            duty = (self.resistance * self._winding_current(back_emf) + back_emf) / self.voltage
            most = self.duty_limit
            self.duty = most if duty > most else -most if duty < -most else duty
            self.current = (self.duty * self.voltage - back_emf) / self.resistance
        else:
            self.duty = self.current = 0.0
        before = self.velocity
        self.velocity = self.gearbox.accelerate(before, self.torque_constant * self.current, load_torque)
        if self.powered and abs(self.duty) < self.duty_limit:  # the current loop keeps up with the back-EMF
            self.duty += self.torque_constant * (self.velocity - before) / self.voltage
        accelerating = self.gearbox.inertia * (self.velocity - before) / STEP_S
        self._balance = self.current - accelerating / self.torque_constant
        # A loaded output lies on one flank of the teeth; a free one stays until the other flank meets it.
        turned, half = STEP_S * self.velocity, self.gearbox.backlash / 2
        gap = self._gap - (STEP_S * load_torque / BEARING_DRAG if load_torque else turned)
        gap = half if gap > half else -half if gap < -half else gap
        self.angle += turned + gap - self._gap
        self._gap = gap

    def _winding_current(self, back_emf: float) -> float:
        wanted = self.gain * (self.goal - self.angle - self.lag * self.velocity)
        if not self.senses_supply:
            return min(max(wanted, -self.current_limit), self.current_limit)
        if self.loop_sets_supply:
            # This loop is very stiff near zero, so the step is implicit: it would chatter at the step's rate.
            easing = self.gain * self.lag * STEP_S * self.torque_constant / self.gearbox.inertia
            wanted = self._drawing(wanted + easing * self._balance, back_emf, easing)
        most = self._drawing(math.copysign(self.current_limit + 1e-9, wanted), back_emf)
        return most if abs(wanted) > abs(most) else wanted

    def _drawing(self, supply: float, back_emf: float, easing: float = 0.0) -> float:
        """The winding current i for which the supply's, plus `easing` × i, is `supply`.

        A motor that brakes on its own back-EMF draws none.
        """
        if math.isinf(supply):
            return supply
        way = math.copysign(1.0, supply + easing * back_emf / self.resistance / 2)
        supply, back_emf = way * supply, way * back_emf
        if easing and supply < easing * max(0.0, -back_emf / self.resistance):
            return way * supply / easing
        slope = back_emf + easing * self.voltage
        root = math.sqrt(slope**2 + 4 * self.resistance * self.voltage * supply)
        return way * (root - slope) / (2 * self.resistance)


@dataclass(slots=True)
class Cord:
    r"""An elastic, creeping cord in a sheath.

    With :math:`p` wound onto the spool and :math:`\ell` taken up by the finger, both in [m]:

    .. math:: F = k \max(0, p - \ell - c), \qquad \dot c = (F / k_c - c) / T_c, \qquad
              F_{finger} = F e^{-\mu w z}

    :math:`w` is the angle through which the sheath bends, and :math:`z \in [-1, 1]` follows the direction
    in which the cord last slid. It changes only with sliding, so friction does not leak away in a hold.
    Under `lugre` it is the bristles' deflection in units of `presliding`, and exceeds 1 at low speed.
    """

    servo: ServoDrive
    direction: int
    radius: float  # [m]
    taut_angle: float  # encoder angle at which it is just taut on the relaxed finger [rad]
    stiffness: float = 6000.0  # k [N/m]
    creep_stiffness: float = 50_000.0  # k_c [N/m]
    creep_time: float = 2.0  # T_c [s]
    sheath_friction: float = 0.05  # μ
    sheath_bend: float = 1.2  # w of the straight finger [rad]
    presliding: float = 1.5e-4  # sliding that moves z by 1 [m]
    lugre: LuGre | None = None
    lengthening: float = 0.0  # wear [m]
    snapped: bool = False
    force: float = 0.0  # F, at the spool [N]
    _creep: float = 0.0
    _sliding: float = 0.0
    _taken_up: float = 0.0

    def step(self, taken_up: float, flexion: float) -> float:
        """Advance servo and cord by one step; return the force on the finger in [N]."""
        wound = self.direction * self.radius * (self.servo.angle - self.taut_angle)
        stretch = wound - taken_up - self._creep - self.lengthening
        self.force = force = self.stiffness * stretch if stretch > 0 and not self.snapped else 0.0
        self._creep += STEP_S * (force / self.creep_stiffness - self._creep) / self.creep_time
        moved, unit = taken_up - self._taken_up, self.presliding
        if self.lugre:
            self._sliding = self.lugre.deflection(self._sliding * unit, moved, unit, STEP_S) / unit
        else:
            sliding = self._sliding + moved / unit
            self._sliding = 1.0 if sliding > 1 else -1.0 if sliding < -1 else sliding
        self._taken_up = taken_up
        self.servo.step(self.direction * self.radius * force)
        return force * math.exp(-self.sheath_friction * (self.sheath_bend + flexion) * self._sliding)

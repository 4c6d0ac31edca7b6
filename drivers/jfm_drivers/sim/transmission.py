"""One servo and the tendon that it winds: everything between a goal angle and a force on the finger."""

import math
from dataclasses import dataclass

STEP_S = 0.002


@dataclass(slots=True)
class Servo:
    r"""A geared servo in current-based position mode. Angles and currents have the encoder's sign.

    .. math:: i = \operatorname{clip}(k_p (g - \theta - T\omega), \pm i_{cap}), \qquad
              I\dot\omega = k_t i - \tau_{load} - b\omega - \tau_f \operatorname{sign}\omega

    The defaults resemble an XC330-M288.
    """

    angle: float  # [rad]
    current_cap: float  # [A]
    torque_constant: float = 0.517  # k_t [N·m/A]
    gain: float = 2.5  # k_p [A/rad]
    lag: float = 0.035  # T [s]
    inertia: float = 3e-4  # I [kg·m²]
    drag: float = 1.2e-3  # b [N·m·s]
    friction: float = 4e-3  # τ_f [N·m]
    stall_current: float = 1.8  # [A]
    top_speed: float = 8.5  # without load [rad/s]
    powered: bool = False
    goal: float = 0.0  # [rad]
    velocity: float = 0.0  # [rad/s]
    current: float = 0.0  # [A]

    def step(self, load_torque: float) -> None:
        speed, current = self.velocity, 0.0
        if self.powered:
            wanted = self.gain * (self.goal - self.angle - self.lag * speed)
            back_emf = self.stall_current * speed / self.top_speed
            most = min(self.current_cap, self.stall_current - back_emf)
            least = max(-self.current_cap, -self.stall_current - back_emf)
            current = most if wanted > most else least if wanted < least else wanted
        speed += STEP_S * (self.torque_constant * current - load_torque - self.drag * speed) / self.inertia
        grip = STEP_S * self.friction / self.inertia
        self.velocity = speed - grip if speed > grip else speed + grip if speed < -grip else 0.0
        self.angle += STEP_S * self.velocity
        self.current = current


@dataclass(slots=True)
class Tendon:
    r"""An elastic, creeping cord in a sheath.

    With :math:`p` wound onto the spool and :math:`\ell` taken up by the finger, both in [m]:

    .. math:: F = k \max(0, p - \ell - c), \qquad \dot c = (F / k_c - c) / T_c, \qquad
              F_{finger} = F e^{-\mu w z}

    :math:`w` is the angle through which the sheath bends, and :math:`z \in [-1, 1]` follows the direction
    in which the cord last slid. It changes only with sliding, so friction does not leak away in a hold.
    """

    servo: Servo
    direction: int
    radius: float  # [m]
    taut_angle: float  # encoder angle at which it is just taut on the relaxed finger [rad]
    stiffness: float = 6000.0  # k [N/m]
    creep_stiffness: float = 50_000.0  # k_c [N/m]
    creep_time: float = 2.0  # T_c [s]
    sheath_friction: float = 0.05  # μ
    sheath_bend: float = 1.2  # w of the straight finger [rad]
    presliding: float = 1.5e-4  # sliding that moves z by 1 [m]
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
        sliding = self._sliding + (taken_up - self._taken_up) / self.presliding
        self._sliding = 1.0 if sliding > 1 else -1.0 if sliding < -1 else sliding
        self._taken_up = taken_up
        self.servo.step(self.direction * self.radius * force)
        return force * math.exp(-self.sheath_friction * (self.sheath_bend + flexion) * self._sliding)

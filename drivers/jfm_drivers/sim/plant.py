"""The simulated finger or hand: MuJoCo bones in soft joint capsules, pulled by servo-driven tendons."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from itertools import product
from typing import Any

import mujoco
import numpy as np

from jfm_drivers.sim.anatomy import Variation, stock_mjcf
from jfm_drivers.sim.changes import FLEXION_AXIS, Change, turned
from jfm_drivers.sim.friction import LuGre
from jfm_drivers.sim.transmission import STEP_S, Cord, Gearbox, ServoDrive
from jfm_rt.arrays import Array
from jfm_rt.errors import BadInput
from jfm_rt.files import check_utf8
from jfm_rt.rig import Rig
from jfm_rt.rig.quaternions import rotate

HISTORY_S = 0.25  # how far back `pose_at` can look
SETTLING_STEPS = 300
HANDLING_S, RESTING_S = 3.0, 0.5  # of a change before a run, too slow to spin a spool on; and of the rest
OBSTACLE_STIFFNESS = 5.0  # [N·m/rad]
PIN_STIFFNESS = 2.0  # of a pin joint that has not yet begun to slide [N·m/rad]
IDEAL_GEARBOX = Gearbox(3e-4, 1.2e-3, 4e-3, stiction=0.0, motor_loss=0.0, load_loss=0.0, backlash=0.0)
WORST_GEARBOX = 1.3  # on a scale on which the ideal one is 0 and the measured one 1
BREAKAWAY = 1.6  # published LuGre fits lie between about 1.3 and 2.5
PIN_STRIBECK, SHEATH_STRIBECK = 0.1, 1e-3  # [rad/s], [m/s]


@dataclass(slots=True)
class Capsule:
    r"""What a soft joint adds to MuJoCo's linear spring :math:`k`: it stiffens with flexion, and relaxes.

    .. math:: \tau = -k\,(s\,\theta^3 + v\,(\theta - r)), \qquad \dot r = (\theta - r) / T

    A pin joint also rubs, with a torque of :math:`\tau_0 + \mu r F` under the tendons' whole force :math:`F`.
    """

    stiffness: float  # k [N·m/rad]
    stiffening: float  # s [1/rad²]
    viscoelastic: float  # v
    relaxation_time: float  # T [s]
    rubbing: float = 0.0  # τ_0 [N·m]
    pin_friction: float = 0.0  # μ r [m]
    lugre: LuGre | None = None  # or else the pin sticks until it slides at that torque
    obstacle: float = math.inf  # angle at which the phalanx meets an object [rad]
    _relaxed: float = 0.0
    _stuck_at: float = 0.0
    _angle: float = 0.0

    def torque(self, angle: float, force: float) -> float:
        slip = (self.rubbing + self.pin_friction * force) / PIN_STIFFNESS
        if self.lugre:
            bent = self.lugre.deflection(self._angle - self._stuck_at, angle - self._angle, slip, STEP_S)
            self._stuck_at, self._angle = angle - bent, angle
        else:
            self._stuck_at = min(max(self._stuck_at, angle - slip), angle + slip)
        self._relaxed += STEP_S * (angle - self._relaxed) / self.relaxation_time
        soft = self.stiffening * angle**3 + self.viscoelastic * (angle - self._relaxed)
        contact = OBSTACLE_STIFFNESS * (angle - self.obstacle) if angle > self.obstacle else 0.0
        return -self.stiffness * soft - contact - PIN_STIFFNESS * (angle - self._stuck_at)


class Plant:
    """The physics behind a rig, in the rig's tendon and joint order.

    `rig.mock` picks the finger. It is built relaxed, with slack tendons and torque off.
    """

    def __init__(self, rig: Rig, *, start: float = 0.0) -> None:
        self.rig = rig
        self._model, joints = _compile(rig)
        self._data = mujoco.MjData(self._model)
        self._joint_ids = joints
        self._positions = self._model.jnt_qposadr[joints]
        self._dofs = self._model.jnt_dofadr[joints]
        self._paths = self._model.actuator_trnid[-len(rig.tendons) :, 0].copy()
        bodies = self._model.jnt_bodyid[joints]
        self._sensed = bodies[[joint.motion == "flexion" for joint in rig.joints]]
        if rig.glove.palm:  # which is MuJoCo's world
            self._sensed = np.append(self._sensed, 0)
        self._tips = bodies[[finger.joints[-1] for finger in rig.fingers]]
        self._crossed = [
            next(finger.joints for finger in rig.fingers if tendon in finger.tendons)
            for tendon in range(len(rig.tendons))
        ]
        self._pressing = [
            next(finger.tendons for finger in rig.fingers if joint in finger.joints)
            for joint in range(len(rig.joints))
        ]
        vary = Variation(rig.mock.variation, stream=1)
        self.capsules = [
            Capsule(stiffness, vary(0.35, 1.6), vary(0.12, 1.5), vary(0.5, 1.6))
            for stiffness in self._model.jnt_stiffness[joints].tolist()
        ]
        if rig.mock.joints == "printed":
            for capsule in self.capsules:
                capsule.rubbing, capsule.pin_friction = vary(1e-3, 1.5), vary(2e-4, 1.5)
        phases = np.random.default_rng([rig.mock.variation, 2]).uniform(0, math.tau, len(rig.tendons))
        self.tendons = [_tendon(rig, i, phase, vary) for i, phase in enumerate(phases.tolist())]
        self.servos = [tendon.servo for tendon in self.tendons]
        if rig.mock.friction == "lugre":  # drawn last, so that the finger is otherwise the same
            for tendon in self.tendons:
                tendon.lugre = LuGre(vary(BREAKAWAY, 1.25), vary(SHEATH_STRIBECK, 2.0))
            for capsule in self.capsules:
                if capsule.rubbing:
                    capsule.lugre = LuGre(vary(BREAKAWAY, 1.25), vary(PIN_STRIBECK, 2.0))

        mujoco.mj_step(self._model, self._data, SETTLING_STEPS)
        self._rest_length = self._data.ten_length[self._paths].tolist()
        self._rest_angles = self._data.qpos[self._positions]
        self.palm = np.array([1.0, 0.0, 0.0, 0.0])  # its orientation (w, x, y, z)
        self._to_world = np.eye(4)  # multiplies a row of quaternion by the palm's
        self._gravity, self._weight = self._model.opt.gravity.copy(), 0.0
        self._changes: list[Change] = []
        self.time = start
        self._history = deque([self._snapshot()], maxlen=round(HISTORY_S / STEP_S))

    def advance_to(self, time: float) -> None:
        """Step the physics up to `time` in [s]."""
        data, tendons = self._data, len(self.tendons)
        while self.time + STEP_S <= time + 1e-9:
            if self._changes:
                self._changes = [change for change in self._changes if change.advance_to(self.time)]
            angles = self._history[-1][0].tolist()
            lengths = data.ten_length[self._paths].tolist()
            data.ctrl[-tendons:] = forces = [
                tendon.step(rest - length, abs(sum([angles[j] for j in crossed])))
                for tendon, rest, length, crossed in zip(
                    self.tendons, self._rest_length, lengths, self._crossed
                )
            ]
            data.qfrc_applied[self._dofs] = [
                capsule.torque(angle, sum([forces[i] for i in pressing]) if capsule.pin_friction else 0.0)
                for capsule, angle, pressing in zip(self.capsules, angles, self._pressing)
            ]
            # The second half of one step and the first of the next: lengths and orientations stay current.
            mujoco.mj_step2(self._model, data)
            mujoco.mj_step1(self._model, data)
            self.time += STEP_S
            self._history.append(self._snapshot())

    @property
    def joint_angles(self) -> Array:
        """The truth, from the relaxed pose, in [rad]."""
        return self._history[-1][0]

    def pose_at(self, time: float) -> tuple[Array, Array]:
        """Joint angles, and (w, x, y, z) of each body with a sensor, at the step nearest a recent time."""
        steps_back = min(max(round((self.time - time) / STEP_S), 0), len(self._history) - 1)
        angles, bones, to_world = self._history[-1 - steps_back]
        return angles, bones @ to_world

    def stiffen(self, factor: float) -> None:
        self._model.jnt_stiffness[self._joint_ids] *= factor
        for capsule in self.capsules:
            capsule.stiffness *= factor

    def load_fingertips(self, newtons: float) -> None:
        """Hang a weight on each last phalanx."""
        self._weight = newtons
        self._place_palm(self.palm)

    def tilt(self, angle: float, axis: Sequence[float] = FLEXION_AXIS, *, seconds: float = 0.0) -> None:
        """Turn the palm by `angle` in [rad] about an axis of its own. The finger feels gravity turn."""
        self.change(partial(self._turn_palm, axis), angle, seconds)

    def turn_about(self, angle: float, seconds: float) -> None:
        """Tip the palm by `angle` in [rad] and back, then roll it likewise, each move in `seconds`."""
        for i, (axis, way) in enumerate(product((FLEXION_AXIS, (0.0, 1.0, 0.0)), (1, -1))):
            self._changes.append(
                Change(partial(self._turn_palm, axis), way * angle, self.time + i * seconds, seconds)
            )

    def retie(self, tendon: int, shorter: float, *, seconds: float = 0.0) -> None:
        """Shorten a tendon by `shorter` in [m], or lengthen it."""

        def shorten(step: float) -> None:
            self.tendons[tendon].lengthening -= step

        self.change(shorten, shorter, seconds)

    def change(self, add: Callable[[float], None], amount: float, seconds: float) -> None:
        """Hand `amount` to `add` over `seconds`.

        With no seconds and torque off it has happened already: a user did it gently, and let the finger rest.
        """
        if seconds or any(servo.powered for servo in self.servos):
            self._changes.append(Change(add, amount, self.time, seconds))
            return
        now, under_way = self.time, self._changes
        self._changes = [Change(add, amount, now, HANDLING_S)]
        self.advance_to(now + HANDLING_S + RESTING_S)
        self.time, self._changes = now, under_way

    def _turn_palm(self, axis: Sequence[float], angle: float) -> None:
        self._place_palm(turned(self.palm, axis, angle))

    def _place_palm(self, orientation: Array) -> None:
        """MuJoCo works in the palm's frame, so that any model can be turned."""
        self.palm = orientation
        w, x, y, z = orientation.tolist()
        self._to_world = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])
        self._model.opt.gravity = rotate((-w, x, y, z), self._gravity.tolist())
        self._data.xfrc_applied[self._tips, :3] = rotate((-w, x, y, z), (0.0, 0.0, -self._weight))

    def _snapshot(self) -> tuple[Array, Array, Array]:
        angles = self._data.qpos[self._positions] - self._rest_angles
        return angles, self._data.xquat.take(self._sensed, axis=0), self._to_world


def _tendon(rig: Rig, index: int, taut_angle: float, vary: Variation) -> Cord:
    settings = rig.tendons[index]
    direction = settings.direction or (-1) ** index
    radius = settings.spool_radius_mm / 1000
    servo = ServoDrive(
        angle=taut_angle - direction * vary(0.002, 3.0) / radius,
        gain=vary(2.5, 1.3),
        lag=vary(0.035, 1.4),
        gearbox=_gearbox(rig.mock.variation, vary),
        loop_sets_supply=rig.mock.position_loop == "supply",
    )
    servo.torque_constant, servo.resistance = vary(servo.torque_constant, 1.08), vary(servo.resistance, 1.15)
    return Cord(
        servo,
        direction,
        radius,
        taut_angle,
        stiffness=vary(6000.0, 1.5),
        creep_stiffness=vary(50_000.0, 1.5),
        creep_time=vary(2.0, 1.6),
        sheath_friction=vary(0.05, 1.5),
    )


def _gearbox(variation: int, vary: Variation) -> Gearbox:
    """A finger's servos are of one batch, anywhere from ideal to worse than measured."""
    grade = np.random.default_rng([variation, 7]).uniform(0, WORST_GEARBOX) if variation else 1.0
    pairs = zip(astuple(IDEAL_GEARBOX), astuple(Gearbox()))
    gearbox = Gearbox(*(vary(ideal + grade * (measured - ideal), 1.15) for ideal, measured in pairs))
    gearbox.backlash = vary(gearbox.backlash, 4.0)
    return gearbox


def _compile(rig: Rig) -> tuple[Any, list[int]]:
    """The MuJoCo model with one pulling motor added per tendon, and the ids of the rig's joints."""
    if own := rig.mock.mjcf:
        check_utf8(own, "MuJoCo")
    joints = rig.joint_names if own else [f"joint{i}" for i in range(len(rig.joints))]
    tendons = rig.tendon_names if own else [f"tendon{i}" for i in range(len(rig.tendons))]
    text = None if own else stock_mjcf(rig)
    try:
        spec = mujoco.MjSpec.from_file(str(own)) if own else mujoco.MjSpec.from_string(text)
        spec.option.timestep = STEP_S
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        for actuator in list(spec.actuators):
            spec.delete(actuator)
        for name in tendons:
            spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_TENDON, gear=[-1, 0, 0, 0, 0, 0])
        model = spec.compile()
        return model, [model.joint(name).id for name in joints]
    except (ValueError, KeyError) as error:
        raise BadInput(
            f"Cannot use {own} as the mock finger: {str(error).strip()}. It needs a hinge joint and a tendon "
            "for each one of the rig file, with the same names."
        ) from error

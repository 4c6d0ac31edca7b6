"""The simulated finger or hand: MuJoCo bones in soft joint capsules, pulled by servo-driven tendons."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from jfm_drivers.sim.anatomy import Variation, stock_mjcf
from jfm_drivers.sim.transmission import STEP_S, Servo, Tendon
from jfm_rt.arrays import Array
from jfm_rt.errors import BadInput
from jfm_rt.rig import Rig

HISTORY_S = 0.25  # how far back `pose_at` can look
SETTLING_STEPS = 300
OBSTACLE_STIFFNESS = 5.0  # [N·m/rad]


@dataclass(slots=True)
class Capsule:
    r"""What a soft joint adds to MuJoCo's linear spring :math:`k`: it stiffens with flexion, and relaxes.

    .. math:: \tau = -k\,(s\,\theta^3 + v\,(\theta - r)), \qquad \dot r = (\theta - r) / T
    """

    stiffness: float  # k [N·m/rad]
    stiffening: float  # s [1/rad²]
    viscoelastic: float  # v
    relaxation_time: float  # T [s]
    obstacle: float = math.inf  # angle at which the phalanx meets an object [rad]
    _relaxed: float = 0.0

    def torque(self, angle: float) -> float:
        self._relaxed += STEP_S * (angle - self._relaxed) / self.relaxation_time
        soft = self.stiffening * angle**3 + self.viscoelastic * (angle - self._relaxed)
        contact = OBSTACLE_STIFFNESS * (angle - self.obstacle) if angle > self.obstacle else 0.0
        return -self.stiffness * soft - contact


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
        self._phalanges = bodies[[joint.motion == "flexion" for joint in rig.joints]]
        self._tips = bodies[[finger.joints[-1] for finger in rig.fingers]]
        self._crossed = [
            next(finger.joints for finger in rig.fingers if tendon in finger.tendons)
            for tendon in range(len(rig.tendons))
        ]
        vary = Variation(rig.mock.variation, stream=1)
        self.capsules = [
            Capsule(stiffness, vary(0.35, 1.6), vary(0.12, 1.5), vary(0.5, 1.6))
            for stiffness in self._model.jnt_stiffness[joints].tolist()
        ]
        phases = np.random.default_rng([rig.mock.variation, 2]).uniform(0, math.tau, len(rig.tendons))
        self.tendons = [_tendon(rig, i, phase, vary) for i, phase in enumerate(phases.tolist())]
        self.servos = [tendon.servo for tendon in self.tendons]

        mujoco.mj_step(self._model, self._data, SETTLING_STEPS)
        self._rest_length = self._data.ten_length[self._paths].tolist()
        self._rest_angles = self._data.qpos[self._positions]
        self.time = start
        self._history = deque([self._snapshot()], maxlen=round(HISTORY_S / STEP_S))

    def advance_to(self, time: float) -> None:
        """Step the physics up to `time` in [s]."""
        data, tendons = self._data, len(self.tendons)
        while self.time + STEP_S <= time + 1e-9:
            angles = self._history[-1][0].tolist()
            lengths = data.ten_length[self._paths].tolist()
            data.ctrl[-tendons:] = [
                tendon.step(rest - length, abs(sum([angles[j] for j in crossed])))
                for tendon, rest, length, crossed in zip(
                    self.tendons, self._rest_length, lengths, self._crossed
                )
            ]
            data.qfrc_applied[self._dofs] = [capsule.torque(a) for capsule, a in zip(self.capsules, angles)]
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
        """Joint angles, and phalanx orientations (w, x, y, z), at the step nearest a recent time."""
        steps_back = min(max(round((self.time - time) / STEP_S), 0), len(self._history) - 1)
        return self._history[-1 - steps_back]

    def stiffen(self, factor: float) -> None:
        self._model.jnt_stiffness[self._joint_ids] *= factor
        for capsule in self.capsules:
            capsule.stiffness *= factor

    def load_fingertips(self, newtons: float) -> None:
        """Hang a weight on each last phalanx."""
        self._data.xfrc_applied[self._tips, 2] = -newtons

    def _snapshot(self) -> tuple[Array, Array]:
        data = self._data
        return data.qpos[self._positions] - self._rest_angles, data.xquat.take(self._phalanges, axis=0)


def _tendon(rig: Rig, index: int, taut_angle: float, vary: Variation) -> Tendon:
    settings = rig.tendons[index]
    direction = settings.direction or (-1) ** index
    radius = settings.spool_radius_mm / 1000
    servo = Servo(
        angle=taut_angle - direction * vary(0.002, 3.0) / radius,
        current_cap=settings.current_cap,
        gain=vary(2.5, 1.3),
        lag=vary(0.035, 1.4),
        friction=vary(4e-3, 1.5),
    )
    return Tendon(
        servo,
        direction,
        radius,
        taut_angle,
        stiffness=vary(6000.0, 1.5),
        creep_stiffness=vary(50_000.0, 1.5),
        creep_time=vary(2.0, 1.6),
        sheath_friction=vary(0.05, 1.5),
    )


def _compile(rig: Rig) -> tuple[Any, list[int]]:
    """The MuJoCo model with one pulling motor added per tendon, and the ids of the rig's joints."""
    own = rig.mock.mjcf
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

r"""From a glove's raw values to joint angles and the pose.

A sensor's rotation is read as :math:`R_z(\psi)\,R_y(\tau)\,R_z(\varphi)`, from a frame whose z is its hinge
to one whose z is up. The twist :math:`\varphi` about the hinge is the phalanx's flexion, :math:`\tau` its
pitch and :math:`\psi` its yaw, each counted from rest. That rotation's quaternion gives

.. math:: w + iz = \cos\tfrac\tau2\;e^{i(\varphi + \psi)/2}, \qquad
          y + ix = \sin\tfrac\tau2\;e^{i(\varphi - \psi)/2}

and both are linear in the sensor's reading, so one product reads a whole glove. A heading enters only
:math:`\psi`, so headings may drift or restart. Hinges of a finger are parallel, so the twist of
parent⁻¹ × child is the child's twist less the parent's.
"""

import math
from collections.abc import Sequence

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.errors import Alarm, BadInput, Fault
from jfm_rt.rig.calibration import GloveCalibration, SensorMount
from jfm_rt.rig.palm import PalmFrame
from jfm_rt.rig.quaternions import inverse, product, rotate
from jfm_rt.rig.rig_file import Rig

# Beyond this gravity says too little. Headings then serve, which hold only shortly after `rest` was read.
STEEP_HINGE = math.sin(math.radians(75))


def _pointing(direction: Sequence[float]) -> Sequence[float]:
    """A rotation that takes z to this direction."""
    x, y, z = direction
    around, down = math.atan2(y, x) / 2, math.atan2(math.hypot(x, y), z) / 2
    return product((math.cos(around), 0.0, 0.0, math.sin(around)), (math.cos(down), 0.0, math.sin(down), 0.0))


class Phalanges:
    """The angles of k sensors' phalanges relative to a fixed palm, in [rad] and up to whole turns.

    `read` takes all of the glove's values, and gives the 2 k phases above. The matrices `twists` and `yaws`,
    shape (k, 2 k), take these to angles.
    """

    def __init__(self, mounts: Sequence[SensorMount], first: Sequence[float]) -> None:
        k = len(mounts)
        self.twists, self.yaws = np.kron(np.eye(k), [1, 1]), np.kron(np.eye(k), [1, -1])
        self._forms = np.zeros((2 * k, len(first)), complex)
        rest, start = list(first), list(first)
        for i, mount in enumerate(mounts):
            own, hinge = slice(4 * i, 4 * i + 4), rotate(mount.rest, mount.hinge)
            rest[own], up = mount.rest, (0.0, 0.0, 1.0)
            # Headings do not outlast a power cycle, so yaw counts from the relaxed finger of this run.
            if abs(hinge[2]) >= STEEP_HINGE * math.hypot(*hinge):
                start[own], up = mount.rest, (-hinge[2], 0.0, hinge[0])
            world, sensor = inverse(_pointing(up)), _pointing(mount.hinge)
            w, x, y, z = np.transpose([product(world, product(unit, sensor)) for unit in np.eye(4).tolist()])
            self._forms[2 * i : 2 * i + 2, own] = w + 1j * z, y + 1j * x
        yaws = self.yaws @ self.read(start)
        self.take_off(self.twists @ self.read(rest), yaws)
        self._rest_tilts = self._tilts()

    def read(self, values: Sequence[float]) -> Array:
        self._pairs = pairs = self._forms.dot(values)
        phases: Array = np.arctan2(pairs.imag, pairs.real)
        return phases

    def pitches(self) -> Array:
        """Of the values last read."""
        return self._tilts() - self._rest_tilts

    def take_off(self, twists: Array, yaws: Array) -> None:
        """Read so much less from now on."""
        self._forms *= np.exp(-0.5j * (twists @ self.twists + yaws @ self.yaws))[:, None]

    def _tilts(self) -> Array:
        sizes = np.abs(self._pairs)
        tilts: Array = 2.0 * np.arctan2(sizes[1::2], sizes[::2])
        return tilts


def _wrapped(angles: Array) -> list[float]:
    return [math.remainder(angle, math.tau) for angle in angles.tolist()]


def steep_hinge(rig: Rig, glove: GloveCalibration) -> Alarm | None:
    """If a hinge was calibrated so near the vertical that only drifting headings could tell its angle."""
    for joint, mount in zip(rig.phalanges, glove.mounts):
        if (height := abs(rotate(mount.rest, mount.hinge)[2])) >= STEEP_HINGE:
            return Alarm(
                Fault.POSE_UNKNOWN,
                f"Joint {joint.name!r}",
                f"its axis was {math.degrees(math.acos(min(height, 1.0))):.0f}° from vertical when it was "
                "calibrated, where gravity tells too little of its angle",
                "Fix the palm so that the axis is nearer to level, and run `jfm calibrate`.",
            )
    return None


def euler_from_joints(rig: Rig) -> Array:
    """The matrix, shape (3 × phalanges, joints), that gives each phalanx's roll, pitch and yaw."""
    matrix = np.zeros((len(rig.phalanges), 3, len(rig.joints)))
    for row, phalanx in enumerate(rig.phalanges):
        for column, joint in enumerate(rig.joints[: rig.joints.index(phalanx) + 1]):
            if joint.finger == phalanx.finger:
                matrix[row, 0 if joint.motion == "flexion" else 2, column] = 1.0
    return matrix.reshape(-1, len(rig.joints))


def pose_from_joints(rig: Rig) -> Array:
    """The matrix, shape (d, joints), that gives the rig's pose."""
    return euler_from_joints(rig) if rig.pose == "euler" else np.eye(len(rig.joints))


class PoseReader:
    """Turns glove values into (joint angles, pose), given the first sample of the run.

    Attributes:
        alarm: Set while the angles cannot be known.
    """

    def __init__(self, rig: Rig, glove: GloveCalibration, first: Sequence[float]) -> None:
        expected = 4 * (len(glove.mounts) + bool(glove.palm)) or len(glove.rest_rad)
        unread = 4 * bool(rig.glove.palm and not glove.palm)  # the palm's, while calibrating
        if len(first) not in (expected, expected + unread):
            raise BadInput(
                f"The glove gives {len(first)} values, where the calibration expects {expected}. "
                "Check [glove] in the rig file, then run `jfm calibrate`."
            )
        self._glove = glove
        self._euler = euler_from_joints(rig) if rig.pose == "euler" else None
        self._palm = PalmFrame(rig, glove.mounts, glove.palm, first) if glove.palm else None
        if self._palm:
            first = self._palm(first, 0.0)
        self._phalanges = Phalanges(glove.mounts, first) if glove.mounts else None
        self._phases = np.zeros(2 * len(glove.mounts))  # as last read
        self._yaws = euler_from_joints(rig)[2::3]
        self.reads_headings = bool(glove.mounts) and (self._euler is not None or bool(self._yaws.any()))
        self.alarm: Alarm | None = None
        if self._phalanges:
            self._to_joints = _joints_from_phases(rig, self._phalanges)

    def __call__(self, values: Sequence[float], dt: float = 0.0) -> tuple[list[float], list[float]]:
        """With a palm sensor, give the time since the last values in [s], in which headings have drifted."""
        phalanges = self._phalanges
        if self._palm:
            values = self._palm(values, dt)
            self.alarm = self._palm.alarm
        if phalanges:
            self._phases = phalanges.read(values)
            joints = _wrapped(self._to_joints.dot(self._phases))
        else:
            readings = zip(values, self._glove.rest_rad, self._glove.signs)
            joints = [sign * math.remainder(value - rest, math.tau) for value, rest, sign in readings]
        if self._euler is None:
            return joints, joints
        pose = self._euler.dot(joints).tolist()
        if phalanges:
            pose[1::3], pose[2::3] = phalanges.pitches().tolist(), _wrapped(phalanges.yaws.dot(self._phases))
        return joints, pose

    def correct_headings(self, joints: Array, share: float) -> None:
        """Close this share of the gap between each yaw and what these joint angles would give."""
        if phalanges := self._phalanges:
            gaps = _wrapped(phalanges.yaws @ self._phases) - self._yaws @ joints
            phalanges.take_off(np.zeros(len(gaps)), share * gaps)


def _joints_from_phases(rig: Rig, phalanges: Phalanges) -> Array:
    """Shape (joints, 2 k). An abduction joint shares the sensor of the next phalanx."""
    rows, sensor, sensed = [], 0, rig.phalanges
    for joint in rig.joints:
        if joint.motion == "flexion":
            has_parent = sensor > 0 and sensed[sensor - 1].finger == joint.finger
            rows.append(phalanges.twists[sensor] - has_parent * phalanges.twists[sensor - 1])
            sensor += 1
        else:
            rows.append(phalanges.yaws[sensor])
    return np.array(rows)

"""What calibration knows about one finger, in the rig's pose channels."""

from dataclasses import dataclass

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.rig.pose import pose_from_joints


@dataclass(frozen=True)
class LinearFinger:
    jacobian: Array  # (d, m) pose per spool angle
    size: float  # its typical singular value
    bending: Array  # (d, m) pose per load
    preload: Array  # (d,) the part of that which lifts joints off their stops
    lag: float  # from goal to motion [s]
    delay: float  # of the glove [s]
    travel: Array  # (m,) [rad]
    speed: Array  # (m,) [rad/s]
    servo_lag: Array  # (m,) [s]
    servo_yield: Array  # (m,) how far a servo trails its goal at full load [rad]


def linear_fingers(rig: Rig, calibration: Calibration) -> list[LinearFinger]:
    fingers = []
    for finger, measured in zip(rig.fingers, calibration.fingers):
        to_pose = pose_from_joints(rig)[np.ix_(finger.pose, finger.joints)]
        jacobian = to_pose @ measured.jacobian
        tendons = [(rig.tendons[i], calibration.tendons[i]) for i in finger.tendons]
        fingers.append(
            LinearFinger(
                jacobian=jacobian,
                size=max(float(np.linalg.norm(jacobian) / np.sqrt(min(jacobian.shape))), 1e-6),
                bending=to_pose @ measured.bending,
                preload=to_pose @ measured.preload,
                lag=measured.lag_s,
                delay=calibration.glove.delay_s,
                travel=np.array([limits.travel for limits, _ in tendons]),
                speed=np.array([limits.speed for limits, _ in tendons]),
                servo_lag=np.array([tendon.servo_lag_s for _, tendon in tendons]),
                servo_yield=np.array([tendon.yield_rad for _, tendon in tendons]),
            )
        )
    return fingers

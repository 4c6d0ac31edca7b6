"""Angles that are put into crooked sensors by SciPy's rotations come out again."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jfm_drivers.sim.rigs import stock_rig_path
from jfm_rt.rig import load_rig
from jfm_rt.rig.calibration import GloveCalibration
from jfm_rt.rig.pose import PoseReader, euler_from_joints

HAND = load_rig(stock_rig_path(hand=True))


@pytest.mark.parametrize("pose", ["joints", "euler"])
def test_a_hand_is_read_whatever_its_mounts_headings_and_signs(pose):
    random, rig, sensors = np.random.default_rng(0), HAND.changed(pose=pose), len(HAND.phalanges)
    mounts = Rotation.from_rotvec(random.normal(size=(sensors, 3)))
    headings = Rotation.from_rotvec(np.outer(random.uniform(-3, 3, sensors), [0, 0, 1]))

    def values(euler):
        sensed = headings * Rotation.from_euler("xyz", euler.reshape(-1, 3)) * mounts
        return (random.choice([-1, 1], (sensors, 1)) * sensed.as_quat(scalar_first=True)).ravel().tolist()

    rests, hinges = mounts.as_quat(scalar_first=True).tolist(), mounts.inv().apply([1, 0, 0]).tolist()
    glove = GloveCalibration(mounts=[{"rest": rest, "hinge": hinge} for rest, hinge in zip(rests, hinges)])
    read = PoseReader(rig, glove, values(np.zeros(3 * sensors)))
    for joints in random.uniform(-0.4, 1.5, (20, len(rig.joints))):
        euler = euler_from_joints(rig) @ joints
        euler[1::3] = random.uniform(-0.3, 0.3, sensors)
        seen, x = read(values(euler))
        assert seen == pytest.approx(joints, abs=1e-12)
        assert x == pytest.approx(euler if pose == "euler" else joints, abs=1e-12)

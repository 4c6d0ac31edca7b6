"""A memoryless two-servo plant whose Jacobian is known, as recordings."""

import numpy as np

from jfm_rt.recording.format import Recording, RecordingInfo, write_recording


def pose(q):
    return np.stack([np.sin(q[..., 0]) + 0.3 * q[..., 1], 0.5 * q[..., 1] - 0.2 * q[..., 0] ** 2], axis=-1)


def jacobian(q):
    return np.array([[np.cos(q[0]), 0.3], [-0.4 * q[0], 0.5]])


def recording(rows=600, *, seed=0, rate=20.0, **datasets):
    random = np.random.default_rng(seed)
    t = np.arange(rows) / rate
    q = 0.35 * np.sin(t[:, None, None] * random.uniform(0.5, 4, (2, 4)) + random.uniform(0, 6, (2, 4))).sum(2)
    datasets = {"timestamp": t, "joint_states/position": q, "hand_pose/pose": pose(q)} | datasets
    return Recording(RecordingInfo(servo_names=["a", "b"], pose_names=["u", "v"]), datasets)


def saved(path, rows=600, **options):
    write_recording(path, recording(rows, **options))
    return path

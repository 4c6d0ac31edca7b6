r"""Offline planning: the servo commands that make a field follow a whole pose trajectory.

Each pass rolls the field out along the planned servo positions :math:`q`, then solves one QP for all rows,

.. math:: \min_{\delta} \sum_k \|J_k\,\delta_{k-s} - e_k\|^2 + \lambda^2 \|D^2 (q + \delta)\|^2
          \quad \text{with the goals within travel and speed}

where :math:`e` is the rollout's error and :math:`s` the glove's delay in rows. A goal leads its servo by the
lag and the yield that calibration measured: :math:`g = q + T \dot q + Y \cdot \mathrm{load}`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import osqp
from scipy import sparse

from jfm_rt.arrays import Array
from jfm_rt.control.linear import LinearFinger, linear_fingers
from jfm_rt.control.qp import Problem, Solver
from jfm_rt.control.replay import PLAN_TOLERANCE
from jfm_rt.errors import BadInput
from jfm_rt.field.base import FingerField
from jfm_rt.field.model import Field
from jfm_rt.recording.schema import Recording, RecordingInfo
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.targets.target import Trajectory

PASSES = 10
LONGEST_S = 600.0
APPROACH_S, SETTLING_S = 1.5, 0.5  # a replay comes to the first row from rest, and waits there
SMOOTHING = 0.3  # λ, in squared lags
CAUTION = 0.05  # cost of δ itself, relative to the Jacobian's size
CAUTION_GROWTH = 4.0  # after a pass that made things worse
SPEED_MARGIN = 0.95
LOADS = (-0.1, 1.0)  # a pose that would need loads outside these is out of reach


@dataclass(frozen=True)
class Plan:
    times: Array  # (N,) [s]
    target: Array  # (N, d)
    goal: Array  # (N, m)
    pose: Array  # (N, d) what the glove is predicted to read
    error: float  # predicted RMS error of the true finger [rad]
    unreachable: float  # the RMS distance from the target to poses that the tendons can hold [rad]

    @property
    def flaw(self) -> str | None:
        """Why it should not be played, if it should not."""
        if self.error <= PLAN_TOLERANCE:
            return None
        miss = np.sqrt(np.mean((self.pose - self.target) ** 2, axis=1))
        cause = (
            "asks for poses that the tendons cannot hold within their caps. Move it into the finger's reach"
            if self.unreachable > self.error / 2
            else "is faster or further than the servos may go. Slow it down, or make it smaller"
        )
        return f"It would miss its target, most at {self.times[miss.argmax()]:.1f} s. The target {cause}."

    def recording(self, rig: Rig, calibration: Calibration, field: Field) -> Recording:
        """In the form that `jfm replay` plays."""
        info = RecordingInfo.of(rig, calibration, source="jfm plan", model_sha256=field.sha256)
        # Without servo feedback, a prediction can never be trained on as if it had been measured.
        names = ("timestamp", "command/position", "command/target", "hand_pose/pose")
        return Recording(info, dict(zip(names, (self.times, self.goal, self.target, self.pose))))


def plan(
    rig: Rig,
    calibration: Calibration,
    field: Field,
    target: Trajectory,
    *,
    duration: float,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Plan:
    if not 0 < duration <= LONGEST_S:
        raise BadInput(
            f"A plan lasts up to {LONGEST_S:.0f} s, not {duration:g}. Split the target, or use `jfm run`."
        )
    step = float(np.clip(field.info.fingers[0].step_s, 0.005, 0.05))
    lead_in = round((APPROACH_S + SETTLING_S) / step)
    times = step * np.arange(-lead_in, max(1, round(duration / step)) + 1)
    rise = np.clip((times - times[0]) / APPROACH_S, 0, 1)[:, None]
    wanted = rise * _sample(target, times - calibration.glove.delay_s)
    goal, pose = np.zeros((len(times), len(rig.tendons))), 0 * wanted
    reachable = 0 * wanted
    for i, (finger, linear) in enumerate(zip(rig.fingers, linear_fingers(rig, calibration))):
        planner = _Planner(linear, field.fingers[i], times, wanted[:, finger.pose])
        for done in range(PASSES):
            planner.improve()
            progress(i * PASSES + done + 1, len(rig.fingers) * PASSES)
        pose[:, finger.pose], goal[:, finger.tendons] = planner.pose, planner.goals()
        reachable[:, finger.pose] = planner.reachable
    kept = slice(lead_in, None)
    error, unreachable = (float(np.sqrt(np.mean((x - wanted)[kept] ** 2))) for x in (pose, reachable))
    return Plan(times[kept], _sample(target, times[kept]), goal[kept], pose[kept], error, unreachable)


def _sample(target: Trajectory, times: Array) -> Array:
    """A second at a time, since a repeating target looks only so far ahead."""
    return np.concatenate([target.ahead(part) for part in np.array_split(times, 1 + int(np.ptp(times)))])


class _Planner:
    """One finger. Row 0 is the relaxed finger, and stays so."""

    def __init__(self, finger: LinearFinger, field: FingerField, times: Array, wanted: Array) -> None:
        self._finger, self._field, self._times = finger, field, times
        rows, m, step = len(times), len(finger.travel), float(times[1] - times[0])
        loads = _loads(finger, wanted + finger.preload)
        beyond = (wanted + finger.preload) @ np.linalg.pinv(finger.bending, rcond=0.02).T - loads
        self.reachable = wanted - beyond @ finger.bending.T
        self._yielding = (finger.servo_yield * loads.clip(0)).ravel()
        self._delay = sparse.kron(sparse.eye(rows, k=-round(finger.delay / step)), sparse.eye(m))
        difference = sparse.kron(
            sparse.diags([-1.0, 1.0], [0, 1], (rows - 1, rows)) / step, sparse.eye(m), "csr"
        )
        speed = sparse.vstack([difference, sparse.csr_matrix((m, rows * m))])
        self._leading = (
            sparse.eye(rows * m) + sparse.diags(np.tile(finger.servo_lag + step / 2, rows)) @ speed
        )
        curvature = SMOOTHING * finger.size * finger.lag**2 * (difference[m:] - difference[:-m]) / step
        self._smoothing = curvature.T @ curvature
        self._limited = sparse.vstack([sparse.eye(rows * m), difference])
        self._limits = np.r_[np.tile(finger.travel, rows), np.tile(SPEED_MARGIN * finger.speed, rows - 1)]
        self._limits[:m] = 0.0
        self._caution = CAUTION * finger.size
        self.q, self.pose, self._cost = np.zeros((rows, m)), 0 * wanted, np.inf

    def goals(self) -> Array:
        travel = self._finger.travel
        goals: Array = (
            (self._leading @ self.q.ravel() + self._yielding).reshape(self.q.shape).clip(-travel, travel)
        )
        return goals

    def improve(self) -> None:
        """One Gauss-Newton pass, kept only if the rollout comes closer."""
        q, query, step = self.q.ravel(), self._field.query(), self._times[1] - self._times[0]
        if self._cost == np.inf:
            jacobians = np.tile(self._finger.jacobian, (len(self.q), 1, 1))
        else:
            jacobians = np.array(
                [query(step, *row).copy() for row in zip(self.q.tolist(), self.pose.tolist())]
            )
        count = np.arange(len(jacobians) + 1)
        gain = sparse.bsr_matrix((jacobians.astype(float), count[:-1], count)) @ self._delay
        hessian = gain.T @ gain + self._smoothing + self._caution**2 * sparse.eye(len(q))
        gradient = gain.T @ (self.pose - self.reachable).ravel() + self._smoothing @ q
        used = self._limited @ (self._leading @ q + self._yielding)
        solver = osqp.OSQP()
        constraints = sparse.csc_matrix(self._limited @ self._leading)
        solver.setup(
            sparse.csc_matrix(hessian), gradient, constraints, -self._limits - used, self._limits - used,
            verbose=False, eps_abs=1e-5, eps_rel=1e-4, check_dualgap=False,
        )  # fmt: skip
        change = solver.solve(raise_error=False).x
        moved = (q + change).reshape(self.q.shape)
        start = np.zeros((1, 1, self.pose.shape[1]))
        poses = self._field.predict(
            self._times[None], moved[None], start, substeps=None, anchor="moving", goal=None
        )
        pose = np.r_[start[0], poses[0]]
        if (cost := float(np.sum((pose - self.reachable) ** 2))) < self._cost:
            self.q, self.pose, self._cost = moved, pose, cost
        else:
            self._caution *= CAUTION_GROWTH


def _loads(finger: LinearFinger, poses: Array) -> Array:
    """The least loads (N, m) within `LOADS` that come nearest to each pose, by the calibrated bending."""
    bending, ones = finger.bending, np.ones(finger.bending.shape[1])
    scale = float(np.sum(bending**2)) / len(ones)
    hessian, gradient, unit = bending.T @ bending / scale + 1e-5 * np.diag(ones), 0 * ones, np.diag(ones)
    problem = Problem(hessian, gradient, unit, LOADS[0] * ones, LOADS[1] * ones, limits={})
    solver, loads = Solver(problem, tolerance=1e-8, iterations=4000), np.zeros((len(poses), len(ones)))
    for row, pose in enumerate(poses):
        gradient[...] = -pose @ bending / scale
        if (solution := solver.solve()) is not None:
            loads[row] = solution
    return loads

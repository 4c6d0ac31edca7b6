"""From the survey to a rough calibration: good enough to put the finger under tension safely."""

from dataclasses import replace

import numpy as np

from jfm_calibration.supply import supply_gauge
from jfm_calibration.survey import CLEAR_ANGLE, Findings
from jfm_calibration.trace import Trace
from jfm_rt.arrays import Array
from jfm_rt.calibration import Calibration, FingerCalibration, TendonCalibration
from jfm_rt.rig import Rig
from jfm_rt.state import SLIDING_SPEED

CLEAR_LOAD = 0.12
STRETCH_SHARE = 0.07  # of a free finger's give; a low guess, since the tension loop's gain rises with it
FINGER_LAG_S = 0.03
MAX_LAG_S = 0.4


def find_knee(q: Array, y: Array) -> tuple[float, float]:
    r"""Fit :math:`y = c + s \max(0, q - q_0)` by least squares; return :math:`q_0` and :math:`s`."""
    knees = np.linspace(q.min(), q.max(), 200)[:-4]
    ramps = np.maximum(0.0, q - knees[:, None])
    ramps -= ramps.mean(axis=1, keepdims=True)
    slopes = ramps @ y / (ramps**2).sum(axis=1)
    best = np.argmax(slopes * np.abs(ramps @ y))
    return float(knees[best]), float(slopes[best])


def spool_friction(trace: Trace, rows: slice, i: int, sign: int) -> tuple[float, float]:
    """Friction, and drag per rad/s, of slack spool `i`, as shares of its current cap."""
    speed = sign * trace.speed[rows, i]
    acceleration = np.gradient(speed, trace.time[rows])
    terms = np.stack([speed / (np.abs(speed) + SLIDING_SPEED), speed, acceleration], axis=1)
    friction, drag, _ = np.linalg.lstsq(terms, trace.load[rows, i])[0]
    return max(0.0, float(friction)), float(drag)


def servo_lag(trace: Trace, rows: slice, i: int) -> float:
    """How long slack spool `i` trails its goal, in [s]."""
    speed = np.gradient(trace.q[rows, i], trace.time[rows])
    return float(np.clip((trace.goal - trace.q)[rows, i] @ speed / (speed @ speed + 1e-9), 0.0, MAX_LAG_S))


def first_fit(rig: Rig, provisional: Calibration, found: Findings, joints: Array) -> Calibration:
    """Find the taut points, and guess the finger's linear behaviour from each tendon's pull alone.

    Args:
        joints: Joint angles at every row of the survey's trace, in [rad].
    """
    trace = found.trace
    lags = [servo_lag(trace, found.spinning, i) for i in range(len(rig.tendons))]
    if full_lead := supply_gauge(rig, provisional, found, lags):
        trace = replace(trace, load=(trace.goal - trace.q) / full_lead)
    tendons: dict[int, TendonCalibration] = {}
    fingers = []
    for finger in rig.fingers:
        knees, gives, bending = [], [], []
        for i in finger.tendons:
            rows = found.steady_pull(i)
            q, load = found.ways[i] * trace.q[rows, i], found.ways[i] * trace.load[rows, i]
            reached = joints[found.holds[i]][:, finger.joints].mean(axis=0)
            size = float(np.linalg.norm(reached))
            knee, slope = find_knee(q, load)
            if size > CLEAR_ANGLE:
                seen = find_knee(q, joints[rows][:, finger.joints] @ reached)[0]
                # Sticking joints answer late, and the current early only where it rose well above its noise.
                knee = min(seen, knee) if slope * (q[-1] - knee) > CLEAR_LOAD else seen
                slope = np.polyfit(np.maximum(0.0, q - knee), load, 1)[0]
            # No finger is so soft that all of the travel would take up less than a third of the cap.
            give = 1 / max(slope, 0.3 / rig.tendons[i].travel)
            held = found.ways[i] * trace.q[found.holds[i], i].mean()
            knees.append(knee)
            gives.append(give)
            bending.append(reached * give / max(held - knee, 1e-3))
        stretch = np.minimum(gives, STRETCH_SHARE * max(gives))
        bends = np.array(bending).T
        # By virtual work a tendon's moment arms are its bending times the joints' stiffness, here one number.
        squares = (bends**2).sum(axis=0)
        arms = bends.T * (squares @ (gives - stretch)) / (squares @ squares)
        fingers.append(
            FingerCalibration(
                name=finger.name,
                jacobian=(bends @ np.linalg.inv(arms @ bends + np.diag(stretch))).tolist(),
                moment_arms=arms.tolist(),
                bending=bends.tolist(),
                lag_s=max(lags) + FINGER_LAG_S,
            )
        )
        for i, knee, stretch_rad in zip(finger.tendons, knees, stretch):
            assumed, cap = provisional.tendons[i], rig.tendons[i].current_cap
            friction, drag = spool_friction(trace, found.spinning, i, assumed.direction)
            direction = assumed.direction * found.ways[i]
            tendons[i] = TendonCalibration(
                name=assumed.name,
                id=assumed.id,
                direction=1 if direction > 0 else -1,
                taut_rad=assumed.taut_rad + direction * knee,
                friction_a=friction * cap,
                drag_a_s=drag * cap,
                stretch_rad=stretch_rad,
                servo_lag_s=lags[i],
            )
    in_order = [tendons[i] for i in sorted(tendons)]
    return provisional.model_copy(
        update={"tendons": in_order, "fingers": fingers, "full_lead_rad": full_lead}
    )

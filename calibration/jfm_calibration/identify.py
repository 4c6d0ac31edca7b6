r"""Fits a finger's linear behaviour to the probing run.

A taut tendon obeys one law whatever the joints' stiffness, damping and friction are: what its spool has wound
in is what the joints have taken up plus what the tendon has stretched,

.. math:: q_i(t) = M_i\,\theta(t) + S_i\,a_i(t)

The glove shows :math:`\theta` late, so its delay is the shift that fits this law best. The finger's own
sluggishness is not mistaken for delay, because it shows as load :math:`a`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d, minimum_filter1d
from scipy.optimize import minimize_scalar

from jfm_calibration.trace import Trace
from jfm_rt.arrays import Array
from jfm_rt.calibration import Calibration, FingerCalibration
from jfm_rt.rig import Finger, Rig

STEP_S = 0.005
SMOOTHING_S = 0.02
TREND_S = 0.3
TAUT_LOAD = 0.03
MAX_DELAY_S = 0.25
MAX_LAG_S = 0.4
SECANT_S = 0.3


@dataclass(frozen=True)
class Signals:
    """One finger's, on an even grid and smoothed alike, which leaves linear laws between them as they were."""

    q: Array
    goal: Array
    load: Array
    joints: Array
    taut: Array  # (N, m)

    @classmethod
    def of(cls, trace: Trace, joints: Array, finger: Finger) -> "Signals":
        grid = np.arange(trace.time[0], trace.time[-1], STEP_S)

        def even(values: Array) -> Array:
            columns = np.stack([np.interp(grid, trace.time, column) for column in values.T], axis=1)
            return gaussian_filter1d(columns, SMOOTHING_S / STEP_S, axis=0)

        q, goal, load = (even(values[:, finger.tendons]) for values in (trace.q, trace.goal, trace.load))
        taut = minimum_filter1d(load, round(4 * SMOOTHING_S / STEP_S), axis=0) > TAUT_LOAD
        return cls(q, goal, load, even(joints[:, finger.joints]), taut)


def ahead(values: Array, seconds: float) -> Array:
    """The rows as they will be after this time."""
    rows = np.minimum(np.arange(len(values)) + seconds / STEP_S, len(values) - 1)
    whole = np.minimum(rows.astype(int), len(values) - 2)
    shifted: Array = values[whole] + (rows - whole)[:, None] * (values[whole + 1] - values[whole])
    return shifted


def change(values: Array, seconds: float) -> Array:
    rows = round(seconds / STEP_S)
    difference: Array = values[rows:] - values[:-rows]
    return difference


def throughout(mask: Array, seconds: float) -> Array:
    """Which rows of `change` have `mask` true from end to end."""
    return change(np.cumsum(~mask, axis=0), seconds) == 0


def regress(terms: Array, values: Array) -> tuple[Array, float]:
    """Least squares: the coefficients, and the mean square that is left."""
    gram = terms.T @ terms
    coefficients = np.linalg.solve(gram + 1e-9 * np.diag(gram.diagonal() + 1e-9), terms.T @ values)
    return coefficients, float(np.mean((values - terms @ coefficients) ** 2))


def tendon_law(signals: Signals, delay: float, span: float = 0.1) -> tuple[Array, float]:
    """Each tendon's stretch at this delay, and how badly the law then fits."""
    joints = ahead(signals.joints, delay)
    taken_up = change(np.hstack([joints, joints**2]), span)  # moment arms change with flexion
    inertia = np.gradient(np.gradient(signals.q, axis=0), axis=0)
    q, load, inertia = (change(values, span) for values in (signals.q, signals.load, inertia))
    stretches, misfit = [], 0.0
    for i, rows in enumerate(throughout(signals.taut, span).T):
        coefficients, left = regress(np.column_stack([load[:, i], inertia[:, i], taken_up])[rows], q[rows, i])
        stretches.append(coefficients[0])
        misfit += np.log(left)
    return np.array(stretches), misfit


def best_shift(misfit, longest: float) -> float:
    coarse = min(np.arange(0.0, longest, 0.02), key=misfit)
    bounds = (max(0.0, coarse - 0.02), coarse + 0.02)
    return float(minimize_scalar(misfit, bounds=bounds, method="bounded", options={"xatol": 2e-4}).x)


def fit_finger(name: str, signals: Signals, delay: float) -> tuple[FingerCalibration, Array]:
    joints = ahead(signals.joints, delay)
    stretch = np.maximum(tendon_law(signals, delay)[0], 0.02)
    arms = [
        regress(joints[rows], (signals.q - stretch * signals.load)[rows, i])[0]
        for i, rows in enumerate(signals.taut.T)
    ]
    rows = throughout(signals.taut.all(axis=1), SECANT_S)
    jacobian = regress(change(signals.q, SECANT_S)[rows], change(joints, SECANT_S)[rows])[0].T
    bending = regress(change(signals.load, 1.0), change(joints, 1.0))[0].T
    goals = change(signals.goal, SECANT_S)[rows]
    lag = best_shift(lambda lag: regress(goals, change(ahead(joints, lag), SECANT_S)[rows])[1], MAX_LAG_S)
    linear = FingerCalibration(
        name=name,
        jacobian=jacobian.tolist(),
        moment_arms=np.array(arms).tolist(),
        bending=bending.tolist(),
        lag_s=lag + 0.01,
    )
    return linear, stretch


def identify(rig: Rig, rough: Calibration, trace: Trace, joints: Array) -> Calibration:
    signals = [Signals.of(trace, joints, finger) for finger in rig.fingers]
    delay = best_shift(lambda delay: sum(tendon_law(each, delay)[1] for each in signals), MAX_DELAY_S)
    tendons, fingers = list(rough.tendons), []
    for finger, each in zip(rig.fingers, signals):
        linear, stretches = fit_finger(finger.name, each, delay)
        fingers.append(linear)
        for i, stretch in zip(finger.tendons, stretches.tolist()):
            tendons[i] = tendons[i].model_copy(update={"stretch_rad": stretch})
    glove = rough.glove.model_copy(update={"delay_s": delay})
    return rough.model_copy(update={"tendons": tendons, "fingers": fingers, "glove": glove})

"""The mechanics that a calibration implies. Training starts from them, and with no model they drive."""

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.mechanics import DAMPING, USUAL_LOAD
from jfm_rt.field.parameters import PIECES, Parameters
from jfm_rt.rig import Finger, Rig
from jfm_rt.rig.calibration import Calibration, FingerCalibration

LAG_SHARES = np.array([0.25, 0.6, 1.3])  # of the glove's delay
NO_STOP = -10.0
QUIET = 0.003  # [rad] a noisier glove is followed more slowly


def calibrated(rig: Rig, calibration: Calibration, finger: Finger) -> Parameters:
    """What calibration does not measure, such as friction at the joints, gets a small and usual value."""
    linear, glove = calibration.fingers[rig.fingers.index(finger)], calibration.glove
    tendons = [(rig.tendons[i], calibration.tendons[i]) for i in finger.tendons]
    m, n = len(tendons), len(finger.joints)
    per_tendon, per_joint = np.ones((m, 1)), np.ones((n, 1))
    stretch, creep, lag, yielding, loss = np.array(
        [(t.stretch_rad, t.creep, t.servo_lag_s, t.yield_rad, t.gear_loss) for _, t in tendons]
    ).T[..., None]
    inertia = np.array([[t.inertia_a_s2 / (t.full_load_a or np.inf)] for _, t in tendons])
    caps = np.array([[own.torque_cap(t.rated_torque_constant or 1.0)] for own, t in tendons])
    straight, curved = np.split(
        np.array(linear.paths or np.c_[linear.moment_arms, np.zeros((m, n))]), 2, axis=1
    )
    low, high = np.array([rig.joints[j].limits for j in finger.joints]).T[..., None]
    strength = caps / caps.mean()
    spring, preload = _springs(linear, strength * straight, strength * curved)
    delay, calm = max(glove.delay_s, 0.01), np.sqrt(max(1.0, glove.noise_rad / QUIET))
    loop, lags = linear.lag_s + delay, delay * LAG_SHARES
    return Parameters(
        anchor=-curved @ low**2,
        arms=straight + 2 * curved * low.T,
        bends=np.repeat((2 * curved * ((high - low).T / PIECES) ** 2)[:, None], PIECES, axis=1),
        stretch=stretch,
        strength=strength,
        creep=creep * stretch,
        sheath=0.05 * per_tendon,
        wrap=np.zeros((m, n)),
        presliding=0.03 * per_tendon,
        low=low,
        high=high,
        stop=np.where(linear.stops, 0.0, NO_STOP)[:, None],
        preload=preload,
        spring=np.diagflat(spring),
        stiffening=np.zeros((n, PIECES)),
        relaxation=0.1 * spring,
        rubbing=0.003 * spring,
        pressing=0.003 * spring * per_tendon.T,
        inertia=1e-4 * spring,
        damping=0.03 * spring,
        lags=per_tendon * lags,
        delaying=per_tendon * [0.0, (glove.delay_s - DAMPING) / lags[1], 0.0],
        correcting=6 / loop / calm * per_joint,
        servo_inertia=np.clip(inertia * yielding, lag**2 / 10, lag**2) + 1e-5,
        servo_lag=lag + 1e-3,
        servo_yield=yielding,
        servo_drag=0 * per_tendon,
        servo_braking=0 * per_tendon,
        gear_friction=0.002 * per_tendon,
        gear_loss=loss * yielding + 1e-3,
        servo_correcting=50 * per_tendon,
        servo_blaming=0.2 * per_tendon,
        error=max(0.005, glove.noise_rad) * per_joint,
        roughness=0.035 * calm * loop**2 * np.linalg.norm(linear.jacobian) / np.sqrt(m) * per_tendon + 1e-9,
    )


def _springs(linear: FingerCalibration, straight: Array, curved: Array) -> tuple[Array, Array]:
    """Each joint's stiffness and preload, with which it bends as calibrated under a usual load.

    A joint bends by its arms over its spring, of which arms that grow with flexion cancel a part.
    """
    load, bending = np.full(len(straight), USUAL_LOAD), np.array(linear.bending)
    pose = linear.pose(load)
    arms = straight + 2 * curved * pose
    net = (np.abs(arms).sum(axis=0) + 1e-3) / (np.abs(bending).sum(axis=1) + 1e-3)
    spring = np.maximum(net + 2 * load @ curved, net / 2)
    preload = load @ arms - (spring - net) * pose - net * (bending @ load - linear.preload)
    return spring[:, None], preload[:, None]

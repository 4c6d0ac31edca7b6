r"""One estimate of each tendon: where it is taut, and how hard it pulls.

What the spool has wound in, the joints have taken up or the cord has stretched:

.. math:: q = c + p(\theta) + S\,(a + \gamma\,\bar a), \qquad a \ge 0

:math:`p` is the calibrated path, :math:`S` the stretch at full load, and :math:`\gamma\bar a` the creep under
the load of the last seconds. The *anchor* :math:`c` stands for wear and for all that :math:`p` gets wrong.
This law is quick and precise, but knows the load :math:`a` only up to :math:`c`. The servo is noisy, and
while it sticks gives bounds only, but has no such offset. So a Kalman filter moves :math:`c` whenever the
law's load falls outside the servo's bounds.
"""

import math
from collections.abc import Sequence

from jfm_rt.devices import ServoSample
from jfm_rt.estimation.proof import HELD_S, Proof
from jfm_rt.estimation.servo import ServoGauge
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration

CREEP_S = 2.0
WEAR_MM = 1.0  # standard deviation of the anchor at the start
DRIFT_MM = 0.03  # of its random walk in a second
PATH_ERROR, GUESSED_PATH_ERROR = 0.015, 0.5  # and over one radian of the spool [rad]
GAUGE_MEMORY_S = 0.2  # the servo's errors are alike for this long, so more samples of them tell no more
SURPRISE_S = 2.0  # the longer, the more slowly it believes a miss that it did not expect
LIKELY, SURE = 2.5, 4.0  # standard deviations
UNEXPECTED_LOAD = 0.08  # more that it must feel on a tendon that seems slack
ANSWER_LOAD = 0.1  # more than its friction may have grown by
WILDEST = 0.5  # load that a servo may fail to feel
GUESS_FACTOR = 3.0  # by which a stretch that was not measured may be too small
PATH_SMOOTHING_S = 0.01


def path_terms(joints: list[float]) -> list[float]:
    """[θ, θ²], in which a path is linear."""
    return joints + [angle * angle for angle in joints]


class TendonEstimator:
    """Angles are of the spool, in [rad]; loads are shares of the cap.

    Attributes:
        load: The tension, never below zero. `tension_n` has it in newtons.
        taut: The servo position at which it is just taut in the pose that the glove last showed.
        taken_up: The part of that which is the calibrated path.
        least_anchor: The anchor, or less if the spool has never wound in that far.
        wound: The anchor and the cord's stretch together, by spool and glove.
        strain: The load by the law alone; below zero it is slack, in stretches.
        stretched: How far the cord is stretched by now at worst, since the glove's pose is a moment old.
        drawn: How fast the joints draw the cord off the spool [rad/s]; 0 while they give way to it.
        closing: How fast the stretch would grow if they gave way no more [rad/s].
        path: The coefficients of `path_terms` of its finger's joints; empty until calibration has a guess.
        joints: All of the rig's angles, as the glove last showed them.
        proof: Where it last held a load, or answered a tug.
        doubted: Set by the monitor while it may have snapped. The guard then tugs at it.
    """

    def __init__(self, rig: Rig, calibration: Calibration, index: int) -> None:
        tendon, found = rig.tendons[index], calibration.tendons[index]
        self.tendon, self.cap_n, self.stretch = tendon, found.cap_n(tendon), found.stretch_rad
        self.most_stretch = found.stretch_rad * (GUESS_FACTOR if found.stretch_guessed else 1.0)
        self._gauge = ServoGauge(index, found, found.full_load_a or tendon.current_cap)
        self._creep = found.creep * found.stretch_rad
        self.path, self._own_joints = list[float](), list[int]()
        for finger, linear in zip(rig.fingers, calibration.fingers):
            if index in finger.tendons:
                row, self._own_joints = finger.tendons.index(index), finger.joints
                self.path = (
                    linear.paths[row]
                    if linear.paths
                    else linear.moment_arms[row] + [0.0] * len(finger.joints)
                )
        radius = tendon.spool_radius_mm
        self._drift = (DRIFT_MM / radius) ** 2
        self._path_error = (GUESSED_PATH_ERROR if calibration.provisional else PATH_ERROR) ** 2
        self._gauge_noise = self.stretch**2 * GAUGE_MEMORY_S
        self.anchor, self.variance = 0.0, (WEAR_MM / radius) ** 2
        self.load = self.strain = self.taut = self.taken_up = 0.0
        self.wound = self.stretched = self.drawn = self.closing = self._path_speed = 0.0
        self._seen_at = -math.inf
        self._crept = self._wound = self._held_for = 0.0
        self.least_anchor = -math.inf if self.path else 0.0
        self._held_load, self.doubted = 1.0, False
        self.joints: Sequence[float] = [0.0] * len(rig.joints)
        self.proof = Proof(self.joints, 2 * WEAR_MM / radius)

    @property
    def tension_n(self) -> float:
        return self.load * self.cap_n

    @property
    def taut_sd(self) -> float:
        return math.sqrt(self.variance)

    @property
    def tension_sd_n(self) -> float:
        """The anchor's uncertainty, as far as the servo's bounds leave room for it."""
        bounds = (self._gauge.most - self._gauge.least) / 2 + self._gauge.error
        return self.cap_n * min(self.taut_sd / self.stretch, bounds)

    @property
    def felt(self) -> float:
        """The load by the servo alone. It is below zero where the servo works the other way."""
        return (self._gauge.least + self._gauge.most) / 2

    @property
    def sure_load(self) -> float:
        """The least load that the servo vouches for."""
        return self._gauge.least - SURE * (self._gauge.unfelt if self.doubted else self._gauge.error)

    @property
    def possible_load(self) -> float:
        """The most load that the servo may be feeling."""
        most, unfelt = self._gauge.most, self._gauge.unfelt
        return (most if most > 0.0 else 0.0) + (unfelt if unfelt < WILDEST else WILDEST)

    @property
    def anchor_bounds(self) -> tuple[float, float]:
        """Where the servo alone puts the anchor at this moment. Unless it feels a load, there is no top."""
        gauge = self._gauge
        least, most = gauge.least - gauge.error, (gauge.most if gauge.most > 0.0 else 0.0) + gauge.error
        top = self.wound - self.stretch * least if least > LIKELY * gauge.noise else math.inf
        return self.wound - self.most_stretch * most, top

    @property
    def anchor_change(self) -> float:
        """Since it first held a load in this run."""
        return 0.0 if self.proof.first_anchor is None else self.anchor - self.proof.first_anchor

    @property
    def answers(self) -> bool:
        """The servo seems to feel a load: a quicker sign than `held`, and a less sure one."""
        return self._gauge.least > self._gauge.noise + ANSWER_LOAD

    @property
    def held(self) -> bool:
        return self._held_for > HELD_S

    def taken_up_since(self, joints: Sequence[float]) -> float:
        """By all joints, whichever way: the scale of what the path may have got wrong since that pose."""
        now, then = (path_terms([angles[j] for j in self._own_joints]) for angles in (self.joints, joints))
        return sum([abs(arm * (a - b)) for arm, a, b in zip(self.path, now, then)])

    def see(self, joints: Sequence[float], taken_up: float, q: float, time: float) -> None:
        """Take a glove sample and its path, with the servo's position at the time when that pose was true."""
        dt = time - self._seen_at
        if 0.0 < dt < math.inf:
            self._path_speed += (taken_up - self.taken_up - dt * self._path_speed) / (PATH_SMOOTHING_S + dt)
            self.drawn = -self._path_speed if self._path_speed < 0.0 else 0.0
        self.joints, self.taken_up = joints, taken_up
        self._wound, self._seen_at = q - taken_up, time

    def update(self, servos: ServoSample, dt: float, q: float, turned: float) -> None:
        """Take a servo sample at the position `q`, `dt` seconds and `turned` radians after the last."""
        # This is much of a tick. Conditionals are quicker than min and max, and 0.0 is quicker than 0.
        gauge, stretch = self._gauge, self.stretch
        gauge.update(servos, dt, self.load if self.load < self._held_load else self._held_load)
        if not self.path:
            self.load = max(0.0, self.felt)
            return
        least, most = gauge.least, gauge.most if gauge.most > 0.0 else 0.0
        error = gauge.unfelt if self.doubted else gauge.error
        margin = SURE * error

        self.wound = wound = self._wound - self._crept
        strain = (wound - self.anchor) / stretch
        self.variance += self._drift * dt + self._path_error * abs(turned)
        threshold = LIKELY * gauge.noise if strain > 0.0 else margin + UNEXPECTED_LOAD
        self._held_for = self._held_for + dt if least > threshold else 0.0
        miss = strain - most if strain > most else strain - least if strain < least else 0.0
        # A slack tendon shows only that the anchor is no lower.
        if miss and (strain > 0.0 or self._held_for > HELD_S):
            if abs(miss) > margin:  # the path is further off than was thought, or the cord has slipped
                self.variance += (miss * stretch) ** 2 * dt / SURPRISE_S
            gain = self.variance * dt / (self.variance * dt + self._gauge_noise * error * error)
            self.anchor += gain * miss * stretch
            self.variance -= gain * self.variance
            strain -= gain * miss
        least, most = least - margin, most + margin
        load = most if strain > most else least if strain < least else strain
        self.load = load = load if load > 0.0 else 0.0
        self._crept += dt / (CREEP_S + dt) * (self._creep * load - self._crept)
        self.strain, self.taut = strain, self.anchor + self.taken_up + self._crept

        least_anchor = wound if wound > self.least_anchor else self.least_anchor
        self.least_anchor = least_anchor if least_anchor < self.anchor else self.anchor
        closing = gauge.speed + self.drawn
        self.closing = closing if closing > 0.0 else 0.0
        by_now, by_load = q - self.taut + self.drawn * (servos.time - self._seen_at), stretch * load
        self.stretched = by_now if by_now > by_load else by_load
        if self._held_for > HELD_S:
            self._held_load = load
            self.proof.hold(self.anchor, self.joints, servos.time, dt)

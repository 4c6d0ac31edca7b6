"""Targets within a finger's reach, drawn from the poses that its recording visited."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import ConvexHull

from jfm_rt.arrays import Array
from jfm_rt.estimation.state import State
from jfm_rt.targets.target import Target, Trajectory

HERTZ = (0.2, 0.7)
RISE_S = 1.5
FILL = 0.9  # of the box
STEP_S = 1.5
LEAST_STEP = 0.5  # of the box's half-width, in every joint


@dataclass(frozen=True)
class Box:
    """Joint ranges within which every combination of angles can be reached."""

    centre: Array
    half: Array

    @classmethod
    def inside(cls, poses: Array) -> "Box":
        """The box of greatest volume in the convex hull of `poses` (N, d)."""
        if poses.shape[1] == 1:
            return cls((poses.max(axis=0) + poses.min(axis=0)) / 2, FILL * np.ptp(poses, axis=0) / 2)
        faces, d = ConvexHull(poses).equations, poses.shape[1]
        corners = np.c_[faces[:, :-1], np.abs(faces[:, :-1])]
        best = minimize(
            lambda box: -np.log(box[d:]).sum(),
            np.r_[poses.mean(axis=0), np.full(d, 0.01)],
            constraints={"type": "ineq", "fun": lambda box: -faces[:, -1] - corners @ box},
            bounds=[(None, None)] * d + [(1e-3, None)] * d,
            method="SLSQP",
        ).x
        return cls(best[:d], FILL * best[d:])

    def waves(self, seed: int, seconds: float) -> Trajectory:
        """Each joint sweeps the box at a frequency and phase of its own."""
        random, times, d = np.random.default_rng(seed), np.arange(0, seconds + 1, 0.004), len(self.half)
        return self._swinging(times, np.outer(times, random.uniform(*HERTZ, d)) + random.random(d), seconds)

    def chirps(self, seed: int, seconds: float) -> Trajectory:
        """Waves whose frequencies each go through their whole range, so that one run stands for many."""
        random, times, d = np.random.default_rng(seed), np.arange(0, seconds + 1, 0.004), len(self.half)
        turns = times[:, None] / (seconds - RISE_S) + np.arange(d) / d + random.random()
        hertz = HERTZ[0] + np.ptp(HERTZ) * np.abs(2 * (turns % 1) - 1)
        return self._swinging(times, hertz.cumsum(axis=0) * times[1] + random.random(d), seconds)

    def _swinging(self, times: Array, cycles: Array, seconds: float) -> Trajectory:
        rise = (1 - np.cos(np.pi * np.minimum(times / RISE_S, 1)))[:, None] / 2
        return Trajectory(
            times, rise * (self.centre + self.half * np.sin(2 * np.pi * cycles)), duration=seconds
        )

    def steps(self, seed: int, count: int) -> Trajectory:
        """All joints jump every STEP_S, after twice that at the centre."""
        random, levels = np.random.default_rng(seed), [0 * self.half] * 2
        while len(levels) < count + 2:
            level = random.uniform(-1, 1, len(self.half))
            if np.abs(level - levels[-1]).min() > LEAST_STEP:
                levels.append(level)
        starts = STEP_S * np.arange(len(levels))
        poses = np.repeat(self.centre + self.half * levels, 2, axis=0)
        return Trajectory(np.c_[starts, starts + STEP_S - 1e-4].ravel(), poses)


class Unforeseen(Target):
    """A trajectory that arrives tick by tick, as a stream does."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory, self.duration = trajectory, trajectory.duration

    def now(self, state: State) -> list[float]:
        return self._trajectory.now(state)

"""Finds the weights with which a peer does best on one finger, by closed-loop trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.optimize import minimize

from jfm_rt.loop.policy import Policy
from jfm_rt.targets.target import Target

LEAST_GAIN = 0.02  # a search that cuts the error by less than this share is the last
FAILED = 1e3  # stands for the error of a run that ended in a fault [mrad]
FIRST_RADIUS, LAST_RADIUS = 1.0, 0.2  # of the trust region, in strides


@dataclass(frozen=True)
class Weight:
    """Its value, and the stride of a search from there: a term if `additive`, or else a factor."""

    value: float
    stride: float
    additive: bool = False

    def moved(self, strides: float) -> "Weight":
        value = self.value + strides * self.stride if self.additive else self.value * self.stride**strides
        return replace(self, value=float(value))


@dataclass(frozen=True)
class Peer:
    """A controller that has been fitted to one finger, and its weights."""

    build: Callable[..., Policy]  # from a target and the weights' values
    weights: Sequence[Weight]

    def following(self, target: Target) -> Policy:
        return self.build(target, *(weight.value for weight in self.weights))

    def moved(self, strides: Sequence[float]) -> "Peer":
        return Peer(self.build, [weight.moved(count) for weight, count in zip(self.weights, strides)])

    def tuned(self, error: Callable[["Peer"], float], *, quick: bool = False) -> "Peer":
        """COBYQA, begun afresh from its own result until that gains under `LEAST_GAIN`.

        Friction makes the error rough, so one search may stall. With `quick` it is one search, cut short.
        """

        @cache
        def cost(*strides: float) -> float:
            return float(np.log(min(error(self.moved(strides)), FAILED)))

        best, radius = np.zeros(len(self.weights)), FIRST_RADIUS
        while True:
            options = {
                "initial_tr_radius": radius,
                "final_tr_radius": LAST_RADIUS,
                "maxfev": 3 if quick else 500,
            }
            found = minimize(lambda strides: cost(*strides), best, method="COBYQA", options=options)
            if quick or found.fun > cost(*best) + np.log(1 - LEAST_GAIN):
                return self.moved(found.x)
            best, radius = found.x, FIRST_RADIUS / 2

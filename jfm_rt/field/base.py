"""What every kind of field offers for one finger."""

from collections.abc import Sequence
from typing import Literal, Protocol

from jfm_rt.arrays import Array
from jfm_rt.field.info import FingerInfo
from jfm_rt.field.parameters import Parameters

Anchor = Literal["moving", "held"]


class JacobianQuery(Protocol):
    def __call__(self, dt: float, q: Sequence[float], x: Sequence[float]) -> Array:
        """Take the state `dt` seconds after the previous call's; return ∂x/∂q there, shape (d, m)."""


class FingerField(Protocol):
    info: FingerInfo
    mechanics: Parameters | None  # what the predictive controller plans with, if it has learnt what goals do

    def predict(
        self, t: Array, q: Array, x: Array, *, substeps: int | None, anchor: Anchor, goal: Array | None
    ) -> Array:
        """From t (B, N), q and goal (B, N, m) and x (B, K, d): the poses (B, N - K, d). Already checked."""

    def query(self) -> JacobianQuery:
        """A fresh tick-by-tick query, for the one-step controller."""

"""A field behind other spools, or with its tendons in another order."""

from collections.abc import Sequence

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.base import Anchor, FingerField, JacobianQuery
from jfm_rt.field.info import FingerInfo
from jfm_rt.rig.origin import Conversion


class ConvertedField:
    """One finger's field, for the servo positions of the columns `servos` that `conversion` gives."""

    def __init__(self, field: FingerField, conversion: Conversion, servos: list[int]) -> None:
        self._field, own = field, field.info.servos
        # The field's own servo positions are `q @ self._to_own`.
        self._to_own = conversion.back(np.eye(len(conversion.order)))[np.ix_(servos, own)]
        low, high = np.array(field.info.servo_range) @ np.linalg.inv(self._to_own)
        update = {"servos": servos, "servo_range": (low.tolist(), high.tolist())}
        self.info: FingerInfo = field.info.model_copy(update=update)
        self.mechanics = field.mechanics and field.mechanics.rewound(self._to_own)

    def predict(
        self, t: Array, q: Array, x: Array, *, substeps: int | None, anchor: Anchor, goal: Array | None
    ) -> Array:
        goal = None if goal is None else goal @ self._to_own
        return self._field.predict(t, q @ self._to_own, x, substeps=substeps, anchor=anchor, goal=goal)

    def query(self) -> JacobianQuery:
        own, to_own = self._field.query(), self._to_own

        def query(dt: float, q: Sequence[float], x: Sequence[float]) -> Array:
            jacobian: Array = own(dt, np.dot(q, to_own).tolist(), x).dot(to_own.T)
            return jacobian

        return query

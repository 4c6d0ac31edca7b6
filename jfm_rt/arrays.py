"""The array type of all signatures, and the one operation on arrays that numpy lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def interpolate(times: Array, t: Array, values: Array) -> Array:
    """`values` (N, k), sampled at `t`, at `times`."""
    return np.column_stack([np.interp(times, t, channel) for channel in values.T])

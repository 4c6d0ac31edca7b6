"""Sensors' attitudes as unit quaternions (w, x, y, z), from sensor to world."""

from collections.abc import Sequence
from math import cos, hypot, sin

Quaternion = tuple[float, float, float, float]


def from_zyx(z: float, y: float, x: float) -> Quaternion:
    """R = Rz · Ry · Rx, angles in [rad]."""
    cx, sx, cy, sy, cz, sz = cos(x / 2), sin(x / 2), cos(y / 2), sin(y / 2), cos(z / 2), sin(z / 2)
    return (
        cz * cy * cx + sz * sy * sx,
        cz * cy * sx - sz * sy * cx,
        cz * sy * cx + sz * cy * sx,
        sz * cy * cx - cz * sy * sx,
    )


def from_zxy(z: float, x: float, y: float) -> Quaternion:
    """R = Rz · Rx · Ry: the mirror image of `from_zyx` in the plane x = y."""
    w, a, b, c = from_zyx(-z, -x, -y)
    return w, -b, -a, -c


def normalised(values: Sequence[float], *, scalar_last: bool) -> Quaternion | None:
    """None if the four values are too far from unit length to be a rotation."""
    length = hypot(*values)
    if not 0.9 < length < 1.1:
        return None
    a, b, c, d = (value / length for value in values)
    return (d, a, b, c) if scalar_last else (a, b, c, d)

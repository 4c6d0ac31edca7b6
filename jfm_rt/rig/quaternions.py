"""Unit quaternions (w, x, y, z) in plain floats: for a few of them, that is quicker than arrays."""

from collections.abc import Sequence


def rotate(quaternion: Sequence[float], vector: Sequence[float]) -> tuple[float, float, float]:
    w, x, y, z = quaternion
    a, b, c = vector
    tx, ty, tz = 2.0 * (y * c - z * b), 2.0 * (z * a - x * c), 2.0 * (x * b - y * a)
    return a + w * tx + y * tz - z * ty, b + w * ty + z * tx - x * tz, c + w * tz + x * ty - y * tx


def inverse(quaternion: Sequence[float]) -> tuple[float, float, float, float]:
    w, x, y, z = quaternion
    return w, -x, -y, -z


def product(left: Sequence[float], right: Sequence[float]) -> tuple[float, float, float, float]:
    (w, x, y, z), (s, a, b, c) = left, right
    return (
        w * s - x * a - y * b - z * c,
        w * a + x * s + y * c - z * b,
        w * b - x * c + y * s + z * a,
        w * c + x * b - y * a + z * s,
    )

"""How far training may take each parameter from where it starts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.field.parameters import LAGS, PIECES, Parameters


class Prior(NamedTuple):
    """One unknown for each entry of `spread`. Entries that it is broadcast over move together."""

    name: str
    spread: Array  # standard deviations
    relative: bool = False  # of the logarithm


def finger_priors(start: Parameters) -> list[Prior]:
    m, n = start.arms.shape
    tendons, joints, one = np.ones((m, 1)), np.ones((n, 1)), np.ones((1, 1))
    arm, spring = np.abs(start.arms).max(), np.diag(start.spring)[:, None]
    piece = (start.high - start.low) / PIECES
    return [
        Prior("anchor", 0.1 * arm * tendons),
        Prior("arms", 0.1 * arm * np.ones((m, n))),
        Prior("bends", 0.15 * arm * tendons[:, None] * piece.T**2),
        Prior("bends", 0.1 * arm * np.ones((m, PIECES, 1)) * piece.T**2),
        Prior("stretch", 0.3 * tendons, relative=True),
        Prior("creep", 0.1 * start.stretch.mean() * one),
        Prior("sheath", 0.1 * tendons),
        Prior("wrap", 0.05 * tendons),
        Prior("presliding", 0.5 * one, relative=True),
        Prior("stop", 0.01 * joints),
        Prior("preload", 0.2 * spring),
        Prior("spring", 0.05 * spring.mean() + 0.3 * np.diagflat(spring)),
        Prior("stiffening", 0.6 * spring * piece**2 * np.ones(PIECES)),
        Prior("relaxation", one, relative=True),
        Prior("rubbing", 1.5 * joints, relative=True),
        Prior("pressing", 1.5 * joints, relative=True),
        Prior("inertia", joints, relative=True),
        Prior("damping", 0.7 * joints, relative=True),
        Prior("delaying", np.ones((1, LAGS))),
        Prior("correcting", 0.5 * joints, relative=True),
    ]


def servo_priors(start: Parameters) -> list[Prior]:
    tendons, one = np.ones_like(start.servo_lag), np.ones((1, 1))
    return [
        Prior("servo_inertia", tendons, relative=True),
        Prior("servo_lag", 0.3 * tendons, relative=True),
        Prior("servo_yield", 0.05 * tendons),
        Prior("servo_drag", 0.01 * tendons),
        Prior("servo_braking", 0.01 * tendons),
        Prior("gear_friction", 1.5 * tendons, relative=True),
        Prior("gear_loss", 1.5 * tendons, relative=True),
        Prior("servo_correcting", 0.5 * one, relative=True),
        Prior("servo_blaming", 0.3 * one, relative=True),
    ]


def unknowns(priors: list[Prior]) -> int:
    return sum(prior.spread.size for prior in priors)


def moved(start: Parameters, priors: list[Prior], w: Array) -> Parameters:
    """`start`, moved by `w` (..., W) standard deviations. It takes the type and the leading axes of `w`."""
    values = {name: array.astype(w.dtype) for name, array in vars(start).items()}
    ends = np.cumsum([prior.spread.size for prior in priors])
    for (name, spread, relative), part in zip(priors, np.split(w, ends[:-1], axis=-1)):
        change = part.reshape(*w.shape[:-1], *spread.shape) * spread.astype(w.dtype)
        values[name] = values[name] * np.exp(change) if relative else values[name] + change
    return replace(start, **values)

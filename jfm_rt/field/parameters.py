"""What `mechanics` needs to know of a finger, and how that is stored, converted and joined into a hand."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.rig import Finger

PIECES = 4  # of a spline
LAGS = 3  # whose mix stands for the glove's delay


class Layout(NamedTuple):
    axes: str  # of tendons (m), joints (n), pieces (p), lags (l), or 1
    spool: int = 0  # the power with which it grows with the spool's angle per length of cord
    positive: bool = False


@dataclass(frozen=True)
class Parameters:
    """The symbols are those of `mechanics`."""

    # Tendons:
    anchor: Annotated[Array, Layout("m1", 1)]  # p(0), but for the spline
    arms: Annotated[Array, Layout("mn", 1)]  # p' at `low`
    bends: Annotated[Array, Layout("mpn", 1)]  # p'' on each piece, times its length squared
    stretch: Annotated[Array, Layout("m1", 1, positive=True)]  # S
    strength: Annotated[Array, Layout("m1", -1, positive=True)]  # N: the spool's torque at a load of 1
    creep: Annotated[Array, Layout("m1", 1)]  # c per load, in a long hold
    sheath: Annotated[Array, Layout("m1")]  # μ of the straight finger
    wrap: Annotated[Array, Layout("mn")]  # and its growth with each joint
    presliding: Annotated[Array, Layout("m1", 1, positive=True)]  # the path over which z goes from 0 to 1
    # Joints:
    low: Annotated[Array, Layout("n1")]  # the ends of the splines
    high: Annotated[Array, Layout("n1")]
    stop: Annotated[Array, Layout("n1")]
    preload: Annotated[Array, Layout("n1")]  # k(0), but for the spline
    spring: Annotated[Array, Layout("nn")]  # k' at `low`
    stiffening: Annotated[Array, Layout("np")]  # k'', as `bends`
    relaxation: Annotated[Array, Layout("n1", positive=True)]  # stiffness that fades in a hold
    rubbing: Annotated[Array, Layout("n1")]  # F_0
    pressing: Annotated[Array, Layout("nm")]  # F_1
    inertia: Annotated[Array, Layout("n1", positive=True)]
    damping: Annotated[Array, Layout("n1", positive=True)]
    # The glove:
    lags: Annotated[Array, Layout("ml", positive=True)]  # [s]
    delaying: Annotated[Array, Layout("ml")]  # their mix
    correcting: Annotated[Array, Layout("n1", positive=True)]  # how fast θ follows it [1/s]
    # Servos:
    servo_inertia: Annotated[Array, Layout("m1", positive=True)]  # I [s²]
    servo_lag: Annotated[Array, Layout("m1", positive=True)]  # T [s]
    servo_yield: Annotated[Array, Layout("m1", -1)]  # Y
    servo_drag: Annotated[Array, Layout("m1")]  # b
    servo_braking: Annotated[Array, Layout("m1")]  # b'
    gear_friction: Annotated[Array, Layout("m1")]  # f_0
    gear_loss: Annotated[Array, Layout("m1", -1)]  # f_1
    servo_correcting: Annotated[Array, Layout("m1")]  # how fast the speed follows the encoder [1/s]
    servo_blaming: Annotated[Array, Layout("m1")]  # the share of each miss that goes to e
    # How well it all forecasts, which sets the controller's weights:
    error: Annotated[Array, Layout("n1", positive=True)]  # the usual miss [rad]
    roughness: Annotated[Array, Layout("m1", -1, positive=True)]  # that per acceleration of goals [s²]

    @classmethod
    def read(cls, values: dict[str, Any], *, m: int, n: int) -> Self:
        """From `written`. Raises ValueError for one of another size, or a value that cannot be."""
        sizes, found = {"m": m, "n": n, "p": PIECES, "l": LAGS, "1": 1}, {}
        for name, layout in LAYOUTS.items():
            found[name] = array = np.array(values.get(name, []), float)
            possible = np.isfinite(array) & ((array > 0) | (not layout.positive))
            if array.shape != tuple(sizes[axis] for axis in layout.axes) or not possible.all():
                raise ValueError(f"its parameter {name!r} is damaged")
        return cls(**found)

    def written(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in vars(self).items()}

    @classmethod
    def side_by_side(cls, fingers: Sequence[Finger], parts: Sequence[Self]) -> Self:
        """The fingers of a hand as one mechanism, in the rig's order of tendons and joints."""
        places = [
            {"m": finger.tendons, "n": finger.joints, "p": range(PIECES), "l": range(LAGS), "1": [0]}
            for finger in fingers
        ]
        whole = {}
        for name, layout in LAYOUTS.items():
            axes = layout.axes
            whole[name] = np.zeros([1 + max(max(place[axis]) for place in places) for axis in axes])
            for place, part in zip(places, parts):
                whole[name][np.ix_(*(place[axis] for axis in axes))] = getattr(part, name)
        return cls(**whole)

    def rewound(self, to_own: Array) -> Self:
        """For servo positions q of which its own are `q @ to_own`: other spools, or another order."""
        order = np.abs(to_own).argmax(axis=1)
        scale, changed = 1 / to_own[np.arange(len(order)), order], {}
        for name, layout in LAYOUTS.items():
            values, axis = getattr(self, name), layout.axes.find("m")
            if axis >= 0:
                by_tendon = np.moveaxis(values, axis, -1)[..., order] * scale**layout.spool
                values = np.moveaxis(by_tendon, -1, axis)
            changed[name] = values
        return type(self)(**changed)


LAYOUTS: dict[str, Layout] = {name: kind.__metadata__[0] for name, kind in Parameters.__annotations__.items()}

"""The rigs that --mock and --sim bring with them."""

from pathlib import Path

import numpy as np

from jfm_rt.rig import GloveSettings, Rig, load_rig

STOCK = Path(__file__).parent.parent / "stock"
# Each with its kind of joint, and how many of the stock finger's tendons it has.
BUILDS = {
    "geared": ("soft", 3),
    "printed": ("printed", 3),
    "two flexors": ("printed", 2),
    "one flexor": ("printed", 1),
}


def stock_rig_path(*, hand: bool = False) -> Path:
    return STOCK / ("hand.toml" if hand else "finger.toml")


def gives_angles(glove: GloveSettings) -> bool:
    """Or else orientations."""
    return glove.driver in ("line", "opengloves") and glove.options.get("values", "angles") == "angles"


def choose_rig(path: Path | None, *, hand: bool, rate_hz: float | None) -> tuple[Rig, Path]:
    """The user's rig file, or else the stock one."""
    path = path or stock_rig_path(hand=hand)
    rig = load_rig(path, stand_in=True)
    return rig if rate_hz is None else rig.changed(rate_hz=rate_hz), path


def assorted_rig(variation: int, *, friction: str = "coulomb") -> Rig:
    """Successive variations go through all builds, and then again with the other position loop."""
    build = list(BUILDS)[variation % len(BUILDS)]
    position_loop = ("supply", "winding")[variation // len(BUILDS) % 2]
    return varied_rig(variation, build, position_loop=position_loop, friction=friction)


def varied_rig(
    variation: int, build: str = "geared", *, position_loop: str = "supply", friction: str = "coulomb"
) -> Rig:
    """The stock rig on another finger of one of `BUILDS`, with its spools wound either way."""
    rig, (joints, count) = load_rig(stock_rig_path()), BUILDS[build]
    directions = np.random.default_rng([variation, 6]).choice([-1, 1], len(rig.tendons)).tolist()
    return rig.changed(
        tendons=[t.model_dump() | {"direction": way} for t, way in zip(rig.tendons[:count], directions)],
        joints=[
            joint.model_dump() | ({"range_deg": (0, joint.range_deg[1])} if joints == "printed" else {})
            for joint in rig.joints
        ],
        mock={
            "variation": variation,
            "joints": joints,
            "tendons": "antagonistic" if count == 3 else "flexors",
            "position_loop": position_loop,
            "friction": friction,
        },
        model=None,
    )

"""The rigs that --mock and --sim bring with them."""

from pathlib import Path

import numpy as np

from jfm_rt.rig import Rig, load_rig

STOCK = Path(__file__).parent.parent / "stock"


def stock_rig_path(*, hand: bool = False) -> Path:
    return STOCK / ("hand.toml" if hand else "finger.toml")


def choose_rig(path: Path | None, *, hand: bool, rate_hz: float | None) -> tuple[Rig, Path]:
    """The user's rig file, or else the stock one."""
    path = path or stock_rig_path(hand=hand)
    rig = load_rig(path)
    return rig if rate_hz is None else rig.changed(rate_hz=rate_hz), path


def varied_rig(variation: int) -> Rig:
    """The stock rig on another finger, with its spools wound either way."""
    rig = load_rig(stock_rig_path())
    directions = np.random.default_rng([variation, 6]).choice([-1, 1], len(rig.tendons)).tolist()
    tendons = [tendon.model_dump() | {"direction": way} for tendon, way in zip(rig.tendons, directions)]
    return rig.changed(tendons=tendons, mock={"variation": variation}, model=None)

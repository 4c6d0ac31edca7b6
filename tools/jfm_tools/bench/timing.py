"""How punctual the loop is on the mock, with the controller and the recording on."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jfm_drivers.mock import open_station
from jfm_rt.loop.clock import RealClock
from jfm_rt.loop.loop import next_slot
from jfm_rt.session.equipment import Equipment
from jfm_rt.session.realtime import request_realtime
from jfm_tools.bench.row import Row
from jfm_tools.soak import endure


def measure(*, quick: bool) -> list[Row]:
    seconds = 4.0 if quick else 60.0
    rows = []
    for name, hand, rate_hz in (("finger", False, 1000.0), ("hand", True, 200.0)):
        # The peer runs before and after, so that a drift in the computer's load falls on both sides.
        before = _peer(rate_hz, seconds / 4)
        ours = _ours(hand, rate_hz, seconds)
        after = _peer(rate_hz, seconds / 4)
        overruns = 100 * ours["overruns"] / max(1, ours["ticks"] + ours["overruns"])
        empty = 100 * (before + after) / 2
        counts = f"{ours['rows']} rows of {ours['ticks']} ticks, {ours['lost_replies']} replies lost"
        late = f"lateness p99 {ours['lateness_us']['p99']:.1f} µs"
        rows.append(
            Row(
                f"Overruns in {seconds:.0f} s, mock {name} at {rate_hz:.0f} Hz",
                "%",
                overruns,
                "empty loop",
                empty,
                "≤ +0.5 points, no row lost",
                overruns <= empty + 0.5 and not ours["failures"],
                "; ".join([counts, late, *ours["failures"]]),
            )
        )
    return rows


def _ours(hand: bool, rate_hz: float, seconds: float) -> dict[str, Any]:
    with open_station(None, hand=hand, seed=0, rate_hz=rate_hz) as station, TemporaryDirectory() as folder:
        return endure(Equipment.load(station, None), Path(folder), seconds=seconds, seed=0)


def _peer(rate_hz: float, seconds: float) -> float:
    """In a process of its own, since it changes its priority."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_empty_loop, rate_hz, seconds).result()


def _empty_loop(rate_hz: float, seconds: float) -> float:
    """The share of its deadlines that a loop with our priority and our waiting, but no work, skips."""
    request_realtime(control_loop=True)
    clock, period = RealClock(), 1 / rate_hz
    origin, slot, ticks = clock.now(), 0, 0
    while slot < seconds * rate_hz:
        clock.sleep_until(origin + slot * period)
        slot, ticks = next_slot(slot, (clock.now() - origin) / period), ticks + 1
    return 1 - ticks / slot

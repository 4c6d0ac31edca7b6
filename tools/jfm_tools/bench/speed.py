"""What a tick costs, back to back on one core, beside mink's inverse kinematics.

Ticks are replayed: the samples of one simulated run are fed to the whole loop again with no physics and no
sleep in between, as mink runs with none. A loop that sleeps finds cold caches; `timing` measures that.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import mink
import mujoco
import numpy as np

from jfm_drivers.sim.station import open_station
from jfm_rt.loop.clock import VirtualClock
from jfm_rt.session.equipment import Equipment
from jfm_rt.session.offline import run_offline
from jfm_rt.targets.demos import named_target
from jfm_tools.bench.row import Row

CALLS = 300
RIGID_FINGER = """<mujoco>
  <default><joint axis="1 0 0" range="-25 70"/><geom size="0.007"/></default>
  <worldbody><body><joint/><geom/><body pos="0 0.045 0"><joint/><geom/><body pos="0 0.028 0"><joint/><geom/>
    <site name="tip" pos="0 0.022 0"/>
  </body></body></body></worldbody>
</mujoco>"""

Timed = Callable[[], float]  # one round: its median in [µs]


def measure(*, quick: bool) -> list[Row]:
    contestants = {
        "mink": _mink(),
        "one-step": _ticks("one-step"),
        "predictive": _ticks("predictive"),
        "hand": _ticks("predictive", hand=True),
    }
    rounds = [[timed() for timed in contestants.values()] for _ in range(2 if quick else 9)]
    us = dict(zip(contestants, np.median(rounds, axis=0)))
    peer, hand = "mink's `solve_ik`", "Five-finger predictive tick"
    return [
        Row.ratio_of("Whole predictive tick", "µs", us["predictive"], peer, us["mink"], at_most=1),
        Row.ratio_of("Whole one-step tick", "µs", us["one-step"], peer, us["mink"], at_most=0.5),
        Row.ratio_of(hand, "µs", us["hand"], "one finger's", us["predictive"], at_most=3),
    ]


def _mink() -> Timed:
    """A fingertip task within joint limits, on mink's quickest solver. Only `solve_ik` is timed."""
    model = mujoco.MjModel.from_xml_string(RIGID_FINGER)
    configuration, limits = mink.Configuration(model), [mink.ConfigurationLimit(model)]
    tasks = []
    for pose in 0.5 + 0.2 * np.sin(np.outer(np.arange(CALLS), [0.021, 0.031, 0.042])):
        configuration.update(pose)
        tasks.append(mink.FrameTask("tip", "site", position_cost=1.0, orientation_cost=0.1))
        tasks[-1].set_target_from_configuration(configuration)

    def tick(task: Any) -> float:
        began = time.perf_counter()
        velocity = mink.solve_ik(configuration, [task], 0.01, "daqp", damping=1e-6, limits=limits)
        seconds = time.perf_counter() - began
        configuration.integrate_inplace(velocity, 0.01)
        return seconds

    return lambda: 1e6 * float(np.median([tick(task) for task in tasks]))


class Tape:
    """Stands before a device and keeps what it reads; once rewound, gives the same samples without it."""

    def __init__(self, device: Any) -> None:
        self._device, self._samples = device, list[Any]()
        self._playing: Iterator[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def rewind(self) -> None:
        self._playing = iter(self._samples)

    def read(self) -> Any:
        if self._playing:
            return next(self._playing)
        self._samples.append(self._device.read())
        return self._samples[-1]

    def write(self, angle: Sequence[float]) -> None:
        if not self._playing:
            self._device.write(angle)


def _ticks(controller: str, *, hand: bool = False) -> Timed:
    """`compute_us` of the stock rig and model following the demonstration, at 100 Hz."""
    with open_station(None, hand=hand, seed=0, rate_hz=100) as station:
        equipment = Equipment.load(station, None)
    servos, glove = Tape(station.open_servos()), Tape(station.open_glove())
    target = named_target("wave", station.rig, equipment.calibration, seed=0)

    def run(clock: Any) -> float:
        taped = replace(station, clock=clock, open_servos=lambda: servos, open_glove=lambda: glove)
        policy = equipment.tracking(target, controller)
        _, datasets, _ = run_offline(taped, equipment.calibration, policy, duration=2 * CALLS / 100)
        servos.rewind()
        glove.rewind()
        return 1e6 * float(np.median(datasets["timing/compute"][CALLS:]))

    run(station.clock)
    return lambda: run(VirtualClock())

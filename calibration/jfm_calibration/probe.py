"""Calibration's second run: move the finger about under moderate tension, and keep what was seen."""

from collections.abc import Sequence

from jfm_calibration.excitation import Player, Slot
from jfm_calibration.tension import LinearRig
from jfm_calibration.trace import Trace, Tracer
from jfm_rt.calibration import Calibration
from jfm_rt.policy import Policy
from jfm_rt.rig import Rig
from jfm_rt.state import State

TOP = 0.55
SEED = 0
SLOTS = [
    Slot(0, "sweeps", 0, 8.0),
    Slot(1, "smooth", 0, 8.0),
    Slot(2, "reversals", 0, 6.0),
    Slot(3, "smooth", 2, 10.0),
]


class Probe(Policy):
    def __init__(self, rig: Rig, rough: Calibration) -> None:
        self._rig, self._linear, self._tracer = rig, LinearRig(rig, rough), Tracer()
        self._slots, self._end = list(SLOTS), 0.0

    def start(self, state: State) -> None:
        self.emit("stage", "Measuring the Jacobian and the glove's delay")
        self._player = Player(self._rig, self._linear, state, seed=SEED, top=TOP)

    def propose(self, state: State) -> Sequence[float] | None:
        self._tracer.add(state)
        if state.elapsed >= self._end:
            if not self._slots:
                return None
            slot = self._slots.pop(0)
            self._end += slot.seconds
            self._player.play(slot)
        return self._player.step(state)

    def result(self) -> Trace | None:
        return self._tracer.trace()

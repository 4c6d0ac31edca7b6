"""Recovers the turn count that servos forget at power-off."""

import math

from jfm_rt.calibration import Calibration
from jfm_rt.rig import Rig
from jfm_rt.state import Converter, State


def recover_turns(rig: Rig, calibration: Calibration, converter: Converter, state: State) -> None:
    """Move each taut point by whole turns, to the most pulled position that the relaxed finger allows."""
    for i, q in enumerate(state.q):
        converter.taut[i] += converter.directions[i] * math.tau * math.ceil((q - 1.0) / math.tau)
    converter.update(state, state.servos, state.glove)
    state.goal = state.q

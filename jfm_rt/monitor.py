"""Watches each tick's state for faults."""

from jfm_rt.calibration import Calibration
from jfm_rt.rig import Rig
from jfm_rt.safety import Alarm, Fault
from jfm_rt.state import State

SILENCE_S = 0.15


class Monitor:
    def __init__(self, rig: Rig, calibration: Calibration) -> None:
        self._joints = rig.joints

    def check(self, state: State, *, overran: bool) -> Alarm | None:
        """The first fault that this tick shows, if any."""
        if state.servos.alarms:
            return state.servos.alarms[0]
        if state.time - state.servos.time > SILENCE_S:
            return Alarm(Fault.BUS_SILENT, "Servo bus", "no replies", "Check its power and cable.")
        for joint, angle in zip(self._joints, state.joints):
            if not joint.limits[0] <= angle <= joint.limits[1]:
                remedy = "Check the tendons and the glove, then run `jfm calibrate`."
                return Alarm(Fault.JOINT_OUT_OF_RANGE, f"Joint {joint.name!r}", "it left its range", remedy)
        return None

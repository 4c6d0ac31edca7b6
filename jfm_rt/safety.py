"""Named faults, and the pure state machine that latches them."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto


class Fault(Enum):
    BUS_SILENT = auto()
    SERVO_SILENT = auto()
    SERVO_OVERLOAD = auto()
    SERVO_HOT = auto()
    SERVO_VOLTAGE = auto()
    SERVO_HARDWARE = auto()
    SERVO_REBOOTED = auto()
    SERVO_WATCHDOG = auto()
    GLOVE_SILENT = auto()
    GLOVE_FROZEN = auto()
    GLOVE_RESET = auto()
    TENDON_SNAPPED = auto()
    JOINT_OUT_OF_RANGE = auto()
    OVERRUNS = auto()
    CONTROLLER_FAILED = auto()
    RECORDER_FAILED = auto()
    PROCESS_LOST = auto()


@dataclass(frozen=True)
class Alarm:
    """One occurrence of a fault, in words for the person at the bench."""

    fault: Fault
    device: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.device}: {self.cause}. {self.remedy}"


class Mode(Enum):
    IDLE = auto()  # connected and readable, torque off
    ACTIVE = auto()  # the policy drives the servos
    PARKING = auto()  # paying back to rest before torque goes off
    STOPPED = auto()
    FAULTED = auto()

    @property
    def powered(self) -> bool:
        return self is Mode.ACTIVE or self is Mode.PARKING


class Request(Enum):
    START = auto()
    FINISH = auto()  # the work of this mode is done
    STOP = auto()  # release at once


_TRANSITIONS = {
    (Mode.IDLE, Request.START): Mode.ACTIVE,
    (Mode.ACTIVE, Request.FINISH): Mode.PARKING,
    (Mode.PARKING, Request.FINISH): Mode.STOPPED,
}


def next_mode(mode: Mode, faults: Collection[Fault] = (), request: Request | None = None) -> Mode:
    """Any fault wins over any request, and nothing leaves FAULTED."""
    if faults or mode is Mode.FAULTED:
        return Mode.FAULTED
    if request is Request.STOP:
        return Mode.STOPPED
    return mode if request is None else _TRANSITIONS.get((mode, request), mode)

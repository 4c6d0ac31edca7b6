"""What `jfm setup` and `jfm doctor` ask of drivers, beyond what a run does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol


@dataclass(frozen=True)
class FoundServo:
    id: int
    baud: int
    description: str
    new: bool  # it has the ID and baud that all have when sold


@dataclass(frozen=True)
class ServoScan:
    servos: list[FoundServo]
    clash: bool  # replies run into each other, so some servos share an ID


class ServoTool(Protocol):
    driver: str

    def scan(self, port: str, *, only_new: bool = False) -> ServoScan:
        """Try every baud and ID, or only the factory's."""

    def baud_for(self, servos: int, rate_hz: float) -> int:
        """The lowest baud that carries this rate with room to spare."""

    def assign(self, port: str, servo: FoundServo, *, id: int, baud: int) -> None:
        """Writes EEPROM."""


@dataclass(frozen=True)
class FoundGlove:
    port: str
    driver: str
    baud: int
    rate_hz: float
    values: Sequence[float]  # one reading; for the line driver, the numbers as printed
    adjustable: bool  # `GloveTool.speed_up` can make it faster


class GloveTool(Protocol):
    def streaming(self, ports: Sequence[str]) -> list[str]:
        """The ports on which something talks unasked. Sends nothing."""

    def recognise(self, port: str) -> FoundGlove | None:
        """Try every baud and protocol. Sends nothing."""

    def speed_up(self, glove: FoundGlove) -> None:
        """Writes the sensor's saved settings."""


@dataclass(frozen=True)
class Finding:
    """One line of a check-up."""

    subject: str
    verdict: Literal["ok", "note", "fail"]
    text: str  # with the remedy, unless all is well
    exit_status: int = 3  # if it is a failure

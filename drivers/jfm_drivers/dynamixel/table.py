"""The X series as data: registers, models and units. See https://emanual.robotis.com/docs/en/dxl/x/."""

import math
from dataclasses import dataclass
from enum import Enum

TICK_RAD = math.tau / 4096
VELOCITY_RAD_S = 0.229 * math.tau / 60
FULL_PWM = 885
WATCHDOG_UNIT_S = 0.02
EXTENDED_POSITION, CURRENT_BASED_POSITION = 4, 5
BAUDS = (9600, 57_600, 115_200, 1_000_000, 2_000_000, 3_000_000, 4_000_000, 4_500_000)  # by register value
FACTORY_ID, FACTORY_BAUD = 1, 57_600


class Register(Enum):
    """Address and size. Those below 64 are EEPROM, and take a write only with torque off."""

    ID = 7, 1
    BAUD_RATE = 8, 1
    RETURN_DELAY = 9, 1
    DRIVE_MODE = 10, 1
    OPERATING_MODE = 11, 1
    SECONDARY_ID = 12, 1
    HOMING_OFFSET = 20, 4
    MAX_VOLTAGE = 32, 2
    MIN_VOLTAGE = 34, 2
    PWM_LIMIT = 36, 2
    CURRENT_LIMIT = 38, 2
    STARTUP_CONFIGURATION = 60, 1
    TORQUE_ENABLE = 64, 1
    STATUS_RETURN_LEVEL = 68, 1
    HARDWARE_ERROR = 70, 1
    POSITION_D_GAIN = 80, 2
    POSITION_I_GAIN = 82, 2
    POSITION_P_GAIN = 84, 2
    BUS_WATCHDOG = 98, 1
    GOAL_PWM = 100, 2
    GOAL_CURRENT = 102, 2
    PROFILE_ACCELERATION = 108, 4
    PROFILE_VELOCITY = 112, 4
    GOAL_POSITION = 116, 4
    PRESENT_CURRENT = 126, 2
    PRESENT_VELOCITY = 128, 4
    PRESENT_POSITION = 132, 4
    INPUT_VOLTAGE = 144, 2
    TEMPERATURE = 146, 1
    INDIRECT_MAP = 168, 40  # the 20 pointers that every model has

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size

    def encode(self, value: int) -> bytes:
        return value.to_bytes(self.size, "little", signed=value < 0)

    @property
    def label(self) -> str:
        return f"{self.name.replace('_', ' ').lower()} (register {self.address})"


@dataclass(frozen=True)
class Model:
    name: str
    current_unit: float  # [A]; without a current sensor, 0.1 % of the stall current
    most_current: int  # in that unit
    senses_current: bool = True

    @property
    def is_x330(self) -> bool:
        return "330" in self.name


MODELS = {
    1190: Model("XL330-M077", 0.001, 1750),
    1200: Model("XL330-M288", 0.001, 1750),
    1210: Model("XC330-T181", 0.001, 910),
    1220: Model("XC330-T288", 0.001, 910),
    1230: Model("XC330-M181", 0.001, 2352),
    1240: Model("XC330-M288", 0.001, 2352),
    1060: Model("XL430-W250", 0.0013, 1000, senses_current=False),
    1070: Model("XC430-W150", 0.0014, 1000, senses_current=False),
    1080: Model("XC430-W240", 0.0014, 1000, senses_current=False),
    1020: Model("XM430-W350", 0.00269, 1193),
    1030: Model("XM430-W210", 0.00269, 1193),
    1000: Model("XH430-W350", 0.00269, 648),
    1010: Model("XH430-W210", 0.00269, 648),
    1040: Model("XH430-V350", 0.00134, 689),
    1050: Model("XH430-V210", 0.00134, 689),
    1120: Model("XM540-W270", 0.00269, 2047),
    1130: Model("XM540-W150", 0.00269, 2047),
}


@dataclass(frozen=True)
class Identity:
    """What a ping tells, and what follows from it."""

    id: int
    model_number: int
    firmware: int

    @property
    def model(self) -> Model:
        return MODELS[self.model_number]

    @property
    def has_fast_read(self) -> bool:
        """Startup Configuration came with the same firmware."""
        return self.firmware >= (46 if self.model.is_x330 else 45)

    @property
    def has_watchdog(self) -> bool:
        return self.firmware >= 38

    @property
    def indirect_data(self) -> int:
        return 208 if self.model.is_x330 and self.firmware <= 52 else 224

    def __str__(self) -> str:
        known = MODELS.get(self.model_number)
        return f"{known.name if known else f'model {self.model_number}'}, firmware {self.firmware}"

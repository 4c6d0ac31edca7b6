"""Which serial ports set-up may touch, and names for them that survive replugging."""

import re
from collections.abc import Sequence
from pathlib import Path

from serial.tools import list_ports

from jfm_rt.errors import BadInput, DeviceError

LINKS = Path("/dev/serial")
UDEV_FILE = "/etc/udev/rules.d/99-jfm.rules"
UDEV_RULES = (
    'SUBSYSTEM=="tty", SUBSYSTEMS=="usb", GROUP="dialout", MODE="0660"',
    'ACTION=="add", SUBSYSTEM=="usb-serial", DRIVER=="ftdi_sio", ATTR{latency_timer}="1"',
)


def candidate_ports(named: Sequence[Path], known: Sequence[str] = ()) -> list[str]:
    """The ports named, or linked from a folder named. With none: those `known`, and USB serial adapters."""
    ports = []
    for path in named:
        inside = [link for link in path.iterdir() if link.is_symlink()] if path.is_dir() else [path]
        if not (devices := [port for port in inside if port.is_char_device()]):
            raise BadInput(f"{path} is no serial port, nor a folder of links to some. Check the name.")
        ports += sorted(devices, key=_natural)
    if not named:
        ports = [Path(port) for port in known if Path(port).is_char_device()]
        ports += sorted((Path(port.device) for port in list_ports.comports() if port.vid), key=_natural)
    if not ports:
        raise DeviceError(
            "No USB serial adapter is plugged in. Plug in the servos' adapter and the glove; "
            "to practise without them, run `jfm setup --mock`."
        )
    names: dict[Path, str] = {}
    for port in ports:
        names.setdefault(port.resolve(), stable_name(port))
    return list(names.values())


def stable_name(port: Path) -> str:
    """By serial number, or by USB socket for an adapter that has none of its own."""
    if port.is_symlink():
        return str(port.absolute())
    serials = {Path(adapter.device): adapter.serial_number for adapter in list_ports.comports()}
    unique = serials.get(port) and list(serials.values()).count(serials[port]) == 1
    links = sorted((LINKS / ("by-id" if unique else "by-path")).glob("*"))
    return str(next((link for link in links if link.resolve() == port.resolve()), port.absolute()))


def _natural(port: Path) -> str:
    """Sorts ttyUSB2 before ttyUSB10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), str(port))

"""The folder in which emulated devices appear, as seen from outside."""

import json
import os
from pathlib import Path
from typing import Any

from jfm_rt.errors import DeviceError
from jfm_rt.rig import Rig

CONTROL, STATE = "control", "state.json"


def linked_into(folder: Path, rig: Rig) -> Rig:
    """The rig with the links in `folder` for its ports."""
    changes: dict[str, Any] = {"servos": rig.servos.model_dump() | {"port": str(folder / "servos")}}
    for name, glove in (("glove", rig.glove), ("leader", rig.leader)):
        if glove:
            ports = [str(folder / f"{name}{i + 1}") for i in range(len(glove.ports))]
            changes[name] = glove.model_dump() | {"ports": ports}
    return rig.changed(**changes)


def inject(folder: Path, fault: str) -> None:
    """Hand a fault to the emulators that serve `folder`."""
    try:
        control = os.open(folder / CONTROL, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        raise DeviceError(f"No emulators serve {folder}. Start them with `jfm emulate`.") from error
    with open(control, "w") as pipe:
        pipe.write(fault + "\n")


def read_state(folder: Path) -> dict[str, Any]:
    """`torque` and `servos` in the rig's order, and the monotonic `time` at which either last changed."""
    state: dict[str, Any] = json.loads((folder / STATE).read_text())
    return state

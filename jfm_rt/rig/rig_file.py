"""The rig file: what is plugged in, and the limits that must hold."""

import math
import os
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from jfm_rt.errors import BadInput
from jfm_rt.file_kinds import Kind, check_kind
from jfm_rt.files import Schema, parse, read_text

FORMAT_VERSION = 1
LEAST_RANGE_DEG = 4
EULER_ANGLES = ("roll", "pitch", "yaw")

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64)]
Port = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Table(Schema):
    """One table of the rig file."""

    @field_validator("*", mode="before")
    @classmethod
    def _is_plain(cls, value: Any) -> Any:
        if isinstance(value, bool):  # which would pass for 0 or 1
            raise ValueError("cannot be true or false")
        if isinstance(value, str) and "\0" in value:  # no path can hold one
            raise ValueError("cannot hold a NUL character")
        return value


class ServoSettings(Table):
    driver: str = "dynamixel"
    port: Port
    baud: int = Field(1_000_000, gt=0)
    max_temperature_c: float = Field(65.0, gt=0, le=100)
    options: dict[str, Any] = {}  # for the driver, which checks them


class GloveSettings(Table):
    driver: str = "witmotion"
    ports: list[Port] = Field(min_length=1)
    palm: Port | None = None  # one more orientation sensor, which lets the palm move
    baud: int = Field(115_200, gt=0)
    options: dict[str, Any] = {}

    @property
    def all_ports(self) -> list[str]:
        """The palm's comes last, unless one board prints everything."""
        return [*self.ports, self.palm] if self.palm and self.ports != [self.palm] else self.ports

    def shares(self, sensors: int) -> list[slice]:
        """Which of so many sensors each of `all_ports` brings, if the ports take equal parts."""
        ports = len(self.ports)
        shared = sensors - (len(self.all_ports) - ports)
        edges = [port * shared // ports for port in range(ports + 1)] + [sensors]
        return [slice(*edges[port : port + 2]) for port in range(len(self.all_ports))]


class Tendon(Table):
    name: Name
    id: int = Field(ge=0, le=252)
    direction: Literal[1, -1] | None = None  # calibration finds it when it is left out
    spool_radius_mm: float = Field(ge=0.5, le=100)
    max_travel_mm: float = Field(ge=0.5, le=500)
    max_force_n: float | None = Field(None, ge=0.5, le=2000)
    max_current_ma: float | None = Field(None, gt=0, le=10_000)  # in the motor's winding
    max_speed_mm_s: float = Field(40.0, gt=0, le=1000)
    finger: Name = "finger"

    @model_validator(mode="after")
    def _has_a_cap(self) -> Self:
        if self.max_force_n is None and self.max_current_ma is None:
            raise ValueError("needs max_force_n, or else max_current_ma")
        return self

    @property
    def label(self) -> str:
        """As a fault names it."""
        return f"Tendon {self.name!r} (servo {self.id})"

    @property
    def travel(self) -> float:
        """Furthest pull or pay-out from the taut point, in [rad] of the spool."""
        return self.max_travel_mm / self.spool_radius_mm

    @property
    def speed(self) -> float:
        """Top speed in [rad/s] of the spool."""
        return self.max_speed_mm_s / self.spool_radius_mm

    @property
    def current_cap(self) -> float:
        """In [A], for a driver that knows no motor constants."""
        if self.max_force_n is not None:
            raise BadInput(
                f"The servo driver cannot turn the max_force_n of {self.name!r} into a current. "
                "Give max_current_ma in its place."
            )
        return self.most_current

    @property
    def most_current(self) -> float:
        """In the winding, in [A]; infinite if only the force is capped."""
        return (self.max_current_ma or math.inf) / 1000

    def torque_cap(self, rated_torque_constant: float) -> float:
        """At the spool, in [N·m]. A current stands for the torque that the data sheet's [N·m/A] gives it."""
        by_force = (self.max_force_n or math.inf) * self.spool_radius_mm / 1000
        return min(by_force, rated_torque_constant * self.most_current)


class Joint(Table):
    name: Name
    range_deg: tuple[float, float]
    motion: Literal["flexion", "abduction"] = "flexion"
    finger: Name = "finger"

    @model_validator(mode="after")
    def _holds_the_relaxed_pose(self) -> Self:
        low, high = self.range_deg
        if not -180 <= low <= 0 <= high <= 180:
            raise ValueError("range_deg must be [low, high] around 0, the relaxed finger, within ±180")
        if high - low < LEAST_RANGE_DEG:
            raise ValueError(f"range_deg spans under {LEAST_RANGE_DEG}°; give degrees, not radians")
        return self

    @property
    def limits(self) -> tuple[float, float]:
        """In [rad]."""
        return math.radians(self.range_deg[0]), math.radians(self.range_deg[1])


class MockSettings(Table):
    """What stands in for the finger under --mock and --sim."""

    variation: int = Field(default=0, ge=0)  # 0 is the stock finger; any other number seeds a different one
    joints: Literal["soft", "printed"] = "soft"  # printed ones rub, and springs hold them on their stops
    tendons: Literal["antagonistic", "flexors"] = "antagonistic"  # with flexors alone, springs extend it
    position_loop: Literal["supply", "winding"] = (
        "supply"  # the current that follows a servo's position error
    )
    friction: Literal["coulomb", "lugre"] = "coulomb"  # of sheaths and printed joints
    mjcf: Path | None = None


@dataclass(frozen=True)
class Finger:
    """Where one finger's channels lie among the rig's."""

    name: str
    tendons: list[int]
    joints: list[int]
    pose: list[int]


class Rig(Table):
    format_version: int = FORMAT_VERSION
    rate_hz: float = Field(100.0, ge=10, le=2000)
    pose: Literal["joints", "euler"] = "joints"
    model: Path | None = None
    servos: ServoSettings
    glove: GloveSettings
    leader: GloveSettings | None = None  # a second glove, for teleoperation
    mock: MockSettings = MockSettings()
    tendons: list[Tendon] = Field(min_length=1, max_length=64)
    joints: list[Joint] = Field(min_length=1, max_length=64)

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        unique: dict[str, list[Any]] = {
            "tendon name": self.tendon_names,
            "servo id": [tendon.id for tendon in self.tendons],
            "joint name": self.joint_names,
            "port": [self.servos.port, *self.glove.all_ports, *(self.leader.ports if self.leader else [])],
        }
        for what, values in unique.items():
            value, count = Counter(values).most_common(1)[0]
            if count > 1:
                raise ValueError(f"{what} {value!r} is used {count} times, and must be unique")
        if self.leader and self.leader.palm:
            raise ValueError("only [glove] can have a palm sensor, not [leader]")
        if lacking := {tendon.finger for tendon in self.tendons} ^ {joint.finger for joint in self.joints}:
            raise ValueError(f"finger {min(lacking)!r} needs both tendons and joints")
        return self

    @property
    def tendon_names(self) -> list[str]:
        return [tendon.name for tendon in self.tendons]

    @property
    def joint_names(self) -> list[str]:
        return [joint.name for joint in self.joints]

    @property
    def phalanges(self) -> list[Joint]:
        """The flexion joints. Each moves one phalanx, which carries one orientation sensor."""
        return [joint for joint in self.joints if joint.motion == "flexion"]

    @property
    def orientation_sensors(self) -> int:
        """One on each phalanx, and then the palm's, if it has one."""
        return len(self.phalanges) + bool(self.glove.palm)

    @property
    def pose_names(self) -> list[str]:
        if self.pose == "joints":
            return self.joint_names
        return [f"{joint.name}_{angle}" for joint in self.phalanges for angle in EULER_ANGLES]

    @property
    def fingers(self) -> list[Finger]:
        tendons = [tendon.finger for tendon in self.tendons]
        joints = [joint.finger for joint in self.joints]
        pose = joints if self.pose == "joints" else [j.finger for j in self.phalanges for _ in EULER_ANGLES]
        return [
            Finger(
                name,
                *([i for i, of in enumerate(owners) if of == name] for owners in (tendons, joints, pose)),
            )
            for name in dict.fromkeys(joints)
        ]

    def changed(self, **values: Any) -> "Rig":
        """A copy with some top-level keys replaced, checked like a file."""
        content = self.model_dump() | values
        return parse(Rig, content, source="Options", version=FORMAT_VERSION, remedy="Correct the option.")


def _with_ports(content: dict[str, Any]) -> dict[str, Any]:
    """Names for the ports that the file leaves out. What else is wrong with it is left for the schema."""
    content = {"servos": {}, "glove": {}} | content
    joints = content["joints"] if isinstance(content.get("joints"), list) else []
    phalanges = sum(isinstance(joint, dict) and joint.get("motion") != "abduction" for joint in joints)
    if isinstance(content["servos"], dict):
        content["servos"].setdefault("port", "servos")
    for name in ("glove", "leader"):
        if isinstance(glove := content.get(name), dict):
            count = 1 if glove.get("driver") in ("line", "opengloves") else max(phalanges, 1)
            glove.setdefault("ports", [f"{name}{i + 1}" for i in range(count)])
    return content


def load_rig(path: Path, *, stand_in: bool = False) -> Rig:
    """Read a rig file. Paths in it are relative to its folder. For a `stand_in` it needs no ports."""
    if not path.exists():
        raise BadInput(
            f"There is no rig file at {path}. Run `jfm setup` to write one, or name one with --rig."
        )
    check_kind(path, "a rig file", Kind.RIG)
    text = read_text(path)
    try:
        content = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}. Correct that line.") from error
    if stand_in:
        content = _with_ports(content)
    rig = parse(
        Rig, content, source=path, version=FORMAT_VERSION, remedy="Correct the file; see docs/rig.md."
    )
    model, mjcf = (named and path.parent / os.path.expanduser(named) for named in (rig.model, rig.mock.mjcf))
    return rig.model_copy(update={"model": model, "mock": rig.mock.model_copy(update={"mjcf": mjcf})})

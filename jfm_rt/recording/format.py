"""The recording format: one HDF5 file that plain h5py opens. docs/formats.md lists its contents."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from jfm_rt.arrays import Array
from jfm_rt.errors import BadInput
from jfm_rt.files import Schema, parse, replacing

FORMAT_VERSION = 1


class Event(Schema):
    """Something that happened at `time`. Those of kind "trial" carry the fields of `TrialInfo` in `data`."""

    time: float
    kind: str
    text: str = ""
    data: dict[str, Any] = {}


class TrialInfo(Schema):
    number: int  # its rows have this value in the `trial` dataset
    protocol: str = ""
    kept: bool = True
    finished: bool = True
    note: str = ""


class RecordingInfo(Schema):
    format_version: int = FORMAT_VERSION
    started: str = ""  # wall clock, ISO 8601
    source: str = ""  # the command or the imported file that made it
    servo_names: list[str]
    pose_names: list[str]
    servo_unit: str = "rad"
    pose_unit: str = "rad"
    rig: dict[str, Any] | None = None
    calibration: dict[str, Any] | None = None
    model_sha256: str | None = None
    settings: dict[str, Any] = {}  # what it takes to make the recording again: seed, protocol, import options


@dataclass(frozen=True)
class Recording:
    info: RecordingInfo
    datasets: dict[str, Array]  # by HDF5 path; each has one row per tick
    trials: list[TrialInfo] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


def write_recording(path: Path, recording: Recording) -> None:
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["info"] = recording.info.model_dump_json()
        for name, values in recording.datasets.items():
            file[name] = values
        for name, items in (("trials", recording.trials), ("events", recording.events)):
            file.create_dataset(
                name, data=[item.model_dump_json() for item in items], dtype=h5py.string_dtype()
            )


def read_recording(path: Path) -> Recording:
    remedy = "If it comes from another program, convert it with `jfm import`."
    try:
        with h5py.File(path, "r") as file:
            content = json.loads(file.attrs["info"])
            info = parse(RecordingInfo, content, source=path, version=FORMAT_VERSION, remedy=remedy)
            names: list[str] = []
            file.visit(names.append)
            datasets = {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}
            trials = [TrialInfo.model_validate_json(text) for text in datasets.pop("trials")]
            events = [Event.model_validate_json(text) for text in datasets.pop("events")]
    except (OSError, KeyError) as error:
        raise BadInput(f"{path} is not a jfm-rt recording ({error}). {remedy}") from error
    return Recording(info, datasets, trials, events)

"""Reads and writes recordings: one HDF5 file that plain h5py opens. docs/formats.md lists its contents."""

from pathlib import Path

from jfm_rt.files import check_output, replacing
from jfm_rt.recording.assembly import make_way, mend
from jfm_rt.recording.hdf5 import create_dataset, created, load, write_description
from jfm_rt.recording.schema import FORMAT_VERSION, Event, Recording, RecordingInfo, TrialInfo

__all__ = [
    "FORMAT_VERSION",
    "Event",
    "Recording",
    "RecordingInfo",
    "TrialInfo",
    "read_recording",
    "write_recording",
]


def write_recording(path: Path, recording: Recording) -> None:
    """Replaces a file at `path`, which the caller has checked; but not one that only a journal told of."""
    known = path.exists()
    make_way(path)
    check_output(path, overwrite=known)
    with replacing(path) as scratch, scratch.open("w+b") as raw, created(raw) as file:
        for name, values in recording.datasets.items():
            create_dataset(file, name, values.shape, values.dtype, data=values)
        write_description(file, recording.info, recording.trials, recording.events)


def read_recording(path: str | Path) -> Recording:
    """Load a recording, first mending it from its journal if it was cut short."""
    return load(Path(path), mend(Path(path)))

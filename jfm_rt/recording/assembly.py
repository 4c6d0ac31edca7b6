"""Builds the HDF5 file from its journal, a block at a time, at the end of a run or after a crash."""

import fcntl
import os
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.errors import BadInput
from jfm_rt.files import replacing
from jfm_rt.recording.hdf5 import (
    UNFINISHED,
    as_text,
    create_dataset,
    created,
    opened,
    survey,
    write_description,
)
from jfm_rt.recording.journal import JournalReader, fingerprint, journal_path
from jfm_rt.recording.rows import RowLayout
from jfm_rt.recording.schema import Event, Recording, TrialInfo

BLOCK_ROWS = 4096
RESUME_GAP_S = 1.0


def _attribute(path: Path, name: str) -> Any:
    try:
        with opened(path) as file:
            return file.attrs.get(name)
    except BadInput:
        return None


class Assembly:
    """The recording at `path` as its journal completes it."""

    def __init__(self, path: Path, journal: BinaryIO) -> None:
        self._path, self._reader = path, JournalReader(journal, journal_path(path))
        self._events: list[Event] = []
        self._first = np.empty((0, 0))
        self.rows = 0
        for item in self._reader:
            if isinstance(item, Event):
                self._events.append(item)
            else:
                self._first = self._first if self.rows else item[:1]
                self.rows += len(item)
        header = self._reader.header
        built_from = _attribute(path, "journal")
        self.pending = header is not None and self.rows > 0 and built_from != header.id.encode()

    def settle(self) -> None:
        """Put the file in place and remove the journal, which the caller has locked."""
        path, header, journal = self._path, self._reader.header, journal_path(self._path)
        placeholder = _attribute(path, UNFINISHED) is not None
        if header and self.pending:
            if not placeholder and fingerprint(path) not in (None, header.replaces):
                raise BadInput(f"{journal} holds rows for {path}, where there is another file. Rename that.")
            for leftover in path.parent.iterdir():
                if re.fullmatch(rf"\.{re.escape(path.name)}\.\d+\.tmp", leftover.name):  # of a killed build
                    leftover.unlink()
            # Through a Python file, so that a full disk is a plain OSError.
            with replacing(path) as scratch, scratch.open("w+b") as file:
                self._write(file)
        elif placeholder:
            path.unlink()
        if self._reader.damaged:
            journal.rename(journal.with_name(f"{journal.name}.damaged"))
        else:
            journal.unlink()

    def in_memory(self) -> BytesIO:
        self._write(content := BytesIO())
        return content

    def _write(self, destination: BinaryIO) -> None:
        header = self._reader.header
        assert header is not None
        info, events = header.info, self._events
        layout = RowLayout(servos=len(info.servo_names), pose=len(info.pose_names), joints=header.joints)
        first = layout.split(self._first)
        with ExitStack() as stack:
            earlier = Recording(info, {name: values[:0] for name, values in first.items()})
            if header.append and self._path.exists():
                earlier = survey(stack.enter_context(opened(self._path)), self._path)
            times, began, shift = earlier.datasets["timestamp"], float(first["timestamp"][0]), 0.0
            if row := len(times):
                # The monotonic clock starts again when the computer does, and times must rise.
                shift = 0.0 if began > times[-1] else float(times[-1]) + RESUME_GAP_S - began
                data = {"row": row, "time_shift": shift, "info": info.model_dump(mode="json")}
                events = [Event(time=began, kind="resumed", data=data), *events]
            if self._reader.damaged:
                text = "The journal was damaged; what followed the last row is missing."
                events = [*events, Event(time=began, kind="notice", text=text)]
            file = stack.enter_context(created(destination))
            for name, values in first.items():
                dataset = create_dataset(file, name, (row + self.rows, *values.shape[1:]), values.dtype)
                for start in range(0, row, BLOCK_ROWS):
                    block = earlier.datasets[name][start : start + BLOCK_ROWS]
                    dataset[start : start + len(block)] = block
            trials = {trial.number: trial for trial in earlier.trials}
            for block in self._blocks():
                datasets = layout.split(block)
                for name, values in datasets.items():
                    file[name][row : row + len(block)] = values + shift if "timestamp" in name else values
                for number in np.unique(datasets["trial"]).tolist():
                    if number >= 0:
                        trials.setdefault(number, TrialInfo(number=number))
                row += len(block)
            trials |= {e.data["number"]: TrialInfo(**e.data) for e in events if e.kind == "trial"}
            events = [event.model_copy(update={"time": event.time + shift}) for event in events]
            write_description(
                file, earlier.info, [trials[n] for n in sorted(trials)], earlier.events + events
            )
            file.attrs["journal"] = as_text(header.id)

    def _blocks(self) -> Iterator[Array]:
        """The rows that were counted, though a living recorder may have added more since."""
        batches: list[Array] = []
        gathered, left = 0, self.rows
        for item in self._reader:
            if not isinstance(item, Event):
                batches.append(item)
                gathered += len(item)
            if gathered >= min(BLOCK_ROWS, left):
                yield np.concatenate(batches)
                batches, gathered, left = [], 0, left - gathered
                if not left:
                    return


def mend(path: Path) -> BytesIO | None:
    """Complete the recording at `path` from its journal, if it has one.

    Where that cannot be done in place (it is still being recorded, or the disk is full or read-only),
    returns the content that the file would have.
    """
    journal = journal_path(path)
    if not os.path.isfile(journal):
        return None
    writable = os.access(journal, os.W_OK)
    try:
        with journal.open("r+b" if writable else "rb") as file:  # NFS locks only what is open for writing
            ours = writable and _lock(file)
            assembly = Assembly(path, file)
            if ours:
                try:
                    assembly.settle()
                    return None
                except (BadInput, OSError) as error:
                    if not isinstance(error.__cause__ or error, OSError):
                        raise
            return assembly.in_memory() if assembly.pending else None
    except FileNotFoundError:  # its recorder has just finished
        return None
    except BadInput:
        raise
    except (OSError, ValueError, LookupError, TypeError, struct.error) as error:
        raise BadInput(f"Cannot read {journal} ({error}). Check that file, or move it away.") from error


def make_way(path: Path) -> None:
    """Before writing to `path`: turn a leftover journal into the recording that it is, or refuse."""
    mend(path)
    if journal_path(path).exists():
        raise BadInput(f"{path} is being recorded, or has a journal yet to be saved. Choose another name.")


def _lock(journal: BinaryIO) -> bool:
    """Take the journal for this process alone, unless a living one has it or has just removed it."""
    try:
        fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.fstat(journal.fileno()).st_nlink > 0

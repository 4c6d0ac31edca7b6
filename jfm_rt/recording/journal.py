"""The append-only journal that is the truth while recording: frames, each with its own checksum."""

import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jfm_rt.arrays import Array
from jfm_rt.errors import BadInput
from jfm_rt.files import Schema, parse
from jfm_rt.recording.schema import FORMAT_VERSION, Event, RecordingInfo, TrialInfo

MAGIC = b"jfm-rt journal\n"
# CRC-32 of the rest; the payload's length, twice, so that a damaged one is not taken for a cut; its kind.
FRAME = struct.Struct("<IIIc")
WIDTH = struct.Struct("<I")
MAX_PAYLOAD = 1 << 28
HEADER, ROWS, EVENT = b"H", b"R", b"E"


class Header(Schema):
    format_version: int = FORMAT_VERSION
    id: str  # the HDF5 file names the last journal that went into it, so that none goes in twice
    info: RecordingInfo
    joints: int
    replaces: str | None  # the `fingerprint` of the file that was there, which the user gave up or adds to
    append: bool


def journal_path(recording: Path) -> Path:
    return recording.with_name(f"{recording.name}.journal")


def fingerprint(path: Path) -> str | None:
    """Tells a file from another that has taken its name, and survives copying. None if there is none."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        return f"{path.stat().st_size}-{zlib.crc32(file.read(1 << 16)):08x}"


def _frame(kind: bytes, payload: bytes) -> bytes:
    checked = FRAME.pack(0, len(payload), len(payload), kind)[4:] + payload
    return zlib.crc32(checked).to_bytes(4, "little") + checked


def encode_header(header: Header) -> bytes:
    return MAGIC + _frame(HEADER, header.model_dump_json().encode())


def encode(rows: Array, events: list[Event]) -> bytes:
    """Events go first, so that no row outlasts a crash without the event that opened its trial."""
    for event in events:
        if event.kind == "trial":
            TrialInfo(**event.data)  # a wrong one must fail now, not keep the file from being built
    frames = [_frame(EVENT, event.to_json().encode()) for event in events]
    if len(rows):
        frames.append(_frame(ROWS, WIDTH.pack(rows.shape[1]) + rows.astype("<f8").tobytes()))
    return b"".join(frames)


class JournalReader:
    """Reads up to the first frame that is cut short or damaged."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self.damaged = False  # a whole frame failed its checksum, as no crash of the writer can cause
        file.seek(0)
        if not MAGIC.startswith(file.read(len(MAGIC))):
            raise BadInput(f"{path} is not a jfm-rt journal. Move it away.")
        self.header: Header | None = None
        if first := self._next_frame():
            self.header = parse(
                Header, json.loads(first[1]), source=path, version=FORMAT_VERSION, remedy="Move it away."
            )
        elif self.damaged:
            raise BadInput(f"{path} is damaged at its start, and no row can be read. Move it away.")
        self._start = file.tell()

    def __iter__(self) -> Iterator[Array | Event]:
        """Batches of rows, shape (N, width), and events, in the order written."""
        self._file.seek(self._start)
        while self.header and (frame := self._next_frame()):
            kind, payload = frame
            if kind == ROWS:
                yield np.frombuffer(payload, "<f8", offset=WIDTH.size).reshape(
                    -1, *WIDTH.unpack_from(payload)
                )
            else:
                yield Event.model_validate(json.loads(payload))

    def _next_frame(self) -> tuple[bytes, bytes] | None:
        head = self._file.read(FRAME.size)
        if len(head) < FRAME.size:
            return None
        checksum, length, again, kind = FRAME.unpack(head)
        if length == again <= MAX_PAYLOAD:
            payload = self._file.read(length)
            if len(payload) < length:
                return None
            if zlib.crc32(payload, zlib.crc32(head[4:])) == checksum:
                return kind, payload
        self.damaged = True
        return None

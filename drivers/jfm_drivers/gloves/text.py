"""Lines of text as readings. With no checksum, a damaged line may look like a good one."""

from collections.abc import Callable, Sequence
from operator import sub

LONGEST_LINE = 2048
NEWEST_LINES = 4  # older ones are not even decoded


class LineParser:
    """Passes a line on only if it is like the last one passed, or like the one just before it.

    So a line that lost a digit or a separator is dropped, and a real leap is one line late.
    """

    restarted = False

    def __init__(self, decode: Callable[[bytes], Sequence[float] | None], *, leap: float) -> None:
        self._decode, self._leap = decode, leap
        self._rest: bytes | None = None  # the unfinished line; None if its start was missed
        self._passed: Sequence[float] = ()
        self._previous: Sequence[float] = ()

    def feed(self, data: bytes) -> Sequence[float] | None:
        *lines, rest = ((self._rest or b"") + data).replace(b"\r", b"\n").split(b"\n")
        if self._rest is None:
            if not lines:
                return None
            del lines[0]
        self._rest = rest if len(rest) < LONGEST_LINE else None
        newest = None
        for line in [line for line in lines if line][-NEWEST_LINES:]:
            values = self._decode(line)
            if not values or (self._passed and len(values) != len(self._passed)):
                continue
            if self._alike(values, self._passed) or self._alike(values, self._previous):
                newest = self._passed = values
            self._previous = values
        return newest

    def skip(self) -> None:
        self._rest = None

    def _alike(self, these: Sequence[float], those: Sequence[float]) -> bool:
        return len(these) == len(those) and max(map(abs, map(sub, these, those))) <= self._leap

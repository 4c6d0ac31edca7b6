"""One line of the benchmark's table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """Our figure beside a peer's from the same run. Lower is better for both."""

    measure: str
    unit: str
    ours: float
    peer_name: str
    peer: float
    target: str  # in words, such as "≤ 0.5 ×"
    met: bool
    note: str = ""

    @property
    def ratio(self) -> float | None:
        return self.ours / self.peer if self.peer else None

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
    paired_ratio: float | None = (
        None  # where the ratio was taken case by case, and is not that of the figures
    )

    @property
    def ratio(self) -> float | None:
        if self.paired_ratio is not None:
            return self.paired_ratio
        return self.ours / self.peer if self.peer else None

    @classmethod
    def ratio_of(
        cls,
        measure: str,
        unit: str,
        ours: float,
        peer_name: str,
        peer: float,
        *,
        at_most: float,
        note: str = "",
    ) -> "Row":
        target = f"≤ {at_most:.2g} ×"
        return cls(
            measure, unit, float(ours), peer_name, float(peer), target, bool(ours <= at_most * peer), note
        )

    def markdown(self) -> str:
        cells = [
            self.measure,
            f"{self.ours:.3g} {self.unit}".strip() + (f" ({self.note})" if self.note else ""),
            f"{self.peer:.3g}, {self.peer_name}",
            "–" if self.ratio is None else f"{self.ratio:.2f}" if self.ratio >= 0.1 else f"{self.ratio:.3f}",
            self.target,
            "yes" if self.met else "**no**",
        ]
        return f"| {' | '.join(cells)} |"

"""Which of the paper's trainings is meant."""

from dataclasses import dataclass
from typing import Literal

Backbone = Literal["transformer", "lstm"]
CONSISTENCY = 1.0  # λ_cons, which the paper does not give; see docs/paper.md


@dataclass(frozen=True)
class Method:
    backbone: Backbone = "transformer"
    flow: bool = True  # Jacobian Flow Matching; else the pointwise baseline, trained at x_τ = x_t
    consistency: float = CONSISTENCY

    def __str__(self) -> str:
        return f"{self.backbone}-jfm-{self.consistency:g}" if self.flow else f"{self.backbone}-pointwise"

"""What a recipe is given for one finger, and what it hands back for export."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from jfm_rt.arrays import Array
from jfm_rt.field.info import FingerInfo
from jfm_training.data import Trial

if TYPE_CHECKING:
    import onnx
    import torch


@dataclass(frozen=True)
class PretrainedFinger:
    """One finger of the model that `--from` refreshes."""

    info: FingerInfo
    weights: dict[str, dict[str, Array]]  # by network name, then by `state_dict` key


@dataclass(frozen=True)
class TrainingJob:
    """One finger's data and settings, as a recipe needs them."""

    train: list[Trial]
    validation: list[Trial]
    seed: int
    steps: int | None = None  # None: the recipe's own schedule
    device: str = "cpu"
    checkpoint: Path | None = None  # where to save progress, and to resume from if it exists
    parent: PretrainedFinger | None = None
    progress: Callable[[int, int, float], None] = lambda step, steps, validation_loss: None


@dataclass(frozen=True)
class FittedField:
    """One finger's trained networks, ready for export."""

    kind: Literal["paper", "memory", "mechanics"]
    # Each maps float32 (B, input_width) to (B, outputs) in physical units, and a module has an `input_width`.
    networks: "dict[str, torch.nn.Module | onnx.GraphProto]"
    params: dict[str, Any] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)  # goes into the model's provenance

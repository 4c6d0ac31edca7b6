"""What a model file says about itself, in its ONNX metadata."""

from typing import Any, Literal, Self

from pydantic import PositiveFloat, model_validator

from jfm_rt.files import Schema
from jfm_rt.rig.origin import Origin

FORMAT_VERSION = 2
METADATA_KEY = "jfm"

Verdict = Literal["good", "fair", "poor"]


class FingerInfo(Schema):
    """One finger's field. Its networks' inputs and outputs are named by `port_name`."""

    name: str
    kind: Literal["paper", "memory", "mechanics"]
    pose: list[int]  # its columns among the model's channels
    servos: list[int]
    pose_range: tuple[list[float], list[float]]  # least and greatest training values
    servo_range: tuple[list[float], list[float]]
    step_s: float  # the usual spacing of the training rows
    params: dict[str, Any] = {}  # whatever else this kind of field needs


class Assessment(Schema):
    """How training judged the model. Errors are of rollouts on the validation rows, in the pose's unit."""

    verdict: Verdict
    remarks: list[str]
    horizon_s: float
    rmse: float
    constant_jacobian_rmse: float
    no_motion_rmse: float


class ModelInfo(Schema):
    format_version: int = FORMAT_VERSION
    recipe: str
    pose_names: list[str]
    servo_names: list[str]
    pose_unit: str
    servo_unit: str
    fingers: list[FingerInfo]
    provenance: dict[str, Any] = {}
    # Since version 2. The date is that of the newest recording, so that the same data give the same file.
    date: str = ""
    origin: Origin | None = None  # of that recording; None for imports
    # Spool angle on the origin's rig per unit of each servo channel, which keeps a parent's spools. [] is 1.
    servo_scale: list[PositiveFloat] = []
    assessment: Assessment | None = None

    @property
    def is_poor(self) -> bool:
        return self.assessment is not None and self.assessment.verdict == "poor"

    @model_validator(mode="after")
    def _scales_every_servo(self) -> Self:
        if len(self.servo_scale) not in (0, len(self.servo_names)):
            raise ValueError("servo_scale needs a value for each servo")
        return self


def port_name(finger: int, network: str, end: Literal["input", "output"]) -> str:
    return f"finger{finger}.{network}.{end}"

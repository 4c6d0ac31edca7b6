"""What a model file says about itself, in its ONNX metadata."""

from typing import Any, Literal

from jfm_rt.files import Schema

FORMAT_VERSION = 1
METADATA_KEY = "jfm"


class FingerInfo(Schema):
    """One finger's field. Its networks' inputs and outputs are named by `port_name`."""

    name: str
    kind: Literal["paper", "memory"]
    pose: list[int]  # its columns among the model's channels
    servos: list[int]
    pose_range: tuple[list[float], list[float]]  # least and greatest training values
    servo_range: tuple[list[float], list[float]]
    step_s: float  # the usual spacing of the training rows
    params: dict[str, Any] = {}  # whatever else this kind of field needs


class ModelInfo(Schema):
    format_version: int = FORMAT_VERSION
    recipe: str
    pose_names: list[str]
    servo_names: list[str]
    pose_unit: str
    servo_unit: str
    fingers: list[FingerInfo]
    provenance: dict[str, Any] = {}


def port_name(finger: int, network: str, end: Literal["input", "output"]) -> str:
    return f"finger{finger}.{network}.{end}"

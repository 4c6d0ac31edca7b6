"""A learned-Jacobian control runtime for tendon-driven, rigid-soft robot fingers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jfm_rt.errors import BadInput, DeviceError, JfmError

if TYPE_CHECKING:
    from jfm_rt.api import open_rig
    from jfm_rt.field.model import load_field

__all__ = ["BadInput", "DeviceError", "JfmError", "load_field", "open_rig"]

# Loaded on first use, so that `jfm --help` does not wait for numpy and onnxruntime.
_HOMES = {"load_field": "jfm_rt.field.model", "open_rig": "jfm_rt.api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jfm_rt' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

"""Saves a training's progress, so that a killed one goes on where it was."""

import pickle
from pathlib import Path
from typing import Any

import torch

from jfm_rt.errors import BadInput
from jfm_rt.files import replacing

FORMAT_VERSION = 1


def save_checkpoint(path: Path | None, state: dict[str, Any]) -> None:
    """`state` holds tensors, numbers, strings, and lists and dicts of them, such as `state_dict`s."""
    if path is not None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            torch.save({"format_version": FORMAT_VERSION, "state": state}, file)


def load_checkpoint(path: Path | None) -> dict[str, Any] | None:
    """What was saved, on the CPU, or None if nothing was. No code in the file is run."""
    if path is None or not path.exists():
        return None
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        state: dict[str, Any] = saved["state"]
        if saved["format_version"] != FORMAT_VERSION:
            raise KeyError("format_version")
    except (OSError, RuntimeError, EOFError, KeyError, TypeError, pickle.UnpicklingError) as error:
        raise BadInput(f"Cannot resume from {path}. Delete it to train from the start.") from error
    return state

"""Errors that users see. Every message names the cause and the remedy."""

from importlib.util import find_spec


class JfmError(Exception):
    """Root of all expected failures; commands print it without a traceback."""

    exit_status = 2


class BadInput(JfmError, ValueError):
    """A file, option or value that cannot be used. Nothing has moved."""


class DeviceError(JfmError):
    """A device fault or a safety stop."""

    exit_status = 3


class MissingExtra(JfmError, ImportError):
    """An optional dependency is not installed."""


def require_extra(extra: str, module: str) -> None:
    """Raise `MissingExtra` unless `module`, which the named extra brings, can be imported."""
    if find_spec(module) is None:
        raise MissingExtra(f'This needs {module}. In the jfm-rt folder, run: pip install ".[{extra}]"')

"""The array type of all signatures."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

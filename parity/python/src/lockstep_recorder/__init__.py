"""Records training runs of PyTorch, Keras or plain arrays, for Lockstep's parity checker to compare."""

from typing import Any

from .checker import Report, assert_parity, compare
from .errors import RecorderError
from .layouts import Flattened
from .recorder import Recorder

__all__ = ["Flattened", "Recorder", "RecorderError", "Report", "assert_parity", "compare"]


def __getattr__(name: str) -> Any:
    """`KerasCallback` imports Keras, so it is loaded on request."""
    if name != "KerasCallback":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .keras_callback import KerasCallback

    return KerasCallback

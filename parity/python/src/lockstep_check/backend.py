"""What an adapter must offer so that its nodes can be run again."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from .arrays import Arrays
from .trace import Json


class CannotRun(Exception):
    """The framework refuses a node's op with these inputs. Any other exception is a fault of the adapter's."""


class Backend(Protocol):
    """A framework's arithmetic. With `wide`, all floats are f64; otherwise each has the format that it was run in."""

    arrays: Arrays

    def replaying(self) -> AbstractContextManager[None]:
        """Hides this thread's ops from the script and the adapter. It changes no setting that other threads share."""

    def load(self, data: Json, wide: bool) -> Any: ...

    def save(self, tensor: Any) -> Json:
        """Writes a file, and gives its "file", "dtype", "shape" and "checksum"."""

    def execute(self, node: Json, inputs: list[Any], spent: Sequence[bool], wide: bool) -> tuple[list[Any], bool]:
        """The outputs, and whether the op has no f64 form and so was rounded. It may overwrite `spent` inputs.

        Without `wide`, it first rounds the inputs to the formats that they had.
        """

    def inner_values(self, node: Json, inputs: list[Any]) -> list[Any]:
        """Of a fused op: what code that does the same by hand would compute on its way."""

    def kinks(self, node: Json) -> Sequence[int]:
        """The places of the inputs that the op only decides by, as the gradient of a ReLU does by its input."""

    def format_of(self, tensor: Any) -> str:
        """Such as "bfloat16". Empty for anything but a tensor."""

    def as_output(self, tensor: Any, axis: int) -> Any:
        """With `axis` last, and zeros for scores under `arrays.MASKED`."""

    def with_array(self, tensor: Any, function: Callable[[Any], Any]) -> Any:
        """Applies a function that takes and gives an array of the module that `arrays` works with."""

    def cast(self, tensor: Any, dtype: str) -> Any: ...

    def widen(self, tensor: Any) -> Any:
        """Floats in f64, and anything else as it is."""

    def direction(self, like: Any, seed: int) -> Any:
        """Pseudo-random values in [-1, 1] that depend on nothing but the shape and the seed."""

    def is_out_of_memory(self, error: BaseException) -> bool: ...

"""Numbers that a script wrote down, and shapes. TensorFlow passes them as tensors; in a trace they are attributes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorflow.python.framework import constant_op

from ..hooks import around
from ..trace import plain
from .arrays import array_of, tensor_of, wide_dtype

# As many as the paddings of a tensor with eight axes.
_MOST_INTEGERS = 16
# Up to so many digits, a number that rounds to the same f32 is no coincidence.
_TRUSTED_DIGITS = 5
# By their f32, the latest floats that Python has converted.
_converted: dict[float, float] = {}
# The same by their 16 bits, which are too few to tell what was written.
_narrowed: dict[tuple[str, float], float] = {}


@dataclass(frozen=True)
class Literal:
    # Floats are in f64, as they were before TensorFlow rounded them.
    array: Any
    dtype: Any

    @staticmethod
    def of(tensor: Any) -> "Literal | None":
        shape, dtype = tensor._shape_tuple(), tensor.dtype
        if dtype.is_floating and not shape:
            return Literal(np.array(as_written(array_of(tensor)[()])), dtype)
        if (dtype.is_integer or dtype.is_bool) and len(shape) <= 2 and math.prod(shape) <= _MOST_INTEGERS:
            return Literal(np.array(array_of(tensor)), dtype)
        return None

    @property
    def attribute(self) -> Any:
        if self.array.ndim:
            return [int(each) for each in self.array.flat]
        return plain(self.array.item()) if self.dtype.is_floating else self.array.item()

    def tensor(self, wide: bool) -> Any:
        return tensor_of(self.array, wide_dtype(self.dtype) if wide else self.dtype)


def as_written(number: Any) -> float:
    """The f64 that the NumPy scalar `number` was most likely rounded from."""
    exact = float(number)
    if number.itemsize == 8 or not math.isfinite(exact):
        return exact
    if (number.dtype.name, exact) in _narrowed:
        return _narrowed[number.dtype.name, exact]
    for digits in range(1, 10):
        if digits > _TRUSTED_DIGITS and exact in _converted:
            return _converted[exact]
        if float(type(number)(short := float(f"{exact:.{digits}g}"))) == exact:
            return short
    return exact


def watch_conversions() -> None:
    @around(constant_op, "_constant_impl")
    def convert(original: Any, value: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(value, float) and abs(value) < 1e38:
            if len(_converted) > 100_000:
                _converted.clear()
            _converted[float(np.float32(value))] = float(value)
        tensor = original(value, *arguments, **keywords)
        if isinstance(value, float) and tensor.dtype.is_floating and tensor.dtype.size == 2:
            with np.errstate(all="ignore"):
                _narrowed[tensor.dtype.name, float(tensor.dtype.as_numpy_dtype(value))] = float(value)
        return tensor

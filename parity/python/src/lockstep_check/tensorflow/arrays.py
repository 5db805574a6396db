"""Tensors as files, as hashes and as a few numbers. The numbers are those that PyTorch's adapter gives."""

import functools
import math
import zlib
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

from ..trace import Json, plain

# A projection has this many values. It is a prime, so that no axis of a tensor lines up with it.
_COLUMNS = 61


def is_numeric(tensor: Any) -> bool:
    dtype = tensor.dtype
    return bool(dtype.is_floating or dtype.is_integer or dtype.is_bool or dtype.is_complex)


def type_of(tensor: Any) -> tuple[tuple[int, ...], str]:
    return tensor._shape_tuple(), tensor.dtype.name


def array_of(tensor: Any) -> Any:
    """Shares the tensor's memory where it can."""
    return np.asarray(tensor._numpy_internal())


def tensor_of(array: Any, dtype: Any = None) -> Any:
    array = np.asarray(array, None if dtype is None else tf.as_dtype(dtype).as_numpy_dtype)
    context.ensure_initialized()
    return ops.EagerTensor(array, context.context().device_name, tf.as_dtype(array.dtype).as_datatype_enum)


def wide_dtype(dtype: Any) -> Any:
    return tf.float64 if dtype.is_floating else tf.complex128 if dtype.is_complex else dtype


def widen(tensor: Any) -> Any:
    return tensor if tensor.dtype == wide_dtype(tensor.dtype) else tf.cast(tensor, wide_dtype(tensor.dtype))


def checksum(tensor: Any) -> int:
    return zlib.crc32(array_of(tensor).tobytes())


def save(tensor: Any, file: str) -> Json:
    array_of(tensor).tofile(file)
    return {"file": file, "dtype": tensor.dtype.name, "shape": list(tensor.shape), "device": "cpu"}


def load(data: Json) -> Any:
    return tensor_of(np.fromfile(data["file"], tf.as_dtype(data["dtype"]).as_numpy_dtype).reshape(data["shape"]))


def as_reals(tensor: Any) -> Any:
    flat = array_of(tensor).reshape(-1)
    return (flat.view(flat.real.dtype) if tensor.dtype.is_complex else flat).astype(np.float64, copy=False)


@functools.lru_cache(maxsize=256)
def _weights(count: int) -> Any:
    index = np.arange(count, dtype=np.float64)
    return np.cos(index * index % 10007 * 1.7 + index * 0.7 + 0.5) * math.sqrt(2 / count)


def _project(flat: Any) -> Any:
    """Linear, and scaled so that the root mean square of a difference stays about what it was."""
    rows, rest = divmod(flat.size, _COLUMNS)
    weights = _weights(rows + 1)
    # Not through BLAS, whose threads would spin beside TensorFlow's.
    projection = np.einsum("r,rc->c", weights[:rows], flat[: rows * _COLUMNS].reshape(rows, _COLUMNS))
    projection[:rest] += weights[rows] * flat[rows * _COLUMNS :]
    return projection


def sum_of_squares(flat: Any) -> float:
    return float(np.einsum("i,i", flat, flat))


def sketch(tensor: Any, whole_up_to: int) -> Json:
    flat = as_reals(tensor)
    values = flat if flat.size <= max(whole_up_to, _COLUMNS) else _project(flat)
    return {
        "shape": list(tensor.shape),
        "sum": plain(float(flat.sum())),
        "squares": plain(sum_of_squares(flat)),
        "values": [plain(value) for value in values.tolist()],
    }


def summary(tensor: Any) -> list[float]:
    flat = as_reals(tensor)
    squares = sum_of_squares(flat)
    finite = [1.0, 0.0] if math.isfinite(squares) else [0.0, float(np.isnan(flat).any())]
    # A mask's -1e9 or -inf would drown all other elements.
    if not squares <= 1e8 * flat.size:
        flat = np.arcsinh(np.nan_to_num(flat.clip(-1e30, 1e30), nan=1e20))
        squares = sum_of_squares(flat)
    return [float(flat.sum()), squares, float(_project(flat) @ _weights(_COLUMNS)), *finite]


def direction(like: Any, seed: int) -> Any:
    if not (like.dtype.is_floating or like.dtype.is_complex):
        return tf.zeros_like(like)
    return tensor_of(np.random.default_rng(seed).random(tuple(like.shape), np.float32) * 2 - 1, like.dtype)

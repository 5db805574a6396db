"""Tensors as files, as hashes and as flat arrays."""

import zlib
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

from ..trace import Json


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
    description = {"file": file, "dtype": tensor.dtype.name, "shape": list(tensor.shape)}
    return {**description, "checksum": checksum(tensor)}


def load(data: Json) -> Any:
    return tensor_of(np.fromfile(data["file"], tf.as_dtype(data["dtype"]).as_numpy_dtype).reshape(data["shape"]))


def as_reals(tensor: Any) -> Any:
    flat = (tensor if isinstance(tensor, np.ndarray) else array_of(tensor)).reshape(-1)
    return (flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat).astype(np.float64, copy=False)


def product(vector: Any, other: Any) -> Any:
    """Not through BLAS, whose threads would spin beside TensorFlow's."""
    return np.einsum("r,r...->...", vector, other)


def direction(like: Any, seed: int) -> Any:
    if not (like.dtype.is_floating or like.dtype.is_complex):
        return tf.zeros_like(like)
    return tensor_of(np.random.default_rng(seed).random(tuple(like.shape), np.float32) * 2 - 1, like.dtype)

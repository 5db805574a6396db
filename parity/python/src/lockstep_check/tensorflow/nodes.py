"""A call of an op as the fields of a node, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..trace import Json, plain
from . import conventions
from .arrays import tensor_of, wide_dtype
from .kernels import Kernel
from .literals import Literal

# Attributes that decide no result.
_HINTS = {"N", "grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu", "use_locking", "validate_indices", "message"}
# The arguments that say how an op works, rather than what it works on.
_SETTING_ARGUMENTS = {
    *("axis", "dim", "dims", "perm", "reduction_indices", "split_dim", "size_splits", "concat_dim", "shift"),
    *("shape", "size", "input_shape", "input_sizes", "filter_sizes", "orig_input_shape", "multiples"),
    *("begin", "end", "strides", "ksize", "paddings", "crops", "block_shape"),
}


class UnknownAttribute(Exception):
    """JSON cannot hold it."""


def is_attribute(name: str, literal: Literal | None) -> bool:
    return literal is not None and (literal.array.ndim == 0 or name in _SETTING_ARGUMENTS)


def _encoded(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encoded(each) for each in value]
    if isinstance(value, tf.DType):
        return value.name
    if isinstance(value, tf.TensorShape):
        return None if value.rank is None else value.as_list()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return plain(value)
    raise UnknownAttribute


def describe(kernel: Kernel, literals: Sequence[Literal | None]) -> tuple[Json, Json]:
    """The node's attributes and call. `literals` has those inputs that are to become attributes."""
    attributes: Json = {}
    call: Json = {"kernel": kernel.name, "outputs": kernel.outputs, "fixed": {}, "literals": []}
    for name, value in kernel.attributes:
        parts = value if isinstance(value, tuple) else ()
        is_plain = isinstance(value, bool | int | float | str | tuple) and all(type(each) is int for each in parts)
        (attributes if is_plain and name not in _HINTS else call["fixed"])[name] = _encoded(value)
    for place, (name, literal) in enumerate(zip(kernel.input_names, literals, strict=True)):
        if literal is not None:
            attributes[name] = literal.attribute
            call["literals"].append([place, name, literal.dtype.name, list(literal.array.shape[1:])])
    return attributes, call


def restore(node: Json, inputs: Sequence[Any], wide: bool) -> tuple[Kernel, list[Any]]:
    """The kernel and all its inputs."""
    call = node["call"]
    attributes = conventions.apply(node["attributes"], call)
    # Another framework's labels and masks may be of other types.
    dtypes = [wide_dtype(tf.as_dtype(each)) if wide else each for each in call["dtypes"]]
    complete = [each if each.dtype == dtype else tf.cast(each, dtype) for each, dtype in zip(inputs, dtypes, strict=True)]
    for place, name, dtype, inner_shape in call["literals"]:
        value = float(attributes[name]) if isinstance(attributes[name], str) else attributes[name]
        array = np.reshape(value, (-1, *inner_shape)) if inner_shape else value
        complete.insert(place, tensor_of(array, wide_dtype(tf.as_dtype(dtype)) if wide else dtype))
    return Kernel.of(call["kernel"], call["fixed"] | attributes, call["outputs"]), complete

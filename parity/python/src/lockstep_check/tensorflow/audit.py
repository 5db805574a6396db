"""What is particular to TensorFlow's ops when they are held against f64."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ..audit import Auditor, coarsest_ulp
from ..trace import Json

# Where these saturate, they subtract terms near 1, whose rounding stays in a tiny result.
_CANCELLING = {"SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "Elu", "Selu"}
_PRODUCTS = ("MatMul", "Conv", "Einsum", "RNN")


def ulp_on_gpu(name: str, real: Sequence[Any]) -> float:
    """The relative step in which an op has rounded f32, if it ran on a GPU. Otherwise 0."""
    if not any("GPU" in each.device for each in real):
        return 0
    in_tf32 = tf.config.experimental.tensor_float_32_execution_enabled() and any(map(name.__contains__, _PRODUCTS))
    return 2**-10 if in_tf32 else 2**-23


def measure_op(
    auditor: Auditor, name: str, real: Sequence[Any], inputs: Sequence[Any], in_f64: Callable[[list[Any]], list[Any]]
) -> list[Json]:
    ulp = max(coarsest_ulp(each.dtype.name for each in (*inputs, *real)), ulp_on_gpu(name, real))
    found = auditor.measure(real, inputs, lambda wide, _: in_f64(wide), ulp)
    return [{**entry, "noise": max(entry["noise"], ulp if name in _CANCELLING else 0)} for entry in found]

"""What is particular to PyTorch's ops when they are held against f64."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..audit import Auditor, coarsest_ulp
from ..trace import Json
from .operators import schema_of, tensors_in
from .stand_ins.attention import FUSED
from .tensors import direction, dtype_name, widen

# Where these saturate, they subtract terms of their first input's size, whose rounding stays in a tiny result.
_CANCELLING = {"gelu", "gelu_backward", "binary_cross_entropy_with_logits"}
# Outputs that the inputs do not determine: a table that is written only in part, and vectors with free signs.
_UNDETERMINED = {("ctc_loss", 1), ("linalg_eigh", 1), ("linalg_eig", 1), ("linalg_svd", 0), ("linalg_svd", 2)}
# Of these only so many results mean anything outside their own backward kernels.
_WITH_SCRATCH = {**dict.fromkeys(FUSED, 1), "cudnn_rnn": 3}


# A larger call is held against f64 in so many of its rows, and of a product's columns.
_LARGE = 2**17
_ROWS = 48
_COLUMNS = 512
_ALONG_DIM = {"softmax", "log_softmax", "softmax_backward_data", "log_softmax_backward_data"}


def _spread(tensor: Any, axis: int, count: int) -> Any:
    """The first, the last, and others evenly between them."""
    if tensor.shape[axis] <= count:
        return tensor
    return tensor.index_select(
        axis, torch.arange(count, device=tensor.device) * (tensor.shape[axis] - 1) // (count - 1)
    )


def sampler(operator: Any, name: str, attributes: Json, inputs: Sequence[Any]) -> Callable[[Any, int | None], Any]:
    """Gives the part of an input with its place, or of an output, on which a call can be tried alone."""
    largest = max(inputs, key=torch.Tensor.numel, default=None)
    if largest is None or largest.numel() <= _LARGE or any(each.is_sparse for each in inputs):
        return lambda tensor, _: tensor
    if name in ("mm", "addmm") and operator.namespace == "aten":

        def of_product(tensor: Any, place: int | None) -> Any:
            rows = tensor if place == len(inputs) - 1 or tensor.ndim < 2 else _spread(tensor, 0, _ROWS)
            return rows if place == len(inputs) - 2 or not tensor.ndim else _spread(rows, -1, _COLUMNS)

        return of_product
    axis = max(
        range(-largest.ndim, 0),
        key=lambda each: (attributes.get("dim") not in (each, each + largest.ndim), largest.shape[each]),
    )
    is_rowwise = name in _ALONG_DIM and largest.ndim > 1
    is_pointwise = torch.Tag.pointwise in operator.tags or (
        schema_of(operator).takes_lists and bool(schema_of(operator).written)
    )
    if not (is_rowwise or is_pointwise) or operator.namespace != "aten":
        return lambda tensor, _: tensor
    count = max(_ROWS, _LARGE * largest.shape[axis] // largest.numel() // 4)
    return lambda tensor, _: _spread(tensor, axis, count) if tensor is not None and tensor.ndim >= -axis else tensor


def ulp_of(tensors: Sequence[Any]) -> float:
    return coarsest_ulp(dtype_name(each.dtype) for each in tensors_in(tensors))


def ulp_of_products(tensors: Sequence[Any]) -> float:
    """f32 products may run in fewer bits. Many switches ask for that, and not every device obeys, so it is tried."""
    device = tensors_in(tensors)[0].device
    numbers = torch.arange(2**14, dtype=torch.float32, device=device).sin()
    trials = [(torch.mm, numbers.view(128, 128)), (torch.nn.functional.conv2d, numbers.view(32, 32, 4, 4))]
    for product, x in trials:
        exact = product(x.double(), x.double())
        if (product(x, x) - exact).norm() > 2**-17 * exact.norm():
            return 2**-7
    return 0


def measure_op(
    auditor: Auditor,
    operator: Any,
    name: str,
    real: Sequence[Any],
    inputs: Sequence[Any],
    in_f64: Callable[[list[Any]], list[Any]],
) -> list[Json]:
    determined = [None if (name, index) in _UNDETERMINED else each for index, each in enumerate(real)]
    determined = determined[: _WITH_SCRATCH.get(name)]
    ulp = ulp_of([*inputs, *real])
    found = auditor.measure(determined, inputs, lambda wide, _: in_f64(wide), ulp)
    if found and torch.Tag.pointwise not in operator.tags and (reduced := ulp_of_products(real)) > ulp:
        found = auditor.measure(determined, inputs, lambda wide, _: in_f64(wide), reduced)
    for entry in found if name in _CANCELLING else []:
        terms = inputs[0].numel() / real[entry["output"]].numel()
        entry["noise"] = max(entry["noise"], ulp * auditor.backend.arrays.size(inputs[0]) * math.sqrt(terms))
    return found


def rounds_inside(inputs: Sequence[Any], in_f64: Callable[[list[Any]], list[Any]]) -> bool:
    """Whether an op that takes and gives f64 computes in less, so that its results are in f32's steps or jump."""
    wide = [widen(each) for each in inputs]
    moved = [each * (1 + 2**-40 * direction(each, 1)) if each.is_floating_point() else each for each in wide]
    for one, other in zip(in_f64(wide), in_f64(moved), strict=True):
        has_fractions = one is not None and one.is_floating_point() and not torch.equal(one, one.round())
        if has_fractions and (torch.equal(one, other) or torch.equal(other, other.float().double())):
            return True
    return False

"""Holds real results against what f64 makes of the same inputs. The checker decides what is too far."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..trace import Json
from .tensors import direction, root_mean_square, widen

# Below this many ulps an error is not worth the replays that would measure its noise.
_PLAINLY_ROUNDING = 16
_TRIALS = 3
# Where these saturate, they subtract terms of their first input's size, whose rounding stays in a tiny result.
_CANCELLING = {"gelu", "gelu_backward", "binary_cross_entropy_with_logits"}
# Outputs that the inputs do not determine: a table that is written only in part, and vectors with free signs.
_UNDETERMINED = {("ctc_loss", 1), ("linalg_eigh", 1), ("linalg_eig", 1), ("linalg_svd", 0), ("linalg_svd", 2)}


def _distance(one: Any, other: Any) -> float:
    """Equal infinities, and NaNs in the same places, count as equal."""
    gap = widen(one) - widen(other)
    distance = root_mean_square(gap)
    if math.isfinite(distance):
        return distance
    overflowed = one.isinf() & (other.abs() > torch.finfo(one.dtype).max / 2)
    distance = root_mean_square(gap.masked_fill((one == other) | (one.isnan() & other.isnan()) | overflowed, 0))
    return distance if math.isfinite(distance) else math.inf


def _size(tensor: Any) -> float:
    size = root_mean_square(tensor)
    return size if math.isfinite(size) else root_mean_square(tensor.nan_to_num(0, 0, 0))


def comparable(one: Any, other: Any) -> bool:
    tensors = isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor)
    return tensors and one.is_floating_point() and one.shape == other.shape and one.numel() > 0


def plainly_agree(real: Any, expected: Any, ulp: float) -> bool:
    if not comparable(real, expected):
        return True
    underflow: float = torch.finfo(real.dtype).smallest_normal
    return _distance(real, expected) <= _PLAINLY_ROUNDING * ulp * _size(expected) + underflow


def coarsest_ulp(tensors: Sequence[Any]) -> float:
    """f32 products may run in fewer bits, if the script says so."""
    ulps = [
        torch.finfo(each.dtype).eps for each in tensors if isinstance(each, torch.Tensor) and each.is_floating_point()
    ]
    on_gpu = any(isinstance(each, torch.Tensor) and each.is_cuda for each in tensors)
    reduced = torch.get_float32_matmul_precision() != "highest" or (on_gpu and torch.backends.cudnn.allow_tf32)
    return float(max([*ulps, 2**-7 if reduced else 2**-23]))


def measure(
    real: Sequence[Any],
    inputs: Sequence[Any],
    in_f64: Callable[[list[Any]], list[Any]],
    ulp: float,
    others: Sequence[Any] = (),
) -> list[Json]:
    """For each output that is not plainly right: its error, and how far moving the inputs by rounding moves it.

    `others` are the outputs of another implementation in the same dtype, whose error counts as noise too.
    """

    def run(seed: int) -> list[Any]:
        # In f32, far enough to flip more ReLUs than rounding does.
        size = min(64 * ulp, max(ulp, 2**-14)) if seed else 0
        wide = [widen(each).clone() if isinstance(each, torch.Tensor) else each for each in inputs]
        for index, each in enumerate(wide):
            if size and isinstance(each, torch.Tensor) and each.is_floating_point():
                each.mul_(1 + size * direction(each, 100 * index + seed))
        return in_f64(wide)

    exact = run(0)
    doubtful = [index for index, each in enumerate(real) if not plainly_agree(each, exact[index], ulp)]
    found = {
        index: {
            "output": index,
            "size": _size(exact[index]),
            "error": min(_distance(real[index], exact[index]), 1e300),
            "noise": _distance(others[index], exact[index]) if others else 0.0,
        }
        for index in doubtful
    }
    for seed in range(1, _TRIALS + 1):
        if all(entry["error"] <= entry["noise"] for entry in found.values()):
            break
        moved = run(seed)
        for index, entry in found.items():
            entry["noise"] = max(entry["noise"], _distance(moved[index], exact[index]), 16 * ulp * entry["size"])
    return [entry for entry in found.values() if entry["error"] > entry["noise"]]


def measure_op(
    name: str, real: Sequence[Any], inputs: Sequence[Any], in_f64: Callable[[list[Any]], list[Any]]
) -> list[Json]:
    ulp = coarsest_ulp([*inputs, *real])
    found = measure(
        [None if (name, index) in _UNDETERMINED else each for index, each in enumerate(real)], inputs, in_f64, ulp
    )
    for entry in found if name in _CANCELLING else []:
        terms = inputs[0].numel() / real[entry["output"]].numel()
        entry["noise"] = max(entry["noise"], ulp * _size(inputs[0]) * math.sqrt(terms))
    return found

"""Holds real results against what f64 makes of the same inputs. The checker decides what is too far."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..trace import Json
from .arrays import as_reals, direction, sum_of_squares, widen

# Below this many ulps an error is not worth the replays that would measure its noise.
_PLAINLY_ROUNDING = 16
_TRIALS = 3
# Where these saturate, they subtract terms near 1, whose rounding stays in a tiny result.
_CANCELLING = {"SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "Elu", "Selu"}
_ULPS = {"bfloat16": 2**-7, "float16": 2**-10}


def _root_mean_square(flat: Any) -> float:
    return math.sqrt(sum_of_squares(flat) / max(flat.size, 1))


def _size(tensor: Any) -> float:
    return _root_mean_square(np.nan_to_num(as_reals(tensor), posinf=0, neginf=0))


def _distance(real: Any, exact: Any) -> float:
    """Equal infinities, NaNs in the same places and overflow of the real dtype count as equal."""
    one, other = as_reals(real), as_reals(exact)
    if math.isfinite(distance := _root_mean_square(one - other)):
        return distance
    overflowed = np.isinf(one) & (np.abs(other) > float(real.dtype.max) / 2)
    distance = _root_mean_square(
        np.where((one == other) | (np.isnan(one) & np.isnan(other)) | overflowed, 0, one - other)
    )
    return distance if math.isfinite(distance) else 1e300


def plainly_agree(real: Any, expected: Any, ulp: float) -> bool:
    if not real.dtype.is_floating or real.shape != expected.shape:
        return True
    underflow = 2**-14 if real.dtype.name == "float16" else 2**-126
    return bool(_distance(real, expected) <= _PLAINLY_ROUNDING * ulp * _size(expected) + underflow)


def coarsest_ulp(dtypes: Sequence[str]) -> float:
    return max((_ULPS.get(dtype, 2**-23) for dtype in dtypes), default=2**-23)


def measure(
    real: Sequence[Any],
    inputs: Sequence[Any],
    in_f64: Callable[[list[Any], Callable[[Any], Any]], list[Any]],
    ulp: float,
    others: Sequence[Any] = (),
) -> list[Json]:
    """For each output that is not plainly right: its error, and how far moving the inputs by rounding moves it.

    `in_f64` gets the inputs, and a function that moves an intermediate result as rounding would.
    `others` are the outputs of another implementation in the same dtype, whose error counts as noise too.
    """

    def run(seed: int) -> list[Any]:
        seeds = itertools.count(1_000_000 * seed)

        def move(tensor: Any, size: float = ulp) -> Any:
            return tensor * (1 + size * direction(tensor, next(seeds))) if seed and tensor.dtype.is_floating else tensor

        # In f32, far enough to flip more ReLUs than rounding does.
        return in_f64([move(widen(each), min(64 * ulp, max(ulp, 2**-14))) for each in inputs], move)

    exact = run(0)
    found = {
        index: {
            "output": index,
            "size": _size(exact[index]),
            "error": _distance(each, exact[index]),
            "noise": _distance(others[index], exact[index]) if others else 0.0,
        }
        for index, each in enumerate(real)
        if not plainly_agree(each, exact[index], ulp)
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
    ulp = coarsest_ulp([each.dtype.name for each in (*inputs, *real)])
    found = measure(real, inputs, lambda wide, _: in_f64(wide), ulp)
    return [{**entry, "noise": max(entry["noise"], ulp if name in _CANCELLING else 0)} for entry in found]

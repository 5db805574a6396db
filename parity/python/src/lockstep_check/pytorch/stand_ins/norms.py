"""The norms that only accelerators have kernels for: cuDNN's batch norm, the parts of SyncBatchNorm, and RMS norm."""

from collections.abc import Callable
from typing import Any

import torch

from ...trace import Json
from .gradients import scratch


def _cudnn_batch_norm(**named: Any) -> tuple[Any, ...]:
    names = ("input", "weight", "bias", "running_mean", "running_var", "training", "exponential_average_factor")
    return *torch.native_batch_norm(*(named[name] for name in names), named["epsilon"]), *scratch()


def _cudnn_batch_norm_backward(**named: Any) -> Any:
    # It serves only training, and `save_var` is the inverse of the deviation.
    names = ("grad_output", "input", "weight", "running_mean", "running_var", "save_mean", "save_var")
    return torch.ops.aten.native_batch_norm_backward(
        *(named[name] for name in names), True, named["epsilon"], [True] * 3
    )


def _by_channel(named: Json, *names: str) -> list[Any]:
    shape = (-1, *[1] * (named["input"].ndim - 2))
    neutral = {"weight": 1, "bias": 0}
    return [neutral[name] if named[name] is None else named[name].view(shape) for name in names]


def _other_axes(tensor: Any) -> list[int]:
    return [0, *range(2, tensor.ndim)]


def _statistics(**named: Any) -> tuple[Any, Any]:
    variance, mean = torch.var_mean(named["input"], _other_axes(named["input"]), correction=0)
    return mean, (variance + named["eps"]).rsqrt()


def _gather_statistics(**named: Any) -> tuple[Any, Any]:
    counts, means = named["counts"].view(-1, 1), named["mean"]
    total = counts.sum()
    mean = (counts * means).sum(0) / total
    variance = (counts * (named["invstd"] ** -2 - named["eps"] + (means - mean).square())).sum(0) / total
    for name, new in (("running_mean", mean), ("running_var", variance * total / (total - 1))):
        if named[name] is not None:
            named[name].lerp_(new, named["momentum"])
    return mean, (variance + named["eps"]).rsqrt()


def _normalize(**named: Any) -> Any:
    mean, inverse, weight, bias = _by_channel(named, "mean", "invstd", "weight", "bias")
    return (named["input"] - mean) * inverse * weight + bias


def _backward_sums(**named: Any) -> tuple[Any, ...]:
    gradient, axes = named["grad_out"], _other_axes(named["input"])
    plain, centred = gradient.sum(axes), (gradient * (named["input"] - _by_channel(named, "mean")[0])).sum(axes)
    return plain, centred, centred * named["invstd"], plain.clone()


def _backward_elements(**named: Any) -> Any:
    mean, inverse, weight, plain, centred = _by_channel(named, "mean", "invstd", "weight", "sum_dy", "sum_dy_xmu")
    shared = (plain + (named["input"] - mean) * inverse.square() * centred) / named["count"].sum()
    return (named["grad_out"] - shared) * inverse * weight


def _last_axes(named: Json) -> list[int]:
    return list(range(-len(named["normalized_shape"]), 0))


def _rms_norm(**named: Any) -> tuple[Any, Any]:
    x = named["input"]
    # The kernel's default is that of the format which it sums in.
    epsilon = torch.finfo(torch.float32).eps if named["eps"] is None else named["eps"]
    inverse = (x.square().mean(_last_axes(named), keepdim=True) + epsilon).rsqrt()
    return x * inverse * (1 if named["weight"] is None else named["weight"]), inverse


def _rms_norm_backward(**named: Any) -> tuple[Any, Any]:
    gradient, weight, normed = named["grad_out"], named["weight"], named["input"] * named["rstd"]
    scaled = gradient if weight is None else gradient * weight
    of_input = (scaled - normed * (scaled * normed).mean(_last_axes(named), keepdim=True)) * named["rstd"]
    return of_input, None if weight is None else (gradient * normed).sum_to_size(weight.shape)


STAND_INS: dict[str, Callable[..., Any]] = {
    "aten.cudnn_batch_norm.default": _cudnn_batch_norm,
    "aten.cudnn_batch_norm_backward.default": _cudnn_batch_norm_backward,
    "aten.batch_norm_stats.default": _statistics,
    "aten.batch_norm_gather_stats_with_counts.default": _gather_statistics,
    "aten.batch_norm_elemt.default": _normalize,
    "aten.batch_norm_backward_reduce.default": _backward_sums,
    "aten.batch_norm_backward_elemt.default": _backward_elements,
    "aten._fused_rms_norm.default": _rms_norm,
    "aten._fused_rms_norm_backward.default": _rms_norm_backward,
}

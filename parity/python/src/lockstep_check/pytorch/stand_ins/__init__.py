"""Operators that PyTorch cannot run in f64, on a CPU or on a tensor with other strides, written in other operators."""

from collections.abc import Callable
from typing import Any

import torch

from . import attention, norms, recurrences


def _unscale(**named: Any) -> None:
    for gradient in named["self"]:
        named["found_inf"].masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(named["inv_scale"])


def _with_narrow_counts(operator: Any) -> Callable[..., Any]:
    """Kernels read loss scales and counts of steps as f32, which holds them exactly."""

    def run(**named: Any) -> Any:
        scales = {name: named[name].float() for name in ("grad_scale", "found_inf") if named.get(name) is not None}
        steps = {"state_steps": [each.float() for each in named["state_steps"]]} if "state_steps" in named else {}
        return operator(**{**named, **scales, **steps})

    return run


def _update_scale(**named: Any) -> Any:
    scale = named["self"].float()
    torch.ops.aten._amp_update_scale_.default(**{**named, "self": scale, "found_inf": named["found_inf"].float()})
    return named["self"].copy_(scale)


def _reshape(**named: Any) -> Any:
    return named["self"].reshape(named["size"])


def _view_as_complex(**named: Any) -> Any:
    return torch.view_as_complex(named["self"].clone(memory_format=torch.contiguous_format))


IN_ANY_DTYPE: dict[str, Callable[..., Any]] = {
    "aten.mkldnn_rnn_layer.default": recurrences.onednn_with_workspace,
    "aten.view.default": _reshape,
    "aten._unsafe_view.default": _reshape,
    "aten._reshape_alias.default": _reshape,
    "aten.view_as_complex.default": _view_as_complex,
}


def _without_result_format(operator: Any) -> Callable[..., Any]:
    return lambda **named: operator(**{name: each for name, each in named.items() if name != "out_dtype"})


# These have no kernel for the CPU.
OF_ACCELERATORS = {
    **attention.STAND_INS,
    **norms.STAND_INS,
    **recurrences.STAND_INS,
    **{
        f"aten.{name}.dtype": _without_result_format(getattr(torch.ops.aten, name).default)
        for name in ("mm", "bmm", "addmm", "baddbmm")
    },
}

IN_F64: dict[str, Callable[..., Any]] = {
    **IN_ANY_DTYPE,
    **OF_ACCELERATORS,
    **recurrences.ON_CPU,
    "aten._amp_foreach_non_finite_check_and_unscale_.default": _unscale,
    "aten._amp_update_scale_.default": _update_scale,
    "aten._softmax.default": lambda **named: named["self"].softmax(named["dim"]),
    "aten._log_softmax.default": lambda **named: named["self"].log_softmax(named["dim"]),
    **{
        f"aten.{name}.{form}": _with_narrow_counts(getattr(getattr(torch.ops.aten, name), form))
        for name in ("_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_")
        for form in getattr(torch.ops.aten, name).overloads()
    },
}

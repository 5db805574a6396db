"""Operators that PyTorch cannot run in f64, or not on a tensor with other strides, written in other operators."""

from collections.abc import Callable
from typing import Any

import torch


def _lstm(x: Any, weights: list[Any], hidden: Any, cell: Any, reverse: bool, has_biases: bool) -> tuple[Any, Any, Any]:
    gates_of_input = x @ weights[0].t()
    if has_biases:
        gates_of_input = gates_of_input + weights[2] + weights[3]
    outputs = []
    for gates in gates_of_input.flip(0) if reverse else gates_of_input:
        admit, forget, new, show = (gates + hidden @ weights[1].t()).chunk(4, -1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
        hidden = show.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs[::-1] if reverse else outputs), hidden.clone(), cell


def _rnn_layer(**named: Any) -> tuple[Any, ...]:
    weights = [named[f"weight{index}"] for index in range(4)]
    outputs = _lstm(named["input"], weights, named["hx_"], named["cx_"], named["reverse"], named["has_biases"])
    workspace = torch.zeros(0, dtype=torch.uint8)
    return (*outputs, workspace)


def _rnn_layer_backward(**named: Any) -> tuple[Any, ...]:
    names = ["input", "weight1", "weight2", "weight3", "weight4", "hx_", "cx_tmp"]
    if not named["has_biases"]:
        # The operator is given placeholders, and still returns the gradient that biases would have.
        named["weight3"] = named["weight4"] = named["input"].new_zeros(named["weight1"].shape[0])
    # An audit runs inside a dispatch mode, where autograd has been switched off.
    with (
        torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False),
        torch.enable_grad(),
        # The script's own hooks, such as those of checkpointing, must not get these tensors.
        torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved),
    ):
        x, *weights, hidden, cell = sources = [named[name].detach().clone().requires_grad_() for name in names]
        outputs = _lstm(x, weights, hidden, cell, named["reverse"], has_biases=True)
        seeds = [named[name] for name in ("grad_output", "grad_hy", "grad_cy")]
        total = sum((output * seed).sum() for output, seed in zip(outputs, seeds, strict=True) if seed is not None)
        gradients = torch.autograd.grad(total, sources, materialize_grads=True)
    return tuple(each.clone() for each in gradients)


def _rnn_layer_with_workspace(**named: Any) -> Any:
    """The backward operator needs the workspace, which is made only while gradients are on."""
    with torch.enable_grad():
        return torch.ops.aten.mkldnn_rnn_layer.default(**named)


def _unscale(**named: Any) -> None:
    for gradient in named["self"]:
        named["found_inf"].masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(named["inv_scale"])


def _with_narrow_scale(operator: Any) -> Callable[..., Any]:
    """Loss scales are powers of two, which f32 holds exactly."""

    def run(**named: Any) -> Any:
        scales = {name: named[name].float() for name in ("grad_scale", "found_inf") if named.get(name) is not None}
        return operator(**{**named, **scales})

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
    "aten.mkldnn_rnn_layer.default": _rnn_layer_with_workspace,
    "aten.view.default": _reshape,
    "aten._unsafe_view.default": _reshape,
    "aten._reshape_alias.default": _reshape,
    "aten.view_as_complex.default": _view_as_complex,
}

IN_F64: dict[str, Callable[..., Any]] = {
    **IN_ANY_DTYPE,
    "aten.mkldnn_rnn_layer.default": _rnn_layer,
    "aten.mkldnn_rnn_layer_backward.default": _rnn_layer_backward,
    "aten._amp_foreach_non_finite_check_and_unscale_.default": _unscale,
    "aten._amp_update_scale_.default": _update_scale,
    "aten._softmax.default": lambda **named: named["self"].softmax(named["dim"]),
    "aten._log_softmax.default": lambda **named: named["self"].log_softmax(named["dim"]),
    **{
        f"aten.{name}.default": _with_narrow_scale(getattr(torch.ops.aten, name).default)
        for name in ("_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_")
    },
}

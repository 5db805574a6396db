"""The fused attentions of accelerators. Where one has dropout, its mask is the further argument `keep`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ...trace import Json
from .gradients import gradients_of, scratch

# By kind: how many results the forward and the backward operator give.
_RESULTS = {
    "flash_attention": (9, 3),
    "efficient_attention": (4, 4),
    "cudnn_attention": (9, 3),
    "fused_attention_overrideable": (9, 4),
}
FUSED = {f"scaled_dot_product_{kind}" for kind in _RESULTS}


def _attend(kind: str, named: Json, query: Any, key: Any, value: Any, bias: Any) -> tuple[Any, Any]:
    key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if named.get("scale") is None else named["scale"])
    if bias is not None:
        scores = scores + bias
    if named["is_causal"]:
        rows, columns = scores.shape[-2:]
        # Only the flash kernel aligns the mask with the last key.
        offset = columns - rows if kind == "flash_attention" else 0
        later = torch.ones(rows, columns, dtype=torch.bool, device=scores.device).triu(offset + 1)
        scores = scores.masked_fill(later, -torch.inf)
    is_blind = (scores == -torch.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0)
    if named["dropout_p"] > 0:
        weights = weights * named["keep"] / (1 - named["dropout_p"])
    return weights @ value, scores.logsumexp(-1)


def _operands(named: Json) -> list[Any]:
    return [named.get(name) for name in ("query", "key", "value", "attn_bias")]


def _forward(kind: str, **named: Any) -> tuple[Any, ...]:
    return *_attend(kind, named, *_operands(named)), *scratch(_RESULTS[kind][0] - 2)


def _backward(kind: str, **named: Any) -> tuple[Any, ...]:
    seed = named["grad_out_" if "grad_out_" in named else "grad_out"]
    gradients = gradients_of(functools.partial(_attend, kind, named), _operands(named), [seed])
    return tuple(gradients[: _RESULTS[kind][1]])


STAND_INS: dict[str, Callable[..., Any]] = {
    f"aten._scaled_dot_product_{kind}{suffix}.default": functools.partial(function, kind)
    for kind in _RESULTS
    for suffix, function in (("", _forward), ("_backward", _backward))
}

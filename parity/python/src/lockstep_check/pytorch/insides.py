"""The values inside fused operators, which code that does the same by hand computes on its way."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from ..trace import Json
from .operators import decode


def _attention(query: Any, key: Any, **named: Any) -> list[Any]:
    """The scores before and after scaling, the masked scores, and the weights."""
    products = query @ key.repeat_interleave(query.shape[-3] // key.shape[-3], -3).mT
    masked = scaled = products * (named.get("scale") or query.shape[-1] ** -0.5)
    if named.get("is_causal"):
        masked = masked.masked_fill(torch.ones_like(masked, dtype=torch.bool).triu(1), -torch.inf)
    if (bias := named.get("attn_mask", named.get("attn_bias"))) is not None:
        masked = masked + bias
    return [products, scaled, masked, masked.softmax(-1)]


def _heads(inputs: list[Any], heads: int, **named: Any) -> list[Any]:
    """Ends with the projected result. A mask is left out, so what follows it matches nothing."""
    parts = zip(inputs, named["qkv_weight"].chunk(3), named["qkv_bias"].chunk(3), strict=True)
    query, key, value = (functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2) for each in parts)
    scores = _attention(query, key)
    mixed = (scores[-1] @ value).transpose(1, 2).flatten(2)
    return [query, key, value, *scores, mixed, functional.linear(mixed, named["proj_weight"], named["proj_bias"])]


def _multi_head_attention(query: Any, key: Any, value: Any, num_head: int, **named: Any) -> list[Any]:
    return _heads([query, key, value], num_head, **named)


def _encoder_layer(src: Any, num_heads: int, norm_first: bool, **named: Any) -> list[Any]:
    def norm(tensor: Any, number: int) -> Any:
        weight, bias = named[f"norm_weight_{number}"], named[f"norm_bias_{number}"]
        return functional.layer_norm(tensor, weight.shape, weight, bias, named["eps"])

    given = norm(src, 1) if norm_first else src
    attended = _heads([given] * 3, num_heads, **named)
    middle = src + attended[-1]
    normed = norm(middle, 2 if norm_first else 1)
    widened = functional.linear(normed, named["ffn_weight_1"], named["ffn_bias_1"])
    active = functional.gelu(widened) if named["use_gelu"] else widened.relu()
    fed = functional.linear(active, named["ffn_weight_2"], named["ffn_bias_2"])
    return [given, *attended, middle, normed, widened, active, fed, fed + (middle if norm_first else normed)]


class Insides:
    """Is shown the nodes of a replay in order."""

    def __init__(self) -> None:
        # Of the latest convolution or linear layer: its weight with the outputs first, and its bias.
        self._weight: Any = None
        self._bias: Any = None

    def of(self, node: Json, inputs: list[Any]) -> list[Any]:
        op = node["op"]
        # These have several forms, whose names begin alike.
        kind = next((each for each in ("scaled_dot_product", "native_batch_norm") if op.startswith(each)), op)
        insides: dict[str, Callable[..., list[Any]]] = {
            "scaled_dot_product": _attention,
            "native_batch_norm": self._folded,
            "native_multi_head_attention": _multi_head_attention,
            "transformer_encoder_layer_fwd": _encoder_layer,
            **dict.fromkeys(("convolution", "linear", "addmm"), self._keep_weights),
        }
        inside = insides.get(kind)
        if inside is None or "backward" in op:
            return []
        named = {name: inputs[place] for name, place in node["call"]["tensors"].items()}
        return inside(**named, **{name: decode(each, True) for name, each in node["attributes"].items()})

    def _keep_weights(self, /, **named: Any) -> list[Any]:
        is_product = "mat2" in named
        self._weight = named["mat2"].T if is_product else named["weight"]
        self._bias = named.get("self" if is_product else "bias")
        return []

    def _folded(self, **named: Any) -> list[Any]:
        """The steps of folding a norm's statistics into the layer before it."""
        weight, bias, self._weight = self._weight, self._bias, None
        if named.get("training") or named.get("weight") is None or named.get("bias") is None:
            return []
        deviation = (named["running_var"] + named["eps"]).sqrt()
        scale = named["weight"] / deviation
        if weight is None or len(weight) != len(scale) or (bias is not None and bias.shape != scale.shape):
            return [deviation, scale]
        shift = named["bias"] + scale * ((0 if bias is None else bias) - named["running_mean"])
        return [deviation, scale, weight.flatten(1) * scale[:, None], shift]

"""Runs the nodes of a trace with PyTorch."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..trace import Json
from . import stand_ins, tensors
from .operators import decode, invoke, operator_named


def _laid_out(tensor: Any, strides: list[int], may_overwrite: bool) -> Any:
    if may_overwrite and list(tensor.stride()) == strides:
        return tensor
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def _part_of(whole: Any, where: Json) -> Any:
    return whole.as_strided(where["size"], where["stride"], whole.storage_offset() + where["offset"])


def _scatter(node: Json, inputs: list[Any], spent: Sequence[bool]) -> Any:
    whole = _laid_out(inputs[0], node["call"]["strides"], spent[0])
    part, source = _part_of(whole, node["attributes"]), inputs[1]
    # PyTorch refuses to write one element twice.
    once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in part.stride())
    part[once].copy_(source[once])
    return whole


def _collective(attributes: Json, inputs: list[Any]) -> list[Any]:
    """The inputs are one tensor from each rank."""
    kind = attributes["collective"]
    if kind == "broadcast":
        return [inputs[attributes["root"]].clone()]
    if kind == "gather":
        return [torch.stack(inputs)]
    combine = {"max": torch.maximum, "min": torch.minimum, "product": torch.mul}.get(kind, torch.add)
    total = functools.reduce(combine, inputs[1:], inputs[0].clone())
    return [total / len(inputs) if kind == "avg" else total]


class TorchBackend:
    direction = staticmethod(tensors.direction)
    sketch = staticmethod(tensors.sketch)
    summary = staticmethod(tensors.summary)

    def __init__(self, new_file: Callable[[], str]) -> None:
        self._new_file = new_file

    @contextmanager
    def replaying(self, wide: bool) -> Iterator[None]:
        default = torch.get_default_dtype()
        # Dividing two integer tensors gives the default dtype.
        torch.set_default_dtype(torch.float64 if wide else default)
        try:
            with (
                _disable_current_modes(),
                torch._C.DisableTorchFunction(),
                torch._C._DisableAutocast(),
                torch.no_grad(),
                warnings.catch_warnings(),
            ):
                warnings.simplefilter("ignore")
                yield
        finally:
            torch.set_default_dtype(default)

    def inner_values(self, node: Json, inputs: list[Any]) -> list[Any]:
        if not node["op"].startswith("scaled_dot_product") or "backward" in node["op"]:
            return []
        named = {name: inputs[place] for name, place in node["call"]["tensors"].items()}
        return stand_ins.inside_attention(
            **named, **{name: decode(each, True) for name, each in node["attributes"].items()}
        )

    def is_rounded(self, tensor: Any) -> bool:
        return tensor is not None and tensor.is_floating_point() and not torch.equal(tensor, tensor.round())

    def load(self, data: Json, wide: bool) -> Any:
        tensor = tensors.load(data)
        if wide:
            return tensors.widen(tensor)
        return _laid_out(tensor, data["strides"], False) if "strides" in data else tensor

    def save(self, tensor: Any) -> Json:
        return tensors.save(tensor, self._new_file())

    def execute(self, node: Json, inputs: list[Any], spent: Sequence[bool], wide: bool) -> tuple[list[Any], bool]:
        attributes, call = node["attributes"], node["call"]
        if "operator" in call:
            return self._run_operator(attributes, call, inputs, spent, wide)
        if "collective" in attributes:
            return _collective(attributes, inputs), False
        if node["op"] == "part":
            same = list(inputs[0].stride()) == call["strides"]
            return [_part_of(_laid_out(inputs[0], call["strides"], same), attributes)], False
        if node["op"] == "@layout":
            ordered = inputs[0].reshape(attributes["split"]).permute(attributes["order"])
            return [ordered.reshape(attributes["size"]).clone()], False
        if node["op"] == "assign":
            return [_scatter(node, inputs, spent)], False
        dtype = decode(call["dtype"], wide)
        size, strides = attributes["size"], call["strides"]
        if len(strides) != len(size):
            # A patch has given it the other side's size.
            strides = torch.empty(size, device="meta").stride()
        result = torch.empty_strided(size, strides, dtype=dtype, device=call["device"])
        return [result.copy_(inputs[0]) if inputs else result.fill_(decode(attributes["value"], wide))], False

    def _run_operator(
        self, attributes: Json, call: Json, inputs: list[Any], spent: Sequence[bool], wide: bool
    ) -> tuple[list[Any], bool]:
        name = call["operator"]
        function = (stand_ins.IN_F64 if wide else stand_ins.IN_ANY_DTYPE).get(name) or operator_named(name)
        for place in call["writes"]:
            if not spent[place]:
                inputs[place] = inputs[place].clone()
        try:
            outputs = invoke(function, attributes, call, inputs, wide)
        except Exception:
            if not wide:
                raise
            narrow = [each.to(getattr(torch, dtype)) for each, dtype in zip(inputs, call["dtypes"], strict=True)]
            outputs = invoke(operator_named(name), attributes, call, narrow, False)
        if not wide:
            return outputs, False
        widened = [tensors.widen(each) if isinstance(each, torch.Tensor) else None for each in outputs]
        return widened, any(new is not None and new is not old for new, old in zip(widened, outputs, strict=True))

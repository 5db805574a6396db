"""Turns a call of one of PyTorch's operators into plain data, and back."""

import ast
import functools
import importlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..trace import Json
from .tensors import dtype_name, wide_dtype

# Arguments that say how a result is stored and not what it is.
_STORAGE_ARGUMENTS = {"layout", "memory_format", "requires_grad"}
# Those that a replay chooses for itself.
_LOCAL_ARGUMENTS = {"device", "generator", "pin_memory"}

# Their schemas do not say that they write the running statistics.
_UNDECLARED_WRITES = {
    "native_batch_norm",
    "cudnn_batch_norm",
    "miopen_batch_norm",
    "batch_norm_update_stats",
    "batch_norm_gather_stats_with_counts",
}


class UnknownArgument(Exception):
    """An argument that is neither a tensor nor plain data."""


@dataclass(frozen=True)
class Schema:
    # The name that is the same for an operator's overloads and its in-place and foreach forms.
    name: str
    arguments: tuple[str, ...]
    defaults: Json
    # Arguments that are read and written, and those that are only written.
    written: tuple[str, ...]
    outs: tuple[str, ...]
    # Arguments that take numbers of any type.
    scalars: frozenset[str]
    # For each of its returns, whether it is a new tensor or a view, rather than a written argument.
    fresh: tuple[bool, ...]
    is_view: bool
    is_random: bool
    takes_lists: bool


@functools.cache
def schema_of(operator: Any) -> Schema:
    schema = operator._schema
    name = schema.name.partition("::")[2]
    writes = [each for each in schema.arguments if each.alias_info is not None and each.alias_info.is_write]
    undeclared = ("running_mean", "running_var") if name in _UNDECLARED_WRITES else ()
    return Schema(
        name=name.removeprefix("_foreach_").strip("_"),
        arguments=tuple(each.name for each in schema.arguments),
        defaults={each.name: each.default_value for each in schema.arguments if each.has_default_value()},
        written=tuple(each.name for each in writes if not each.is_out) + undeclared,
        outs=tuple(each.name for each in writes if each.is_out),
        scalars=frozenset(each.name for each in schema.arguments if str(each.type) in ("number", "Tensor")),
        fresh=tuple(each.alias_info is None or not each.alias_info.is_write for each in schema.returns),
        is_view=operator.is_view or name in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"),
        is_random=torch.Tag.nondeterministic_seeded in operator.tags,
        takes_lists=name.startswith(("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad")),
    )


def named_arguments(schema: Schema, args: Sequence[Any], kwargs: Json) -> Json:
    given = {**schema.defaults, **dict(zip(schema.arguments, args, strict=False)), **kwargs}
    return {name: given[name] for name in schema.arguments if name in given}


def flatten(item: Any) -> Iterator[Any]:
    if isinstance(item, list | tuple):
        for part in item:
            yield from flatten(part)
    else:
        yield item


def tensors_in(item: Any) -> list[Any]:
    if not isinstance(item, list | tuple):
        return [item] if isinstance(item, torch.Tensor) else []
    found = []
    for part in item:
        if isinstance(part, torch.Tensor):
            found.append(part)
        elif isinstance(part, list | tuple) and part and type(part[0]) is not int:
            found += tensors_in(part)
    return found


def new_outputs(schema: Schema, result: Any) -> list[Any]:
    """What an operator returned, without the arguments that it wrote."""
    returns = result if len(schema.fresh) > 1 else [result]
    return list(flatten([each for each, fresh in zip(returns, schema.fresh, strict=False) if fresh]))


def encode(value: Any) -> Any:
    if isinstance(value, bool | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list | tuple) and all(type(each) is int for each in value):
        return list(value)
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return str(value)
    if all(each is None or isinstance(each, bool | int | float | complex | str) for each in flatten(value)):
        return repr(value)
    raise UnknownArgument


def decode(value: Any, wide: bool) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("torch."):
        found = getattr(torch, value.removeprefix("torch."))
        return wide_dtype(found) if wide and isinstance(found, torch.dtype) else found
    return float(value) if value in ("inf", "-inf", "nan") else ast.literal_eval(value)


def describe(operator: Any, named: Json) -> tuple[list[Any], Json, Json]:
    """A call's input tensors, its attributes, and the rest of what `invoke` needs."""
    schema = schema_of(operator)
    inputs: list[Any] = []
    attributes: Json = {}
    call: Json = {"operator": str(operator), "tensors": {}, "fixed": {}}

    def place(tensor: Any) -> int | None:
        if tensor is None:
            return None
        inputs.append(tensor)
        return len(inputs) - 1

    for name, value in named.items():
        if name in schema.outs:
            if not isinstance(value, torch.Tensor):
                raise UnknownArgument
            call.setdefault("outs", {})[name] = [dtype_name(value.dtype), list(value.shape)]
        elif isinstance(value, torch.Tensor):
            call["tensors"][name] = place(value)
        elif tensors_in(value):
            call["tensors"][name] = [place(each) for each in value]
        elif name in _LOCAL_ARGUMENTS:
            call["fixed"][name] = encode(None)
        elif name in _STORAGE_ARGUMENTS or name.endswith("dtype") or name == "non_blocking":
            call["fixed"][name] = encode(value)
        else:
            attributes[name] = encode(value)
    # 2 and 2.0 are one factor.
    if inputs and inputs[0].is_floating_point():
        attributes.update(
            {name: float(attributes[name]) for name in schema.scalars if type(attributes.get(name)) is int}
        )
    call["dtypes"] = [dtype_name(each.dtype) for each in inputs]
    call["writes"] = list(flatten([call["tensors"][name] for name in schema.written if name in call["tensors"]]))
    call["aliases"] = schema.is_view
    if len(inputs) > 2 and len(schema.fresh) > 1:
        call["shapes"] = [list(each.shape) for each in inputs]
    return inputs, attributes, call


def spell_out_default_dtype(call: Json, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    """Floats that are made from no floats get the default dtype, which all threads share, so no replay may set it."""
    made = next((each.dtype for each in tensors_in(outputs) if each.is_floating_point()), None)
    if made is None or any(each.is_floating_point() or each.is_complex() for each in inputs):
        return
    if "dtype" in call["fixed"]:
        call["fixed"]["dtype"] = encode(made)
    elif call["operator"].startswith("aten."):
        call["promotes"] = True


@functools.cache
def operator_named(name: str) -> Any:
    namespace, packet, overload = name.split(".")
    if not hasattr(getattr(torch.ops, namespace), packet):
        # The other side may have run it in a compiled graph.
        importlib.import_module("torch._inductor.inductor_prims")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload)


def invoke(function: Any, attributes: Json, call: Json, inputs: list[Any], wide: bool, device: Any) -> list[Any]:
    """Calls the operator or a stand-in. Its outputs are the new tensors, then the arguments that it wrote."""
    named = {name: decode(value, wide) for name, value in {**call["fixed"], **attributes}.items()}
    for name, places in call["tensors"].items():
        listed = isinstance(places, list)
        named[name] = [None if each is None else inputs[each] for each in places] if listed else inputs[places]
    if "device" in named:
        named["device"] = device
    outs = call.get("outs", {})
    for name, (dtype, shape) in outs.items():
        named[name] = torch.empty(shape, dtype=decode(f"torch.{dtype}", wide), device=device)
    fresh = new_outputs(schema_of(operator_named(call["operator"])), function(**named))
    return fresh + [inputs[place] for place in call["writes"]] + [named[name] for name in outs]

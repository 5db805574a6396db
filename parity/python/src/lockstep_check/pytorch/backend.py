"""Runs the nodes of a trace with PyTorch."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..arrays import MASKED, Arrays
from ..backend import CannotRun
from ..trace import Json
from . import devices, stand_ins, tensors
from .insides import Insides
from .operators import decode, invoke, operator_named

# The arguments that these ops only decide by.
_KINKS = {
    **dict.fromkeys(("threshold_backward", "leaky_relu_backward", "hardtanh_backward", "softshrink_backward"), "self"),
    **dict.fromkeys(("hardsigmoid_backward", "hardswish_backward", "hardshrink_backward"), "self"),
    **dict.fromkeys(("sgn", "sign", "round", "floor", "ceil", "trunc"), "self"),
    "prelu_kernel_backward": "self",
}


class _Thread(threading.local):
    is_replaying = False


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


def _collective(attributes: Json, call: Json, inputs: list[Any], wide: bool) -> Any:
    """The inputs are what the ranks have given."""
    kind, parts = attributes["collective"], [each.reshape(-1).to(decode(call["dtype"], wide)) for each in inputs]
    if kind in ("join", "receive"):
        return torch.cat(parts).view(call["shape"])
    combine = {"max": torch.maximum, "min": torch.minimum, "product": torch.mul}.get(kind, torch.add)
    total = functools.reduce(combine, parts[1:], parts[0].clone()).view(call["shape"])
    total = total * attributes["factor"] if "factor" in attributes else total
    return total / len(inputs) if kind == "avg" else total


def _whole(attributes: Json, shards: list[Any]) -> Any:
    whole, starts = shards[0].new_zeros(attributes["size"]), iter(attributes["starts"])
    for shard in shards:
        target = whole.view(-1) if attributes["flat"] else whole
        target[tuple(slice(start := next(starts), start + size) for size in shard.shape)] += shard
    return whole / attributes["divisor"] if attributes["divisor"] > 1 else whole


def _run_sparse(node: Json, inputs: list[Any]) -> Any:
    attributes = node["attributes"]
    if node["op"] == "sparse":
        options = {"is_coalesced": node["call"]["coalesced"], "check_invariants": False}
        return torch.sparse_coo_tensor(*inputs, attributes["size"], **options)
    return inputs[0]._indices() if attributes["part"] == "indices" else inputs[0]._values()


class TorchBackend:
    arrays = Arrays(torch, tensors.as_reals, torch.matmul)
    direction = staticmethod(tensors.direction)
    widen = staticmethod(tensors.widen)

    def __init__(self, new_file: Callable[[], str], pool: Path, find_device: Callable[[], Any]) -> None:
        self._find_device = find_device
        self._new_file = new_file
        self._pool = pool
        self.thread = _Thread()
        self._insides = Insides()

    @functools.cached_property
    def device(self) -> Any:
        """A library may register it long after PyTorch's import."""
        return self._find_device()

    @contextmanager
    def replaying(self) -> Iterator[None]:
        before, self.thread.is_replaying = self.thread.is_replaying, True
        try:
            with (
                _disable_current_modes(),
                torch._C.DisableTorchFunction(),
                torch._C._DisableAutocast(),
                torch.no_grad(),
            ):
                yield
        finally:
            self.thread.is_replaying = before

    def is_out_of_memory(self, error: BaseException) -> bool:
        # The CPU's allocator has no exception of its own.
        words = ("DefaultCPUAllocator", "Cannot allocate memory", "std::bad_alloc")
        return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(each in str(error) for each in words)

    def kinks(self, node: Json) -> Sequence[int]:
        place = node["call"].get("tensors", {}).get(_KINKS.get(node["op"]))
        return [] if place is None else place if isinstance(place, list) else [place]

    def format_of(self, tensor: Any) -> str:
        return tensors.dtype_name(tensor.dtype) if isinstance(tensor, torch.Tensor) else ""

    def cast(self, tensor: Any, dtype: str) -> Any:
        return tensor.to(getattr(torch, dtype))

    def with_array(self, tensor: Any, function: Callable[[Any], Any]) -> Any:
        return function(tensor)

    def as_output(self, tensor: Any, axis: int) -> Any:
        moved = tensor.movedim(axis, -1) if tensor.ndim else tensor
        return moved.masked_fill(moved.double() < MASKED, 0)

    def inner_values(self, node: Json, inputs: list[Any]) -> list[Any]:
        return self._insides.of(node, inputs)

    def load(self, data: Json, wide: bool) -> Any:
        tensor = tensors.load(data).to(self.device)
        if wide:
            return tensors.widen(tensor)
        return _laid_out(tensor, data["strides"], False) if "strides" in data else tensor

    def save(self, tensor: Any) -> Json:
        return tensors.save(tensor, self._new_file(), None if self.thread.is_replaying else self._pool)

    def execute(self, node: Json, inputs: list[Any], spent: Sequence[bool], wide: bool) -> tuple[list[Any], bool]:
        try:
            return self._execute(node, list(inputs), spent, wide)
        except Exception as error:
            if self.is_out_of_memory(error):
                raise
            raise CannotRun(str(error)) from error

    def _execute(self, node: Json, inputs: list[Any], spent: Sequence[bool], wide: bool) -> tuple[list[Any], bool]:
        attributes, call = node["attributes"], node["call"]
        if "operator" in call:
            return self._run_operator(attributes, call, inputs, spent, wide)
        if node["op"] in ("sparse", "sparse_part"):
            return [_run_sparse(node, inputs)], False
        if "collective" in attributes:
            return [_collective(attributes, call, inputs, wide)], False
        if node["op"] == "@whole":
            return [_whole(attributes, inputs)], False
        if node["op"] == "part":
            same = list(inputs[0].stride()) == call["strides"]
            return [_part_of(_laid_out(inputs[0], call["strides"], same), attributes)], False
        if node["op"] == "assign":
            return [_scatter(node, inputs, spent)], False
        dtype = decode(call["dtype"], wide)
        size, strides = attributes["size"], call["strides"]
        if len(strides) != len(size):
            # A patch has given it the other side's size.
            strides = torch.empty(size, device="meta").stride()
        result = torch.empty_strided(size, strides, dtype=dtype, device=self.device)
        return [result.copy_(inputs[0]) if inputs else result.fill_(decode(attributes["value"], wide))], False

    def _run_operator(
        self, attributes: Json, call: Json, inputs: list[Any], spent: Sequence[bool], wide: bool
    ) -> tuple[list[Any], bool]:
        name = call["operator"]
        for place in call["writes"]:
            if not spent[place]:
                inputs[place] = inputs[place].clone()

        def in_f64(given: list[Any]) -> list[Any]:
            given = [each.double() for each in given] if call.get("promotes") else given
            return invoke(
                stand_ins.IN_F64.get(name) or operator_named(name), attributes, call, given, True, self.device
            )

        def as_it_ran() -> list[Any]:
            narrow = [self.cast(each, dtype) for each, dtype in zip(inputs, call["dtypes"], strict=True)]
            function = stand_ins.IN_ANY_DTYPE.get(name) or operator_named(name)
            return invoke(function, attributes, call, narrow, False, self.device)

        def rounded_alike() -> list[Any]:
            """Another device's kernels take formats that this one's may not."""
            narrow = [self.cast(each, dtype) for each, dtype in zip(inputs, call["dtypes"], strict=True)]
            exact = in_f64([tensors.widen(devices.in_tf32(each) if "tf32" in call else each) for each in narrow])
            return [
                self.cast(each, dtype) if dtype and isinstance(each, torch.Tensor) else None
                for each, dtype in zip(exact, call["results"], strict=False)
            ]

        try:
            if not wide:
                return rounded_alike() if "results" in call else as_it_ran(), False
            outputs = in_f64(inputs)
        except Exception as error:
            if self.is_out_of_memory(error) or not (wide or "results" in call):
                raise
            outputs = as_it_ran()
        if not wide:
            return outputs, False
        widened = [tensors.widen(each) if isinstance(each, torch.Tensor) else None for each in outputs]
        rounded = any(new is not None and new is not old for new, old in zip(widened, outputs, strict=True))
        return widened, rounded or call.get("rounds", False)

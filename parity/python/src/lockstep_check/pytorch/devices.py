"""What a trace must know of the device that an op ran on, so that it can be replayed on any other."""

import functools
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from ..trace import Json
from .operators import tensors_in
from .stand_ins import OF_ACCELERATORS
from .tensors import dtype_name

_MATRIX_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "addbmm", "addmm_activation"}
_CPU = torch.device("cpu")


def device_of(named: Json) -> Any:
    """Where an op runs. Any op may take single numbers from the CPU."""
    found = [each.device for each in tensors_in(list(named.values())) if each.device.type != "cpu"]
    return torch.device(named.get("device") or next(iter(found), _CPU))


def seed_of(named: Json) -> int:
    """Of the generator that an op draws from."""
    device = device_of(named)
    if named.get("generator") is not None or device.type == "cpu":
        return int((named.get("generator") or torch.default_generator).initial_seed())
    return int(torch.get_device_module(device).initial_seed())


def generator_state(named: Json) -> Any:
    device = device_of(named)
    if named.get("generator") is not None or device.type == "cpu":
        return (named.get("generator") or torch.default_generator).get_state()
    return torch.get_device_module(device).get_rng_state(device)


@functools.cache
def model_of(device: Any) -> str:
    """Devices of other models draw other numbers from one seed."""
    describe = getattr(torch.get_device_module(device), "get_device_name", None)
    return str(device.type if describe is None else describe(device))


def forked_generators(tensors: Sequence[Any]) -> AbstractContextManager[None]:
    """Leaves the generators of the CPU and of these tensors' devices as they were."""
    devices = {each.device for each in tensors if each.device.type != "cpu"}
    kind = {"device_type": next(iter(devices)).type} if devices else {}
    forked: AbstractContextManager[None] = torch.random.fork_rng([each.index for each in devices], **kind)
    return forked


def backward_on_this_thread() -> AbstractContextManager[None]:
    """A device's own thread has none of the script's lines on its stack, and numbers autograd's nodes anew."""
    return nullcontext() if torch.compiler.is_compiling() else torch.autograd.set_multithreading_enabled(False)


def _may_use_tf32(name: str) -> bool:
    backends = torch.backends
    if name.startswith(("convolution", "cudnn_rnn")):
        return bool((backends.cudnn.conv if name.startswith("conv") else backends.cudnn.rnn).fp32_precision == "tf32")
    return name in _MATRIX_PRODUCTS and backends.cuda.matmul.fp32_precision == "tf32"


def rounding_of(name: str, call: Json, inputs: Sequence[Any], outputs: Sequence[Any]) -> Json:
    """For a call whose kernel a replay will not have: what it takes to round as that did."""
    tensors = tensors_in([inputs, outputs])
    if call["operator"] not in OF_ACCELERATORS and all(each.device.type == "cpu" for each in tensors):
        return {}
    results = [None if each is None else dtype_name(each.dtype) for each in outputs]
    return {"results": results, **({"tf32": True} if _may_use_tf32(name) else {})}


def in_tf32(tensor: Any) -> Any:
    """Matrices of f32 with the ten bits of the fraction that a tensor core takes."""
    if tensor.dtype != torch.float32 or tensor.ndim < 2:
        return tensor
    return ((tensor.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)


class AttentionMasks:
    """A fused attention never stores its dropout mask, but gives it away for equal scores and one-hot values."""

    def __init__(self) -> None:
        # By the storage of the call's log-sum-exp, which its backward op is given.
        self._masks: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    @staticmethod
    def foresee(operator: Callable[..., Any], named: Json) -> Any:
        """The mask that the call is about to draw."""
        query, value = named["query"], named["value"]
        blank = {name: torch.zeros_like(named[name]) for name in ("query", "key")}
        if (bias := named.get("attn_bias")) is not None:
            blank["attn_bias"] = bias.new_zeros(bias.untyped_storage().nbytes() // bias.itemsize).as_strided(
                bias.shape, bias.stride()
            )
        keys, width = value.shape[-2:]
        columns = []
        for first in range(0, keys, width):
            one_hot = torch.zeros_like(value)
            one_hot[..., first : first + width, :].diagonal(0, -2, -1).fill_(1)
            with forked_generators([query]):
                columns.append(operator(**{**named, **blank, "value": one_hot})[0] != 0)
        return torch.cat(columns, -1)[..., :keys].contiguous()

    def keep(self, result: Sequence[Any], mask: Any) -> None:
        self._masks[result[1].untyped_storage()] = mask

    def recall(self, named: Json) -> Any:
        """For a backward op; None if its forward op was not seen."""
        return self._masks.get(named["logsumexp"].untyped_storage())

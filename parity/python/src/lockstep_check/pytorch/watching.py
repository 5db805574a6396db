"""Gives the digest of a step what each op was given."""

import zlib
from typing import Any

import torch

from ..digest import Digest
from ..sources import user_place
from ..trace import Json
from .memory import has_memory
from .tensors import bit_sum, bytes_at

_NUMBERS = (float, int, bool)
# The order of the elements counts in so many bytes of a batch.
_ORDERED = 2**14


def fingerprint(tensor: Any) -> int:
    host = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
    start = zlib.crc32(bytes_at(host.data_ptr(), min(host.nbytes, _ORDERED)))
    return start + (bit_sum(host) if host.nbytes > _ORDERED else 0)


def _is_batch(tensor: Any) -> bool:
    is_weight = isinstance(tensor, torch.nn.Parameter) or isinstance(tensor._base, torch.nn.Parameter)
    return not (tensor.requires_grad or is_weight) and has_memory(tensor)


def note_op(digest: Digest, name: str, named: Json, tensors: list[Any], is_forward: bool) -> None:
    """Its numbers, and in a forward pass also the ops that its operands come from, and the batch's tensors."""
    line = user_place()
    given = [each for each in named.values() if type(each) in _NUMBERS]
    given += [part for each in named.values() if type(each) is list for part in each if type(part) is float]
    if is_forward:
        given += [each.requires_grad and (each._is_view() or type(each.grad_fn).__name__) for each in tensors]
        if batch := [fingerprint(each) for each in tensors if _is_batch(each)]:
            digest.give(f"{name} of", line, batch)
    digest.give(name, line, given)

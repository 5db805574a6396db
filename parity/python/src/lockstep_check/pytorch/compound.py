"""Operators that are watched as the plain ops which give the same bits: those that take functions, and bulk copies."""

from collections.abc import Callable
from typing import Any

import torch


def _cond(predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _copy_each(targets: Any, sources: Any, non_blocking: bool = False) -> None:
    with torch.no_grad():
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source, non_blocking)


def _copy_in(inputs: Any, output: Any, sizes: list[int], count: int, rank: int) -> tuple[Any, Any]:
    own = output.narrow(0, count * rank, count)
    _copy_each(own.split(sizes), inputs)
    return own, output


def _copy_out(gathered: Any, sizes: list[int], dim: int = 0, *, out: Any) -> None:
    _copy_each(out, gathered.split(sizes, dim))


def _chunk_cat(tensors: Any, dim: int, num_chunks: int, *, out: Any, num_leading_dims: Any = None) -> Any:
    if dim or any(num_leading_dims or ()):
        return NotImplemented
    padded = [
        torch.cat([x, x.new_zeros(-len(x) % num_chunks, *x.shape[1:])]) if len(x) % num_chunks else x for x in tensors
    ]
    out.copy_(torch.cat([each.to(out.dtype).reshape(num_chunks, -1) for each in padded], 1))
    return None


_BODIES: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "aten::_foreach_copy_": _copy_each,
    "fsdp::all_gather_copy_in": _copy_in,
    "fsdp::split_with_sizes_copy": _copy_out,
    "fsdp::chunk_cat": _chunk_cat,
    "fsdp::chunk_cat_mixed_dtype": _chunk_cat,
}


def in_plain_ops(operator: Any) -> Callable[..., Any] | None:
    """The body may give `NotImplemented`, before it has done anything."""
    if operator.name() in ("flex_attention", "flex_attention_backward"):
        eager: Callable[..., Any] = operator.py_kernels[torch._C.DispatchKey.CompositeExplicitAutograd]
        return eager
    return _BODIES.get(operator.name())

"""Operators that take functions. Those that can be written in plain ops are watched op by op."""

from collections.abc import Callable
from typing import Any

import torch


def _cond(predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def in_plain_ops(operator: Any) -> Callable[..., Any] | None:
    """PyTorch's own eager form, unless that refuses to be watched."""
    if operator.name() in ("flex_attention", "flex_attention_backward"):
        eager: Callable[..., Any] = operator.py_kernels[torch._C.DispatchKey.CompositeExplicitAutograd]
        return eager
    return _cond if operator.name() == "cond" else None

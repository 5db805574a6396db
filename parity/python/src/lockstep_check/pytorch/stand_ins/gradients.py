"""The stand-in for a backward operator is the gradient of that for its forward one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


def gradients_of(function: Callable[..., Sequence[Any]], sources: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
    """A source that is None has no gradient, and a seed that is None is zero."""
    # An audit runs inside a dispatch mode, where autograd has been switched off.
    with (
        torch.inference_mode(False),
        torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False),
        torch.enable_grad(),
        # The script's own hooks, such as those of checkpointing, must not get these tensors.
        torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved),
    ):
        leaves = [None if each is None else each.detach().clone().requires_grad_() for each in sources]
        terms = zip(function(*leaves), seeds, strict=False)
        total = sum((output * seed).sum() for output, seed in terms if seed is not None)
        given = [each for each in leaves if each is not None]
        found = iter(torch.autograd.grad(total, given, materialize_grads=True))
    return [None if each is None else next(found).clone() for each in leaves]


def scratch(count: int = 1) -> list[Any]:
    """For results that only a device's own backward kernel reads."""
    return [torch.zeros(0, dtype=torch.uint8) for _ in range(count)]

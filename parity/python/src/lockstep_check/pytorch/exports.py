"""The ways by which a tensor's values leave PyTorch without an op."""

from typing import Any

import torch

from ..hooks import around
from .capture import Capture
from .memory import is_plain
from .tensors import has_own_dispatch


def install(capture: Capture) -> None:
    def leaving(tensor: Any, shares_memory: bool) -> Any:
        if capture.is_idle or has_own_dispatch(type(tensor)) or not is_plain(tensor) or tensor.is_meta:
            return tensor
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return tensor
        with capture.aside():
            site = capture.sites.here()
            capture.memory.verify(tensor, site)
            if shares_memory:
                capture.memory.share_with_numpy(tensor, site)
            factor = capture.export(tensor, site)
            return tensor if factor == 1 else tensor * factor

    @around(torch.Tensor, "numpy")
    def numpy(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return original(leaving(tensor, True), *args, **kwargs)

    @around(torch.Tensor, "tolist")
    def tolist(original: Any, tensor: Any) -> Any:
        return original(tensor if torch.compiler.is_compiling() else leaving(tensor, False))

"""The ways by which a tensor's values leave PyTorch without an op."""

from typing import Any

import torch

from ..hooks import around
from ..imports import when_imported
from .capture import Capture
from .memory import has_memory
from .predictions import tensors_within


def install(capture: Capture) -> None:
    def leaving(tensor: Any, shares_memory: bool) -> Any:
        if capture.is_idle or not has_memory(tensor):
            return tensor
        with capture.aside():
            if shares_memory and capture.session.is_tracing and not capture.memory.is_foreign(tensor):
                site = capture.sites.here()
                capture.memory.verify(tensor, site)
                capture.memory.share_with_numpy(tensor, site)
            return capture.export(tensor)

    def showing(original: Any, shown: Any, *args: Any, **kwargs: Any) -> Any:
        """What is printed or saved does not come back."""
        if torch.compiler.is_compiling() or capture.is_idle:
            return original(shown, *args, **kwargs)
        with capture.aside():
            for tensor in tensors_within(shown) if capture.session.outputs.is_recording else ():
                capture.predictions.note_export(tensor)
        with capture.paused():
            return original(shown, *args, **kwargs)

    @around(torch.Tensor, "numpy")
    def numpy(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return original(leaving(tensor, True), *args, **kwargs)

    @around(torch.Tensor, "tolist")
    def tolist(original: Any, tensor: Any) -> Any:
        return original(tensor if torch.compiler.is_compiling() else leaving(tensor, False))

    def saving(name: str) -> Any:
        return lambda original, *args, **kwargs: showing(
            original, *([] if args else [kwargs.pop(name)]), *args, **kwargs
        )

    around(torch.Tensor, "__repr__")(showing)
    around(torch, "save")(saving("obj"))
    when_imported("safetensors.torch", lambda module: around(module, "save_file")(saving("tensors")))

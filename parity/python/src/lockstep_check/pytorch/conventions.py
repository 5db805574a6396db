"""The settings and layouts of modules and optimizers in terms that every framework shares, for checking a port."""

from typing import Any

import torch
from torch import nn

from ..trace import Json


def _setting(name: str, value: Any) -> tuple[float, str]:
    return float(value), f"{name}={value!r}"


def of_module(module: Any) -> dict[str, tuple[float, str]]:
    """Each as a number, and as the user knows it. A momentum is the share that is kept."""
    if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.momentum is not None:
        momentum = round(1 - module.momentum, 12), f"momentum={module.momentum!r}"
        return {"epsilon": _setting("eps", module.eps), "momentum": momentum, "stored variance": (1.0, "over n - 1")}
    if isinstance(module, nn.Conv2d) and isinstance(module.padding, tuple) and len(set(module.padding)) == 1:
        return {"padding": _setting("padding", module.padding[0])}
    return {"epsilon": _setting("eps", module.eps)} if isinstance(module, nn.LayerNorm | nn.GroupNorm) else {}


def of_optimizer(optimizer: Any, group: Json) -> dict[str, tuple[float, str]]:
    if not isinstance(optimizer, torch.optim.SGD | torch.optim.Adam):
        return {}
    settings = {"learning rate": _setting("lr", float(group["lr"]))}
    if isinstance(optimizer, torch.optim.SGD):
        return settings | {"momentum": _setting("momentum", group["momentum"])}
    settings |= {f"beta{index + 1}": _setting(f"betas[{index}]", float(group["betas"][index])) for index in (0, 1)}
    return settings | {"epsilon": _setting("eps", group["eps"]), "place of epsilon": (1.0, "after the bias correction")}


def axes_of(module: Any, tensor: Any) -> list[int]:
    """A weight's axes in the shared order, which has the inputs and then the outputs last."""
    is_kernel = isinstance(module, nn.Linear | nn.modules.conv._ConvNd) and tensor.ndim > 1
    return [*range(2, tensor.ndim), 1, 0] if is_kernel else list(range(tensor.ndim))

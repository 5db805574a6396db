"""Copies of the weights that a script keeps outside any module, as it may a moving average."""

from collections.abc import Iterator
from typing import Any

import torch

from .modules import objects_in_script


def _containers() -> Iterator[tuple[str, Any]]:
    for name, value in objects_in_script():
        yield name, value
        is_object = type(value).__dictoffset__ != 0 and type(value).__module__ != "builtins"
        if is_object and not issubclass(type(value), type | torch.Tensor | torch.optim.Optimizer):
            yield from ((f"{name}.{field}", each) for field, each in object.__getattribute__(value, "__dict__").items())


def kept_copies(parameters: list[Any]) -> Iterator[tuple[str, Any]]:
    """The tensors of each list or dictionary of the script's that has one in the shape of every parameter."""
    shapes = {each.shape for each in parameters}
    for name, container in _containers():
        if not issubclass(type(container), dict | list) or not 0 < len(container) <= 10 * len(parameters):
            continue
        members = dict(container.items() if isinstance(container, dict) else enumerate(container))
        if not all(type(each) is torch.Tensor and not each.requires_grad for each in members.values()):
            continue
        if len(members) >= len(parameters) and shapes <= {each.shape for each in members.values()}:
            yield from ((f"{name}[{key}]", each) for key, each in members.items() if each.is_floating_point())

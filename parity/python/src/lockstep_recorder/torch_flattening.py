"""Finds the features that are a flattened image, whose order differs between PyTorch and a record."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.weak import WeakTensorKeyDictionary

from .layouts import Flattened
from .trees import leaves

_RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten"}
_REORDERINGS = {"permute", "transpose", "movedim", "moveaxis", "swapaxes", "swapdims", "linear", "matmul", "einsum"}
_CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}


@dataclass(frozen=True)
class _Origin:
    """What is known of a tensor's second axis."""

    image: bool = False
    #: Of the image that the features were flattened from, or that the features of `layers` were reshaped to.
    channels: int = 1
    #: The linear layer that made the features, and the norms that they have passed since.
    layers: tuple[Any, ...] = ()
    #: Whether the features came from outside the model, where a flatten cannot be seen.
    outside: bool = False


def observe(model: Any, arguments: Any, keywords: Any, guesses: Mapping[int, Flattened]) -> dict[int, Flattened]:
    """Calls `model` once, leaving no trace, and corrects the guesses for its modules, which are keyed by `id`."""
    watcher = _Watcher(guesses)
    for _, value in leaves([arguments, keywords]):
        if isinstance(value, torch.Tensor):
            watcher.origins[value] = _Origin(image=value.ndim == 4, outside=value.ndim == 2)
    # A model that cannot run in eval mode shows nothing. If the fault is the model's own, its real call reports it.
    with suppress(Exception), _undone(model), ExitStack() as hooks:
        for module in model.modules():
            module.training = False
            if isinstance(module, nn.Linear | nn.BatchNorm1d):
                hooks.enter_context(module.register_forward_hook(watcher.after_layer))
        with watcher:
            watcher.leave(model.forward(*arguments, **keywords))
        return watcher.seen
    return {}


@contextmanager
def _undone(model: Any) -> Iterator[None]:
    attributes = [(module, dict(vars(module)), dict(module._buffers)) for module in model.modules()]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers() if not buffer.is_sparse]
    python_draws, numpy_draws = random.getstate(), np.random.get_state()
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    try:
        # Casts that autocast cached without gradients would serve the real call too.
        caching = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        with torch.no_grad(), torch.random.fork_rng(gpus), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        torch.set_autocast_cache_enabled(caching)
        random.setstate(python_draws)
        np.random.set_state(numpy_draws)
        for buffer, saved in buffers:
            buffer.data.copy_(saved)
        for module, own, own_buffers in attributes:
            vars(module).clear()
            vars(module).update(own)
            module._buffers.update(own_buffers)


class _Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, guesses: Mapping[int, Flattened]) -> None:
        super().__init__()
        self.origins = WeakTensorKeyDictionary()
        self.seen: dict[int, Flattened] = {}
        self._guesses = guesses

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **(keywords or {}))
        name = getattr(function, "__name__", "")
        inputs = [x for _, x in leaves([arguments, keywords]) if isinstance(x, torch.Tensor) and x in self.origins]
        for _, y in leaves(result):
            if isinstance(y, torch.Tensor) and (origin := self._origin_of(y, name, inputs)):
                self.origins[y] = origin
        return result

    def after_layer(self, module: Any, arguments: Sequence[Any], output: Any) -> None:
        origin = self.origins.get(arguments[0], _Origin()) if arguments and output.ndim == 2 else _Origin()
        channels = self._guesses[id(module)].inputs if origin.outside else 1 if origin.layers else origin.channels
        if isinstance(module, nn.Linear):
            self.seen[id(module)] = Flattened(inputs=channels)
            self.origins[output] = _Origin(layers=(module,))
        else:
            self.seen[id(module)] = Flattened(channels, channels)
            if origin.layers:
                self.origins[output] = replace(origin, layers=(*origin.layers, module))

    def leave(self, result: Any) -> None:
        """Features that leave the model may become an image outside it."""
        for _, y in leaves(result):
            if isinstance(y, torch.Tensor) and (origin := self.origins.get(y)) and origin.layers:
                guess = self._guesses[id(origin.layers[0])].outputs
                self._make_image(origin.layers, guess if y.ndim == 2 else origin.channels if y.ndim == 4 else 1)

    def _origin_of(self, y: Any, function: str, inputs: Sequence[Any]) -> _Origin | None:
        if function in _CONVOLUTIONS:
            for x in inputs:
                self._make_image(self.origins[x].layers, self.origins[x].channels)
            return _Origin(image=True)
        if function in _RESHAPES and inputs:
            return _reshaped(self.origins[inputs[0]], inputs[0].shape, y.shape)
        for x in [] if function in _REORDERINGS else inputs:
            if x.shape == y.shape or (self.origins[x].image and x.ndim == y.ndim):
                origin: _Origin = self.origins[x]
                return origin
        return None

    def _make_image(self, layers: Sequence[Any], channels: int) -> None:
        for layer in layers:
            inputs = self.seen[id(layer)].inputs if isinstance(layer, nn.Linear) else channels
            self.seen[id(layer)] = Flattened(inputs, channels)


def _reshaped(origin: _Origin, before: Sequence[int], after: Sequence[int]) -> _Origin | None:
    if len(after) < 2 or before[:1] != after[:1]:
        return None
    if origin.image and len(after) == 2:
        return _Origin(channels=before[1] if math.prod(before[2:]) > 1 else 1)
    if origin.layers and len(before) == 2 < len(after):
        return replace(origin, image=True, channels=after[1] if math.prod(after[2:]) > 1 else 1)
    return origin if before[1:2] == after[1:2] else None


def guess(modules: Sequence[Any]) -> list[Flattened]:
    """Goes by the order of definition, for code that cannot be watched."""
    inputs = _channels_before(modules, "out_channels", "in_features")
    outputs = _channels_before(modules[::-1], "in_channels", "out_features")[::-1]
    return [
        Flattened(before, after) if isinstance(module, nn.Linear) else Flattened(*[max(before, after)] * 2)
        for module, before, after in zip(modules, inputs, outputs, strict=True)
    ]


def _channels_before(modules: Sequence[Any], channels_of: str, features_of: str) -> list[int]:
    """For each module, the channels of the convolution before it, if its features are a multiple of those."""
    result = []
    channels, width = 1, None
    for module in modules:
        features = 0
        if isinstance(module, nn.modules.conv._ConvNd):
            channels, width = getattr(module, channels_of) or 1, None
        elif isinstance(module, nn.Linear):
            features = getattr(module, features_of)
        elif isinstance(module, nn.BatchNorm1d):
            features = module.num_features
        fits = features > channels and features % channels == 0 and width in (None, features)
        result.append(channels if fits else 1)
        if isinstance(module, nn.Linear):
            # A second head on the same image has the same width; what follows a square layer is no longer an image.
            width = features if fits and module.in_features != module.out_features else 0
    return result

"""PyTorch's modules in Lockstep's terms: paths and layouts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from . import torch_flattening
from .layouts import Flattened, Layout, channels_first
from .names import Names, join

_CONVOLUTION = nn.modules.conv._ConvNd
_STATISTICS = nn.modules.batchnorm._NormBase
_NORMS = (_STATISTICS, nn.LayerNorm, nn.GroupNorm)
_POOLING = (nn.modules.pooling._MaxPoolNd, nn.modules.pooling._AvgPoolNd)
_NORM_NAMES = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}


@dataclass(frozen=True)
class Layer:
    module: Any
    #: Before and after renaming.
    own_path: str
    path: str
    flattened: Flattened

    @property
    def computes(self) -> bool:
        """False for a mere container, and for a module that only derives another's weight."""
        inner = self.module._modules.keys() - {"parametrizations"}
        return (bool(self.module._parameters) or not inner) and "parametrizations" not in self.own_path.split("/")

    def tensors(self) -> Iterator[tuple[str, str, Any, Layout]]:
        """The group, name and layout of each parameter and buffer. A parametrized one stands for its original."""
        module = self.module
        parameters = {name.removesuffix("_orig"): tensor for name, tensor in module._parameters.items()}
        for name, chain in module._modules.get("parametrizations", {}).items():
            parameters[name] = chain._parameters.get("original")
        transient = {"num_batches_tracked", *module._non_persistent_buffers_set}
        for group, tensors in (("param", parameters), ("state", module._buffers)):
            for attribute, tensor in tensors.items():
                if tensor is not None and attribute not in transient:
                    name, layout = self._convert(attribute, 0 if nn.parameter.is_lazy(tensor) else tensor.ndim)
                    yield group, name, tensor, layout

    def _convert(self, attribute: str, rank: int) -> tuple[str, Layout]:
        module, features = self.module, Layout(channels=(self.flattened.outputs,) if rank == 1 else ())
        if isinstance(module, _NORMS):
            return _NORM_NAMES.get(attribute, attribute), features
        if isinstance(module, nn.Linear) and attribute == "bias":
            return attribute, features
        if isinstance(module, nn.Linear) and attribute == "weight":
            return "kernel", Layout((1, 0), (self.flattened.inputs, self.flattened.outputs))
        if isinstance(module, _CONVOLUTION) and attribute == "weight":
            return "kernel", Layout((*range(2, rank), 1, 0))
        if isinstance(module, nn.Embedding) and attribute == "weight":
            return "embeddings", Layout()
        return attribute, Layout()

    def output_layout(self, rank: int) -> Layout | None:
        """None where the module takes any layout."""
        if isinstance(self.module, (_CONVOLUTION, _STATISTICS, nn.GroupNorm, *_POOLING)) and rank > 2:
            return channels_first(rank)
        if isinstance(self.module, (nn.Linear, nn.Embedding, *_NORMS)):
            return Layout(channels=(1, self.flattened.outputs) if rank == 2 else ())
        return None


def find_layers(models: Sequence[tuple[str, Any]], names: Names, known: Mapping[str, Flattened]) -> list[Layer]:
    """Every module once, in the order of definition. `known` has, by path, the flattening that need not be guessed."""
    found: dict[int, tuple[str, Any]] = {}
    for name, model in models:
        for path, module in _walk(model, name):
            found.setdefault(id(module), (path, module))
    guesses = torch_flattening.guess([module for _, module in found.values()])
    return [
        Layer(module, own, names.path(own), names.flattened(names.path(own), known.get(names.path(own), guess)))
        for (own, module), guess in zip(found.values(), guesses, strict=True)
    ]


def flattened_channels(layers: Sequence[Layer], width: int) -> int:
    """The channels of the image that features of this width are, going by the linear layers that take or give them."""
    for layer in layers:
        if isinstance(layer.module, nn.Linear):
            if layer.module.in_features == width and layer.flattened.inputs > 1:
                return layer.flattened.inputs
            if layer.module.out_features == width and layer.flattened.outputs > 1:
                return layer.flattened.outputs
    return 1


def _walk(module: Any, path: str) -> Iterator[tuple[str, Any]]:
    if "_orig_mod" in module._modules:
        yield from _walk(module._orig_mod, path)
    elif isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        yield from _walk(module.module, path)
    else:
        yield path, module
        for name, child in module.named_children():
            yield from _walk(child, join(path, name))

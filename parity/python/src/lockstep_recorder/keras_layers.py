"""Keras's layers in Lockstep's terms: paths and layouts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import keras
from keras import layers
from keras.src.backend.common import global_state

from .layouts import Layout, channels_first
from .names import join
from .trees import leaves

_CONVOLUTIONS = (layers.Conv1D, layers.Conv2D, layers.Conv3D, layers.DepthwiseConv1D, layers.DepthwiseConv2D)
_TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
#: Layers that apply an activation of their own, where the other frameworks have two layers.
WITH_ACTIVATION = (layers.Dense, *_CONVOLUTIONS, *_TRANSPOSED)
_made_up_names: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def sublayers(layer: Any) -> list[Any]:
    children = layer.layers if isinstance(layer, keras.Model) else layer._flatten_layers(False, recursive=False)
    return [child for child in children if not isinstance(child, layers.InputLayer)]


def walk(layer: Any, path: str) -> Iterator[tuple[str, Any]]:
    yield path, layer
    for name, child in _named(layer, sublayers(layer)):
        yield from walk(child, join(path, name))


def own_variables(layer: Any) -> Iterator[tuple[str, str, Any, Layout]]:
    """Each one's group, name and layout. Freezing does not move a variable between Keras's two lists."""
    variables = [*layer._trainable_variables, *layer._non_trainable_variables]
    for index, (name, variable) in enumerate(_named(layer, variables)):
        layout = Layout()
        if isinstance(layer, layers.DepthwiseConv1D | layers.DepthwiseConv2D) and name == "kernel":
            *window, channels, multiplier = variable.shape
            layout = Layout(shapes=(tuple(variable.shape), (*window, 1, channels * multiplier)))
        yield "param" if index < len(layer._trainable_variables) else "state", name, variable, layout


def _named(parent: Any, members: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """A name that Keras made up depends on all that the process built before. It gives way to the attribute that holds
    the member, or else is numbered anew within its parent.
    """
    attributes: dict[int, str] = {}
    if not isinstance(parent, keras.Function | keras.Sequential):
        public = {key: value for key, value in vars(parent).items() if not key.startswith("_")}
        attributes = {id(value): path for path, value in reversed(list(leaves(public)))}
    taken = Counter(member.name for member in members if not _made_up(member))
    for member in members:
        if not _made_up(member) and taken[member.name] == 1:
            yield member.name, member
        elif id(member) in attributes:
            yield attributes[id(member)], member
        else:
            stem = re.sub(r"_\d+$", "", member.name)
            name = next(
                name for count in range(len(members) + 1) if not taken[name := f"{stem}_{count}" if count else stem]
            )
            taken[name] += 1
            yield name, member


def _made_up(member: Any) -> bool:
    """A name such as "dense_2" is the user's if Keras had not counted that far when the recorder first saw it."""
    stem, _, number = member.name.rpartition("_") if re.search(r"_\d+$", member.name) else (member.name, "", "0")
    if isinstance(member, keras.Variable):
        return bool(stem == "variable")
    if member not in _made_up_names:
        counts = global_state.get_global_attribute("object_name_uids") or {}
        _made_up_names[member] = int(number) < counts.get(stem, 0)
    return _made_up_names[member]


def computing(all_layers: Sequence[Any]) -> set[int]:
    """The layers whose calls are recorded: no mere containers, and recurrent layers rather than their cells."""
    recurrent = [layer for layer in all_layers if isinstance(layer, layers.RNN)]
    cells = {id(inner) for layer in recurrent for inner in layer._flatten_layers(include_self=False)}
    innermost = [layer for layer in all_layers if layer._trainable_variables or not sublayers(layer)]
    return {id(layer) for layer in innermost + recurrent} - cells


def output_layout(layer: Any, rank: int) -> Layout:
    first = getattr(layer, "data_format", None) == "channels_first" or getattr(layer, "axis", None) in (1, [1])
    return channels_first(rank) if first and rank > 2 else Layout()

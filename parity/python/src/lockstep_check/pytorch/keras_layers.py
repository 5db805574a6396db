"""Keras on its PyTorch back end. Its layers are modules, but keep their children, variables and phase its own way."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def is_keras_layer(module: Any) -> bool:
    return hasattr(type(module), "torch_params")


def children_of(module: Any) -> list[tuple[str, Any]]:
    if not is_keras_layer(module):
        return list(module.named_children())
    layers = module.layers if hasattr(module, "_functional") else vars(module).get("_layers", ())
    wrapped = [("module", module.module)] if type(module).__name__ == "TorchModuleWrapper" else []
    return [(each.name, each) for each in layers if type(each).__name__ != "InputLayer"] + wrapped


def helpers_of(module: Any) -> list[Any]:
    """The modules in which a Keras layer lists its variables for PyTorch, or runs its layers."""
    return [getattr(module, name, None) for name in ("_torch_params", "_functional")] if is_keras_layer(module) else []


def tensors_of(module: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A module's own parameters and buffers."""
    if not is_keras_layer(module) or type(module).__name__ == "TorchModuleWrapper":
        return module._parameters, module._buffers
    trainable, others = (vars(module).get(name, ()) for name in ("_trainable_variables", "_non_trainable_variables"))
    return {each.name: each._value for each in trainable}, {each.name: each._value for each in others}


def install(note_phase: Callable[[Any], None]) -> None:
    """Has each call's `training` argument show as the module's phase, which Keras itself never reads."""
    if sys.modules["keras"].backend.backend() != "torch":
        return
    layer_class = sys.modules["keras.src.backend.torch.layer"].TorchLayer
    original = layer_class.forward

    @functools.wraps(original)
    def forward(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if layer._call_has_training_arg and not sys.modules["torch"].compiler.is_compiling():
            is_held = type(layer).__name__ == "BatchNormalization" and not layer.trainable
            vars(layer)["training"] = bool(kwargs.get("training")) and not is_held
            note_phase(layer)
        return original(layer, *args, **kwargs)

    layer_class.forward = forward

"""PyTorch: modules and optimizers, eager or compiled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from . import torch_flattening, torch_optimizers
from .backend import Backend, Cell
from .errors import RecorderError
from .journal import Journal
from .layouts import Array, Flattened, Layout, channels_first
from .names import join
from .torch_layers import Layer, find_layers, flattened_channels
from .torch_optimizers import tensor_cell, to_array

#: What compiled code calls for a layer, by the number that is compiled into it.
_watchers: dict[int, Callable[[Any], None]] = {}
#: Written by every `_observe`, so that the compiler keeps them all, and in order.
_order = torch.zeros(1)


def _run_watcher(order: Any, output: Any, number: int) -> None:
    _watchers[number](output)


_observe = torch.library.custom_op(
    "lockstep::observe",
    _run_watcher,
    mutates_args=["order"],
    schema="(Tensor(a!) order, Tensor output, int number) -> ()",
)


class TorchBackend(Backend):
    framework = "pytorch"
    producer = f"torch {torch.__version__}"

    def __init__(self, models: Sequence[tuple[str, Any]], optimizers: Sequence[Any], journal: Journal, layers: bool):
        super().__init__()
        for name, model in models:
            if not isinstance(model, nn.Module) and not (name and isinstance(model, torch.Tensor)):
                raise RecorderError(f"models must be modules, or tensors by name, not {type(model).__name__}")
        for optimizer in optimizers:
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise RecorderError(f"optimizers must be those of torch.optim, not {type(optimizer).__name__}")
        self._modules = [(name, model) for name, model in models if isinstance(model, nn.Module)]
        self._loose = [(name, model) for name, model in models if isinstance(model, torch.Tensor)]
        self._optimizers = optimizers
        self._journal = journal
        self._own_gradients: list[tuple[Any, Any]] = []
        #: The rank and layout of the step's latest output.
        self._latest = 0, Layout()
        #: By path, the flattening that was seen to run, or that a followed record has.
        self._flattened: dict[str, Flattened] = {}
        #: The models that have yet to show where they flatten.
        self._unobserved = {id(model) for _, model in self._modules}
        self._observing = False
        self._scan()
        self._check_parameters_are_known()
        for optimizer in optimizers:
            self._undo.append(optimizer.register_step_pre_hook(torch.compiler.disable(self._before_update)).remove)
            self._undo.append(optimizer.register_step_post_hook(torch.compiler.disable(self._after_update)).remove)
        for layer in self._layers:
            if _is_lazy(layer.module):
                self._watch_first_call(layer.module)
        if any(isinstance(layer.module, nn.Linear) for layer in self._layers):
            for _, model in self._modules:
                self._watch_flattening(model)
        if layers:
            self._watch_layers()

    def cells(self) -> Iterator[tuple[str, Cell]]:
        self._scan()
        for group, path, tensor, layout in self._tensors.values():
            if not nn.parameter.is_lazy(tensor):
                yield f"{group}/{path}", tensor_cell(tensor, layout)
        for optimizer, _, parameter, path, layout in self._optimized():
            for group, slot, cell in torch_optimizers.slot_cells(optimizer, parameter, layout):
                yield f"{group}/{path}/{slot}", cell

    def dtype(self) -> str:
        dtypes = [tensor.dtype for group, _, tensor, _ in self._tensors.values() if group == "param"]
        floats = [dtype for dtype in dtypes if dtype.is_floating_point]
        return str(min(floats, key=lambda dtype: dtype.itemsize, default=torch.float32)).removeprefix("torch.")

    def to_array(self, value: Any) -> Array:
        return to_array(value) if isinstance(value, torch.Tensor) else np.asarray(value)

    def from_array(self, array: Array, like: Any) -> Any:
        if like is not None and not isinstance(like, torch.Tensor):
            return super().from_array(array, like)
        tensor = torch.from_numpy(array)
        if like is None:
            model = next((tensor for _, _, tensor, _ in self._tensors.values()), tensor)
            return tensor.to(model.device, model.dtype if tensor.is_floating_point() else tensor.dtype)
        widen = like.is_floating_point() and self.dtype() == "float64"
        dtype = torch.float64 if widen else like.dtype
        # The same strides, since they choose the kernels.
        fed = (
            torch.empty_like(like, dtype=dtype)
            if like.shape == tensor.shape
            else like.new_empty(array.shape, dtype=dtype)
        )
        return fed.copy_(tensor).requires_grad_(like.requires_grad)

    def input_layout(self, array: Array) -> Layout:
        return channels_first(4) if array.ndim == 4 else Layout()

    def built(self) -> bool:
        return not any(_is_lazy(layer.module) for layer in self._layers)

    def header(self) -> dict[str, Any]:
        self._unobserved.clear()
        layers = [layer for layer in self._layers if isinstance(layer.module, nn.Linear | nn.BatchNorm1d)]
        return {"flattened": {layer.path: [layer.flattened.inputs, layer.flattened.outputs] for layer in layers}}

    def follow(self, header: Mapping[str, Any]) -> None:
        """Two runs of PyTorch need only agree on an order. A record that states none has the guessed one."""
        if header.get("framework") == self.framework:
            self._unobserved.clear()
            self._flattened = {path: Flattened(*channels) for path, channels in header.get("flattened", {}).items()}
            self._scan()

    def make_slots(self, state: Mapping[str, Array]) -> None:
        slots: dict[str, dict[str, Array]] = defaultdict(dict)
        for name, array in state.items():
            owner, _, slot = name.rpartition("/")
            slots[owner][slot] = array
        for optimizer, group, parameter, path, layout in self._optimized():
            if not nn.parameter.is_lazy(parameter):
                counts = "step" in slots[f"exact/{path}"]
                torch_optimizers.make_slots(optimizer, group, parameter, layout, slots[f"opt/{path}"], counts)

    def begin(self) -> None:
        self._latest = 0, Layout()

    def _scan(self) -> None:
        """Done at each step, since modules may rebind their buffers."""
        names = self._journal.names
        self._layers = find_layers(self._modules, names, self._flattened)
        self._by_module = {id(layer.module): layer for layer in self._layers}
        self._tensors: dict[int, tuple[str, str, Any, Layout]] = {}
        found = [("param" if tensor.requires_grad else "state", own, tensor, Layout()) for own, tensor in self._loose]
        for layer in self._layers:
            found += [
                (group, join(layer.own_path, name), tensor, layout) for group, name, tensor, layout in layer.tensors()
            ]
        for group, own, tensor, layout in found:
            path = names.path(own)
            self._tensors.setdefault(id(tensor), (group, path, tensor, names.layout(path, layout)))

    def _check_parameters_are_known(self) -> None:
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    if id(parameter) not in self._tensors:
                        raise RecorderError(
                            f"{type(optimizer).__name__} has a parameter of shape {list(parameter.shape)} that is in "
                            'none of the models; pass them all, as in {"generator": g, "critic": d}'
                        )

    def _optimized(self) -> Iterator[tuple[Any, Any, Any, str, Layout]]:
        self._check_parameters_are_known()
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    _, path, _, layout = self._tensors[id(parameter)]
                    yield optimizer, group, parameter, path, layout

    def _watch_flattening(self, model: Any) -> None:
        def observe(module: Any, arguments: Any, keywords: Any) -> None:
            if id(model) not in self._unobserved or self._observing or not self.built():
                return
            self._unobserved.remove(id(model))
            guesses = {key: layer.flattened for key, layer in self._by_module.items()}
            self._observing = True
            seen = torch_flattening.observe(getattr(module, "_orig_mod", module), arguments, keywords, guesses)
            self._observing = False
            self._flattened |= {self._by_module[key].path: flattened for key, flattened in seen.items()}
            self._scan()
            self._journal.on_new_variables()

        called = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
        self._undo.append(called.register_forward_pre_hook(_EagerHook(observe), with_kwargs=True).remove)

    def _watch_first_call(self, module: Any) -> None:
        def hook(module: Any, arguments: Any) -> None:
            handle.remove()
            self._journal.on_new_variables()

        handle = module.register_forward_pre_hook(hook)
        self._undo.append(handle.remove)

    def _before_update(self, optimizer: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not self._journal.active:
            self._journal.stray_update = True
            return None
        closure = keywords.get("closure", arguments[1] if len(arguments) > 1 else None)
        if closure is None:
            self._exchange_gradients(optimizer)
            return None

        def watched() -> Any:
            loss = closure()
            self._exchange_gradients(optimizer)
            return loss

        return arguments[:1], {**keywords, "closure": watched}

    def _after_update(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        while self._own_gradients:
            parameter, gradient = self._own_gradients.pop()
            parameter.grad = gradient

    def _exchange_gradients(self, optimizer: Any) -> None:
        # GradScaler leaves it to a fused optimizer to unscale the gradients, and to skip an update.
        if getattr(optimizer, "found_inf", None):
            return
        scale = getattr(optimizer, "grad_scale", None)
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None or id(parameter) not in self._tensors:
                    continue
                _, path, _, layout = self._tensors[id(parameter)]
                own = parameter.grad if scale is None else parameter.grad / scale.to(parameter.device)
                array = to_array(own)
                given = self._journal.gradient(path, array, layout)
                if given is not None and not np.array_equal(given, array):
                    self._own_gradients.append((parameter, own))
                    dense = torch.empty_like(parameter).copy_(torch.from_numpy(given))
                    dense = dense if scale is None else dense * scale.to(parameter.device)
                    parameter.grad = dense.sparse_mask(own.coalesce()) if own.is_sparse else dense

    def _watch_layers(self) -> None:
        # Code that was compiled without these hooks would be reused without them.
        torch.compiler.reset()
        for layer in self._layers:
            if layer.computes:
                number = max(_watchers, default=0) + 1
                _watchers[number] = partial(self._note_output, layer.module)
                self._undo.append(partial(_watchers.pop, number))
                self._undo.append(layer.module.register_forward_hook(_ForwardHook(number)).remove)

    def _note_output(self, module: Any, output: Any) -> None:
        if not self._journal.active or self._observing:
            return
        layer = self._by_module[id(module)]
        self._latest = output.ndim, self._output_layout(layer, output.shape)
        self._journal.output(layer.path, to_array(output), self._latest[1])

    def _output_layout(self, layer: Layer, shape: Sequence[int]) -> Layout:
        if (own := layer.output_layout(len(shape))) is not None:
            return own
        if len(shape) == 2:
            return Layout(channels=(1, flattened_channels(self._layers, shape[1])))
        if self._latest[0] == len(shape):
            return self._latest[1]
        return channels_first(4) if len(shape) == 4 else Layout()


class _EagerHook:
    """Does nothing in compiled code, and in a saved or copied model."""

    def __init__(self, hook: Callable[..., None] | None = None) -> None:
        self.hook = hook

    def __call__(self, module: Any, arguments: Any, keywords: Any) -> None:
        if not torch.compiler.is_compiling() and self.hook:
            self.hook(module, arguments, keywords)

    def __reduce__(self) -> tuple[type[_EagerHook], tuple[()]]:
        return _EagerHook, ()


class _ForwardHook:
    def __init__(self, number: int) -> None:
        self.number = number

    def __call__(self, module: Any, arguments: Any, result: Any) -> None:
        first = result[0] if isinstance(result, tuple | list) and result else result
        if not self.number or not isinstance(first, torch.Tensor):
            return
        if torch.compiler.is_compiling():
            _observe(_order, first.detach(), self.number)
        else:
            _watchers[self.number](first)

    def __reduce__(self) -> tuple[type[_ForwardHook], tuple[int]]:
        """In a saved or copied model, the hook does nothing."""
        return _ForwardHook, (0,)


def _is_lazy(module: Any) -> bool:
    return isinstance(module, nn.modules.lazy.LazyModuleMixin) and module.has_uninitialized_params()

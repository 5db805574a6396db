"""Finds the outermost calls of a script's models, and the values that lead from those out of PyTorch."""

import functools
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..arrays import MASKED
from ..imports import when_imported
from ..outputs import MOST_CHOICES, MOST_RESULTS
from ..sources import user_lines
from ..trace import Json, Site, Value
from .devices import generator_state
from .memory import has_memory
from .operators import Schema, tensors_in
from .tensors import bit_sum, bytes_at, type_of, unwrapped

if TYPE_CHECKING:
    from .capture import Capture

# Ops that pick a class or a token, and ops whose order of scores may or may not be used for that.
_DECIDING = {"argmax", "argmin", "max", "min", "multinomial"}
_RANKING = {"topk", "sort", "gt", "ge", "lt", "le", "round"}
# These keep the order of scores, so one script may leave them out where another has them.
_MONOTONE = {"softmax", "log_softmax", "sigmoid", "exp"}


def tensors_within(item: Any, depth: int = 4) -> Iterator[Any]:
    if isinstance(item, torch.Tensor):
        yield from [item] if has_memory(item) and item.numel() and not item.is_complex() else []
    elif depth and isinstance(item, dict | list | tuple):
        for part in item.values() if isinstance(item, dict) else item:
            yield from tensors_within(part, depth - 1)
    elif depth and is_dataclass(item):
        yield from tensors_within([getattr(item, each.name, None) for each in fields(item)], depth - 1)


def _same_view(view: Any, strides: tuple[int, ...], source: Any) -> Any:
    """The elements of `source` that `view` takes of a dense tensor with its shape and these strides.

    None if no strides reach them.
    """
    if all(size == 1 or own == other for size, own, other in zip(source.shape, source.stride(), strides, strict=True)):
        return source.as_strided(view.shape, view.stride(), source.storage_offset() + view.storage_offset())
    sizes = np.array(source.shape)
    # In the axes of the source: where the view starts, and one step along each of its own axes.
    moves = np.array([view.storage_offset(), *view.stride()])[:, None] // np.array(strides) % sizes
    if (np.array([1, *(size - 1 for size in view.shape)]) @ moves >= sizes).any():
        return None
    start, *steps = (moves @ np.array(source.stride())).tolist()
    return source.as_strided(view.shape, steps, source.storage_offset() + start)


class _Thread(threading.local):
    in_call = False
    is_passed_over = False


class Predictions:
    def __init__(self, capture: "Capture") -> None:
        self._capture = capture
        self._session = capture.session
        self._outputs = capture.session.outputs
        self._thread = _Thread()
        # The storages that hold what is made from a model's results.
        self._derived: weakref.WeakSet[Any] = weakref.WeakSet()
        # By the storage of a monotone op's result: the scores that it was made from, and its own strides.
        self._scores: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        # The decisions inside the call under way, which count if it gives no floats.
        self._inner: list[Json] = []
        self._announced = 0

    @property
    def in_call(self) -> bool:
        return self._thread.in_call

    @property
    def is_passed_over(self) -> bool:
        return self._thread.is_passed_over and self._capture.in_lull

    def install(self) -> None:
        original = torch.nn.Module.__call__

        def call_module(module: Any, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or self._thread.in_call or not (weights := self._weights_of(module)):
                return original(module, *args, **kwargs)
            return self.call(functools.partial(original, module, *args, **kwargs), [args, kwargs], weights)

        # Dynamo must begin at a model's own code, as it does without the check.
        frames = torch._C._dynamo.eval_frame
        passing = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        for function in (call_module, Predictions.call):
            frames.set_code_exec_strategy(function.__code__, passing)
        torch.nn.Module.__call__ = functools.wraps(original)(call_module)
        # It guards a call otherwise once it takes that for patched, which would hide faults of the real compiled code.
        when_imported(
            "torch._dynamo.variables.nn_module", lambda module: setattr(module, "unpatched_nn_module_call", call_module)
        )

    @torch._disable_dynamo
    def _weights_of(self, module: Any) -> int:
        """0 for what is no model, such as a loss or a transform of images."""
        if self._capture.is_idle or torch.jit.is_tracing() or torch._C._current_autograd_node() is not None:
            return 0
        is_packed = isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule) or any(
            "_packed_params" in vars(each) or "_packed_params" in each._modules for each in module.modules()
        )
        with torch._C.DisableTorchFunction():
            weights = sum(each.numel() for each in module.parameters()) or int(is_packed)
        modules = self._capture.modules
        if weights and self._outputs.is_open and str(modules.history(module).number) not in self._outputs.layers:
            with self._capture.aside():
                self._outputs.layers |= {
                    str(modules.history(each).number): modules.describe(path, each) for path, each in modules.named()
                }
            self._outputs.layers.setdefault(str(modules.history(module).number), modules.describe("model", module))
        return weights

    def call(self, run: Callable[[], Any], arguments: Any, weights: int) -> Any:
        """Around a call of a model with so many weights, or of a compiled graph."""
        if self._thread.in_call:
            return run()
        inputs = self._begin(arguments)
        self._thread.in_call = True
        try:
            result = run()
        finally:
            self._thread.in_call = self._thread.is_passed_over = False
        self._end(inputs, result, weights)
        return result

    @torch._disable_dynamo
    def _begin(self, arguments: Any) -> list[Value]:
        capture, session, outputs = self._capture, self._session, self._outputs
        with capture.aside():
            capture.preparation.is_on = False
            outputs.begin_call()
            self._check_limits()
            if outputs.calls == 1:
                self.announce(False)
            trace = session.trace
            if session.is_tracing and outputs.may_stop_tracing(trace.saved, len(trace.nodes)):
                outputs.has_gap = capture.in_lull = True
                session.is_tracing = False
            if outputs.calls < outputs.limits.first:
                capture.in_lull, session.is_tracing = True, False
            self._inner = []
            # Of such a call only the result is of any use, as long as that has floats.
            is_idle = capture.in_lull and outputs.is_open and not torch.is_grad_enabled()
            self._thread.is_passed_over = is_idle and any(each["role"] == "result" for each in outputs.entries[-9:])
            if torch.is_grad_enabled() or not session.is_tracing:
                return []
            return [capture.read(each) for each in list(tensors_within(arguments))[:MOST_RESULTS]]

    @torch._disable_dynamo
    def _end(self, inputs: list[Value], result: Any, weights: int) -> None:
        capture, session, outputs = self._capture, self._session, self._outputs
        with capture.aside():
            tensors = list(tensors_within(result))
            has_gradients = any(each.requires_grad for each in tensors)
            outputs.end_call(has_gradients, session.trace.saved)
            self._derived.update(each.untyped_storage() for each in tensors if self._is_followed)
            floats = [each for each in tensors if each.is_floating_point()][:MOST_RESULTS]
            site = Site(user_lines())
            if floats and not has_gradients:
                session.digest.note_bits(bits := bit_sum(floats[0]))
                if inputs and session.is_tracing and weights:
                    value = self._as_output(floats[0], -1, site)[1]
                    session.note_prediction(inputs, value, weights, bits, site)
            if outputs.is_recording and not (has_gradients and outputs.has_optimizer()):
                outputs.entries += [self._describe("result", each, -1, site) for each in floats] or self._inner
            # The lines that prepare the first traced call, such as its positions, are traced with it.
            if outputs.calls + 1 == outputs.limits.first:
                capture.wake()

    def announce(self, trains: bool) -> None:
        """Once before a model first runs, and once before the first backward pass."""
        if self._announced <= trains:
            self._announced = trains + 1
            found = {
                id(each): (unwrapped(each), each.requires_grad)
                for module in self._capture.modules.alive()
                for each in vars(module).get("_parameters", {}).values()
                if isinstance(each, torch.Tensor) and has_memory(unwrapped(each))
            }.values()
            trained = sum(each.numel() for each, has_gradient in found if trains and has_gradient)
            weights, size = sum(each.numel() for each, _ in found), sum(each.nbytes for each, _ in found)
            self._session.announce(weights, size, trained)

    def _check_limits(self) -> None:
        if self._outputs.is_over():
            self._session.send_outputs(False)

    @property
    def _is_followed(self) -> bool:
        return self._outputs.is_recording or self._session.settings.scrambles

    def is_derived(self, tensor: Any) -> bool:
        """In a script without models, anything may be an output."""
        return not self._outputs.calls or (has_memory(tensor) and tensor.untyped_storage() in self._derived)

    def note_op(self, schema: Schema, named: Json, tensors: list[Any]) -> Callable[[Any], None] | None:
        """Before an op. Returns a hook for its result, if it needs one."""
        if not self._is_followed or not tensors:
            return None
        name, in_call = schema.name, self._thread.in_call
        is_derived = not in_call and any(map(self.is_derived, tensors))
        takes_scores = (in_call or is_derived) and tensors[0].is_floating_point() and has_memory(tensors[0])
        takes_scores = takes_scores and self._outputs.is_recording and tensors[0].numel() > 1
        decides = takes_scores and name in _DECIDING and (name not in ("max", "min") or "dim" in named)
        ranks = takes_scores and name in _RANKING and not in_call and self._outputs.calls > 0
        keeps_order = (
            takes_scores and name in _MONOTONE and not schema.written and not (in_call and tensors[0].ndim > 3)
        )
        if not (decides or ranks or keeps_order or (is_derived and self._outputs.calls)):
            return None
        luck = self._luck(named) if decides and name == "multinomial" else 0

        def finish(result: Any) -> None:
            made = [each for each in tensors_in([result]) if has_memory(each)]
            if is_derived:
                self._derived.update(each.untyped_storage() for each in made)
            if keeps_order:
                self._scores[made[0].untyped_storage()] = self._before_monotone(tensors[0]), made[0].stride()
            if decides or ranks:
                scores = tensors[0] if name == "multinomial" else self._before_monotone(tensors[0])
                choices = {"choices": made[-1].reshape(-1)[:MOST_CHOICES].tolist(), "luck": luck} if decides else {}
                axis = -1 if named.get("dim") is None else named["dim"]
                entry = self._describe("decider" if decides else "ranking", scores, axis, Site(user_lines()), **choices)
                (self._inner if in_call else self._outputs.entries).append(entry)

        return finish

    @staticmethod
    def _luck(named: Json) -> int:
        state = generator_state(named)
        return zlib.crc32(bytes_at(state.data_ptr(), state.nbytes))

    def _before_monotone(self, tensor: Any) -> Any:
        scores, strides = self._scores.get(tensor.untyped_storage(), (None, ()))
        if scores is None or tensor.dtype != scores.dtype:
            return tensor
        view = _same_view(tensor, strides, scores)
        return tensor if view is None else view

    def note_export(self, tensor: Any) -> None:
        """The tensor's values go into Python, onto the screen or into a file."""
        outputs = self._outputs
        if (
            self._thread.in_call
            or not outputs.is_recording
            or tensor.dtype == torch.bool
            or not self.is_derived(tensor)
        ):
            return
        if outputs.takes_export() and tensor.numel() and not tensor.is_complex():
            outputs.entries.append(self._describe("export", tensor, -1, Site(user_lines())))

    def _as_output(self, tensor: Any, axis: int, site: Site) -> tuple[Any, Value | None]:
        capture, tensor = self._capture, tensor.detach()
        value = capture.read(tensor) if self._session.is_tracing else None
        is_last = tensor.ndim == 0 or axis % tensor.ndim == tensor.ndim - 1
        if not tensor.is_floating_point() or (is_last and not float(tensor.float().min()) < MASKED):
            return tensor, value
        tensor = capture.backend.as_output(tensor, axis)
        if value is not None:
            (value,) = self._session.trace.add("@output", [value], [type_of(tensor)], site, {"axis": axis})
        return tensor, value

    def _describe(self, role: str, tensor: Any, axis: int, site: Site, **more: Any) -> Json:
        backend = self._capture.backend
        with backend.replaying():
            return self._outputs.describe(role, *self._as_output(tensor, axis, site), site, backend, **more)

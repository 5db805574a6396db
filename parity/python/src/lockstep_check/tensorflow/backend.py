"""Runs the nodes of a trace with TensorFlow."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, record

from ..trace import Json
from . import arrays, nodes
from .kernels import Kernel


class _Attention(threading.local):
    paused = False


# Whether the ops that this thread runs are the adapter's own.
attention = _Attention()


@contextmanager
def unwatched() -> Iterator[None]:
    """Neither the adapter nor the script's gradient tapes see the ops that run within."""
    before, attention.paused = attention.paused, True
    try:
        with context.eager_mode(), record.stop_recording(), np.errstate(all="ignore"):
            yield
    finally:
        attention.paused = before


def new_variable(tensor: Any) -> Any:
    """The handle of a variable that holds `tensor`."""
    settings = {"dtype": tensor.dtype, "shape": tensor.shape, "shared_name": context.anonymous_name()}
    (handle,) = Kernel.of("VarHandleOp", settings, 1).run([])
    Kernel.of("AssignVariableOp", {"dtype": tensor.dtype}, 0).run([handle, tensor])
    return handle


def read_variable(handle: Any, dtype: Any) -> Any:
    return Kernel.of("ReadVariableOp", {"dtype": dtype}, 1).run([handle])[0]


class TensorFlowBackend:
    direction = staticmethod(arrays.direction)
    sketch = staticmethod(arrays.sketch)
    summary = staticmethod(arrays.summary)

    def __init__(self, new_file: Callable[[], str]) -> None:
        self._new_file = new_file

    @contextmanager
    def replaying(self, wide: bool) -> Iterator[None]:
        with unwatched():
            yield

    def inner_values(self, node: Json, inputs: list[Any]) -> list[Any]:
        return []

    def is_rounded(self, tensor: Any) -> bool:
        return bool(tensor.dtype.is_floating and (np.rint(array := arrays.array_of(tensor)) != array).any())

    def load(self, data: Json, wide: bool) -> Any:
        tensor = arrays.load(data)
        return arrays.widen(tensor) if wide else tensor

    def save(self, tensor: Any) -> Json:
        return arrays.save(tensor, self._new_file())

    def execute(self, node: Json, inputs: list[Any], spent: Sequence[bool], wide: bool) -> tuple[list[Any], bool]:
        attributes, call = node["attributes"], node["call"]
        if "kernel" not in call:
            dtype = arrays.wide_dtype(tf.as_dtype(call["dtype"])) if wide else tf.as_dtype(call["dtype"])
            if inputs:
                return [tf.cast(inputs[0], dtype)], False
            value = float(attributes["value"]) if isinstance(attributes["value"], str) else attributes["value"]
            return [arrays.tensor_of(np.full(attributes["size"], value), dtype)], False
        if not wide:
            return _run(node, inputs, False), False
        try:
            # The bits of an f64 would make other numbers, and twice as many.
            outputs = _run(node, inputs, call["kernel"] != "Bitcast")
        except tf.errors.OpError:
            outputs = _run(node, inputs, False)
        widened = [arrays.widen(each) for each in outputs]
        return widened, any(new is not old for new, old in zip(widened, outputs, strict=True))


def _run(node: Json, inputs: list[Any], wide: bool) -> list[Any]:
    """An op that takes variables gets copies. Those that it writes follow its outputs."""
    kernel, complete = nodes.restore(node, inputs, wide)
    dtypes = {place: complete[place].dtype for place in node["call"].get("variables", ())}
    complete = [new_variable(each) if place in dtypes else each for place, each in enumerate(complete)]
    outputs = kernel.run_in_f64(complete) if wide else kernel.run(complete)
    written = dtypes.items() if node["call"].get("writes") else ()
    return outputs + [read_variable(complete[place], dtype) for place, dtype in written]

"""Runs the nodes of a trace with TensorFlow."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, record

from ..arrays import MASKED, Arrays
from ..backend import CannotRun
from ..trace import Json
from . import arrays, nodes
from .kernels import Kernel

# The places of the inputs that these ops only decide by.
_KINKS = {
    **dict.fromkeys(("ReluGrad", "Relu6Grad", "LeakyReluGrad"), (1,)),
    **dict.fromkeys(("MaxPoolGrad", "MaxPool3DGrad"), (0, 1)),
    **dict.fromkeys(("Sign", "Round", "Rint", "Floor", "Ceil"), (0,)),
}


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


@functools.cache
def has_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


class TensorFlowBackend:
    direction = staticmethod(arrays.direction)
    widen = staticmethod(arrays.widen)
    cast = staticmethod(tf.cast)
    arrays = Arrays(np, arrays.as_reals, arrays.product)

    def __init__(self, new_file: Callable[[], str], replay_on: str = "cpu") -> None:
        self._is_on_cpu = replay_on == "cpu"
        self._new_file = new_file

    @contextmanager
    def replaying(self) -> Iterator[None]:
        with unwatched(), self.placed():
            yield

    def placed(self) -> AbstractContextManager[None]:
        """TensorFlow would take a GPU wherever it has a kernel for one."""
        return tf.device("/CPU:0") if self._is_on_cpu and has_gpu() else nullcontext()

    def inner_values(self, node: Json, inputs: list[Any]) -> list[Any]:
        return []

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError | tf.errors.ResourceExhaustedError)

    def kinks(self, node: Json) -> Sequence[int]:
        return _KINKS.get(node["op"], ()) if node["inputs"] else ()

    def format_of(self, tensor: Any) -> str:
        return str(tensor.dtype.name)

    def with_array(self, tensor: Any, function: Callable[[Any], Any]) -> Any:
        return arrays.tensor_of(function(arrays.array_of(tensor)), tensor.dtype)

    def as_output(self, tensor: Any, axis: int) -> Any:
        array = np.moveaxis(arrays.array_of(tensor), axis, -1) if tensor.shape else arrays.array_of(tensor)
        return arrays.tensor_of(np.where(array.astype(float) < MASKED, np.zeros_like(array), array), tensor.dtype)

    def load(self, data: Json, wide: bool) -> Any:
        tensor = arrays.load(data)
        return arrays.widen(tensor) if wide else tensor

    def save(self, tensor: Any) -> Json:
        return arrays.save(tensor, self._new_file())

    def execute(self, node: Json, inputs: list[Any], spent: Sequence[bool], wide: bool) -> tuple[list[Any], bool]:
        try:
            return self._execute(node, inputs, wide)
        except Exception as error:
            if self.is_out_of_memory(error):
                raise
            raise CannotRun(str(error)) from error

    def _execute(self, node: Json, inputs: list[Any], wide: bool) -> tuple[list[Any], bool]:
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
        except tf.errors.OpError as error:
            if self.is_out_of_memory(error):
                raise
            outputs = _run(node, inputs, False)
        widened = [arrays.widen(each) for each in outputs]
        return widened, any(new is not old for new, old in zip(widened, outputs, strict=True))


def _run(node: Json, inputs: list[Any], wide: bool) -> list[Any]:
    """An op that takes variables gets copies. Those that it writes follow its outputs."""
    kernel, complete = nodes.restore(node, inputs, wide)
    dtypes = {place: complete[place].dtype for place in node["call"].get("variables", ())}
    complete = [new_variable(each) if place in dtypes else each for place, each in enumerate(complete)]
    outputs = kernel.run_in_f64(complete) if wide else kernel.run_anywhere(complete)
    written = dtypes.items() if node["call"].get("writes") else ()
    return outputs + [read_variable(complete[place], dtype) for place, dtype in written]

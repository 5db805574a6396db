"""One op of TensorFlow's with its attributes, and how to run it again, as it ran or in f64."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_registry

from .arrays import array_of, wide_dtype
from .literals import as_written
from .stand_ins import STAND_INS


@dataclass(frozen=True)
class Kernel:
    name: str
    #: Every attribute that the op defines, in one form whether it ran eagerly or in a graph.
    attributes: tuple[tuple[str, Any], ...]
    outputs: int

    @staticmethod
    def of(name: str, given: Mapping[str, Any], outputs: int) -> Kernel:
        attributes = tuple(
            (key, default if given.get(key) is None else _plain(kind, given[key]))
            for key, kind, default in _attribute_kinds(name)
        )
        return Kernel(name, attributes, outputs)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return dict(self.attributes)

    @property
    def stateful(self) -> bool:
        return bool(op_def_registry.get(self.name).is_stateful)

    @cached_property
    def input_names(self) -> list[str]:
        """The members of a list are numbered."""
        names: list[str] = []
        for argument in op_def_registry.get(self.name).input_arg:
            count = self.settings.get(argument.number_attr) or len(self.settings.get(argument.type_list_attr, ()))
            listed = argument.number_attr or argument.type_list_attr
            names += [f"{argument.name}{index}" for index in range(count)] if listed else [argument.name]
        return names

    def with_settings(self, **settings: Any) -> Kernel:
        return replace(self, attributes=tuple((self.settings | settings).items()))

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Unseen by op callbacks and by gradient tapes."""
        return list(execute.quick_execute(self.name, self.outputs, list(inputs), self._flat, context.context()) or ())

    def run_anywhere(self, inputs: Sequence[Any]) -> list[Any]:
        """Some ops run on a CPU only under XLA, as the gradients of a grouped convolution do."""
        try:
            return self.run(inputs)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, tf.errors.NotFoundError) as error:
            if self.stateful or len(op_def_registry.get(self.name).input_arg) != len(inputs):
                raise
            # XLA must know sizes and axes when it compiles.
            sizes = tuple(tuple(array_of(each).tolist()) if _is_size(each) else None for each in inputs)
            try:
                return list(tf.nest.flatten(_compiled(self, sizes)(*inputs)))
            except (tf.errors.OpError, ValueError, TypeError):
                raise error from None

    def run_in_f64(self, inputs: Sequence[Any]) -> list[Any]:
        """Takes inputs whose floats are f64 already. Raises `tf.errors.OpError` if the op has no such form."""
        if self.name in STAND_INS:
            return list(tf.nest.flatten(STAND_INS[self.name](self, *inputs)))
        return self._widened.run(inputs)

    @cached_property
    def _flat(self) -> tuple[Any, ...]:
        def given(value: Any) -> Any:
            if isinstance(value, tuple):
                return [given(element) for element in value]
            return value.as_datatype_enum if isinstance(value, tf.DType) else value

        return tuple(part for key, value in self.attributes if value is not None for part in (key, given(value)))

    @cached_property
    def _widened(self) -> Kernel:
        def widened(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(widened, value))
            return wide_dtype(value) if isinstance(value, tf.DType) else value

        return self.with_settings(**{key: widened(value) for key, value in self.attributes})


def _is_size(tensor: Any) -> bool:
    return bool(tensor.dtype == tf.int32 and tensor.ndim == 1 and tensor.shape[0] <= 8)


@cache
def _compiled(kernel: Kernel, sizes: tuple[tuple[int, ...] | None, ...]) -> Any:
    op = getattr(tf.raw_ops, kernel.name)
    taken = inspect.signature(op).parameters
    settings = {key: list(each) if isinstance(each, tuple) else each for key, each in kernel.attributes if key in taken}

    def run(*inputs: Any) -> Any:
        given = [each if size is None else size for each, size in zip(inputs, sizes, strict=True)]
        return op(**dict(zip(kernel.input_names, given, strict=True)), **settings)

    return tf.function(run, jit_compile=True, autograph=False)


@cache
def _attribute_kinds(name: str) -> list[tuple[str, str, Any]]:
    """The name, type and default of each attribute."""

    def default(attribute: Any) -> Any:
        value = attribute.default_value
        field = value.WhichOneof("value")
        if field == "list":
            return _plain(attribute.type, next((list(items) for _, items in value.list.ListFields()), []))
        return None if field is None else _plain(attribute.type, getattr(value, field))

    return [(attribute.name, attribute.type, default(attribute)) for attribute in op_def_registry.get(name).attr]


def _plain(kind: str, value: Any) -> Any:
    if kind.startswith("list("):
        return tuple(_plain(kind[5:-1], element) for element in value)
    if kind == "type":
        return tf.as_dtype(value)
    if kind == "shape":
        return tf.TensorShape(value)
    if kind == "string":
        return value.decode() if isinstance(value, bytes) and value.isascii() else value
    if kind == "float":
        return as_written(np.float32(value))
    return {"int": int, "bool": bool}[kind](value) if kind in ("int", "bool") else value

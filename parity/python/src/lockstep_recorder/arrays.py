"""Plain trees of arrays, for JAX and anything else."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any

import numpy as np

from .backend import Backend, Cell
from .errors import RecorderError
from .layouts import Array, Layout
from .names import Names
from .trees import leaves, map_leaves

_GROUPS = ("param", "state", "opt")
#: Begins the dtype of a random key of JAX's; the name of its generator follows.
_KEY = "key:"


class ArraysBackend(Backend):
    framework = "arrays"
    producer = "arrays"

    def __init__(self, state: Any, names: Names) -> None:
        super().__init__()
        if not isinstance(state, MutableMapping) or not state or not set(state) <= set(_GROUPS):
            raise RecorderError(
                'models must be PyTorch modules, Keras layers, or a dictionary of arrays under "param", "state" and '
                f'"opt", not {list(state) if isinstance(state, Mapping) else type(state).__name__}'
            )
        self._state = state
        self._names = names
        self._written: dict[str, Array] = {}

    def cells(self) -> Iterator[tuple[str, Cell]]:
        for group, tree in self._state.items():
            for own, value in leaves(tree):
                path, shape = self._names.path(own), np.shape(_numbers(value))
                owner = path.rpartition("/")[0] if group == "opt" else path
                layout = self._names.layout(owner, Layout()) if shape else Layout()
                write = partial(self._written.__setitem__, f"{group}/{own}")
                yield f"{group}/{path}", Cell(shape, partial(self.to_array, value), write, layout)

    def dtype(self) -> str:
        dtypes = [np.dtype(getattr(_numbers(value), "dtype", float)) for _, value in leaves(self._state.get("param"))]
        floats = [dtype for dtype in dtypes if "float" in dtype.name]
        return min(floats, key=lambda dtype: dtype.itemsize).name if floats else "float32"

    def to_array(self, value: Any) -> Array:
        return np.asarray(_numbers(value))

    def dtype_of(self, value: Any) -> str:
        return f"{_KEY}{sys.modules['jax'].random.key_impl(value)}" if _is_key(value) else super().dtype_of(value)

    def restore_dtype(self, array: Array, dtype: str) -> Any:
        if dtype.startswith(_KEY) and "jax" in sys.modules:
            return sys.modules["jax"].random.wrap_key_data(array.astype(np.uint32), impl=dtype.removeprefix(_KEY))
        return super().restore_dtype(array, "uint32" if dtype.startswith(_KEY) else dtype)

    def from_array(self, array: Array, like: Any) -> Any:
        return self._as(array if _is_key(like) else super().from_array(array, like), like)

    def begin(self) -> None:
        """Leaves are replaced rather than written to, since JAX's arrays cannot change."""

        def restored(name: str, value: Any) -> Any:
            if name not in self._written:
                return value
            return self._as(self._written[name].astype(self.to_array(value).dtype), value)

        if self._written:
            self._state.update({group: map_leaves(restored, tree, group) for group, tree in self._state.items()})
            self._written.clear()

    def _as(self, array: Array, like: Any) -> Any:
        """`array` as the kind of object that `like` is."""
        if _is_key(like):
            return self.restore_dtype(array, self.dtype_of(like))
        if type(like) in (bool, int, float):
            return array.item()
        return sys.modules["jax"].numpy.asarray(array) if _is_of_jax(like) else array


def _is_of_jax(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def _is_key(value: Any) -> bool:
    return _is_of_jax(value) and sys.modules["jax"].dtypes.issubdtype(value.dtype, sys.modules["jax"].dtypes.prng_key)


def _numbers(value: Any) -> Any:
    return sys.modules["jax"].random.key_data(value) if _is_key(value) else value

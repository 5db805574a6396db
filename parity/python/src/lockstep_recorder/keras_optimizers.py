"""Keras's optimizers' slots in Lockstep's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import keras
import numpy as np
import tensorflow as tf

from .backend import Cell
from .layouts import Array, Layout

_SLOTS = {
    "adam": {"_momentums": "m", "_velocities": "v", "_velocity_hats": "v_max"},
    "sgd": {"momentums": "momentum"},
    "rmsprop": {"_velocities": "square", "_momentums": "momentum", "_average_gradients": "mean"},
}
#: The slots that options give to any optimizer.
_OPTIONAL_SLOTS = ("_accumulated_gradients", "_model_variables_moving_average")
_valued: WeakValueDictionary[int, Any] = WeakValueDictionary()


def storage(variable: Any) -> Any:
    """The TensorFlow variable behind one of Keras's, or None while Keras puts off making it."""
    return variable._value if isinstance(variable, keras.Variable) else variable


def has_value(variable: Any) -> bool:
    """A variable that `tf.function`'s first trace makes has no value until the second."""
    stored = storage(variable)
    if stored is not None and id(stored) not in _valued and tf.raw_ops.VarIsInitializedOp(resource=stored.handle):
        _valued[id(stored)] = stored
    return id(stored) in _valued


def variable_cell(variable: Any, layout: Layout, scale_of: Callable[[], float] = lambda: 1) -> Cell:
    """Keras holds `scale_of()` times what the record holds."""
    stored = storage(variable)

    def read() -> Array:
        array, scale = np.asarray(stored.numpy()), scale_of()
        return array if scale == 1 else np.asarray(array / scale)

    def write(array: Array) -> None:
        # Scaling there and back would move the last bit of a value that is right already.
        if (scale := scale_of()) == 1 or not np.array_equal(read(), array):
            stored.assign(np.asarray(array * scale).astype(stored.dtype.as_numpy_dtype))

    return Cell(tuple(stored.shape), read, write, layout)


def _kind_of(optimizer: Any) -> str:
    kinds = {"adam": keras.optimizers.Adam, "sgd": keras.optimizers.SGD, "rmsprop": keras.optimizers.RMSprop}
    return next((kind for kind, base in kinds.items() if isinstance(optimizer, base)), type(optimizer).__name__.lower())


def slot_cells(outer: Any, layouts: dict[int, Layout]) -> Iterator[tuple[str, Any, str, Cell]]:
    """Each slot's group, variable, name and cell. An optimizer that Lockstep does not have keeps its own names.

    The group "exact" has what only a Keras follower needs in order to go on with the same bits.
    """
    optimizer = inner(outer)
    if not optimizer.built or not all(map(has_value, optimizer.variables[-1:])):
        return
    kind, variables = _kind_of(optimizer), optimizer._trainable_variables
    attributes = (
        _OPTIONAL_SLOTS if kind in _SLOTS else [key for key in vars(optimizer) if not key.endswith("_variables")]
    )
    names = {key: key.strip("_") for key in attributes} | _SLOTS.get(kind, {})
    # These come first, since the count of updates decides a scheduled learning rate.
    for name, scalar in _scalars(outer).items():
        yield "exact", variables[0], name, variable_cell(scalar, Layout())
    # Keras keeps the learning rate inside a momentum, and SGD's sign too.
    scales = {
        ("sgd", "momentum"): lambda: -float(optimizer.learning_rate) or -1.0,
        ("rmsprop", "momentum"): lambda: float(optimizer.learning_rate) or 1.0,
    }
    for attribute, name in names.items():
        slots = getattr(optimizer, attribute, None)
        if not isinstance(slots, list) or len(slots) != len(variables):
            continue
        for variable, slot in zip(variables, slots, strict=True):
            if isinstance(slot, keras.Variable):
                layout = layouts.get(id(storage(variable)), Layout()) if slot.shape == variable.shape else Layout()
                yield "opt", variable, name, variable_cell(slot, layout, scales.get((kind, name), lambda: 1))
                if (kind, name) in scales:
                    yield "exact", variable, name, _last_bits_cell(slot, layout)
    if kind not in ("sgd", "rmsprop"):
        count = variable_cell(optimizer._iterations, Layout())
        step = Cell((), partial(np.array, count.read()), count.write)
        yield from (("opt", variable, "step", step) for variable in variables)


def inner(optimizer: Any) -> Any:
    """The optimizer inside one that scales the loss."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def _scalars(outer: Any) -> dict[str, Any]:
    """The state that belongs to no one variable, such as Nadam's product of momenta or the scale of the loss."""
    optimizer = inner(outer)
    scheduled = not isinstance(optimizer._learning_rate, keras.Variable)
    counts = scheduled or optimizer.gradient_accumulation_steps or optimizer.ema_overwrite_frequency
    return {
        key.strip("_"): value
        for key, value in (vars(outer) | vars(optimizer)).items()
        if isinstance(value, keras.Variable) and key != "_learning_rate" and (counts or key != "_iterations")
        if has_value(value)
    }


def _last_bits_cell(slot: Any, layout: Layout) -> Cell:
    """Restores the bits that scaling has lost, and nothing that another learning rate would give."""
    cell = variable_cell(slot, layout)

    def write(array: Array) -> None:
        if np.allclose(cell.read(), array, rtol=1e-6, atol=1e-37):
            cell.write(array)

    return Cell(cell.shape, cell.read, write, layout)

"""PyTorch's optimizers' slots in Lockstep's terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from .backend import Cell
from .layouts import Array, Layout

_SLOTS = {
    "adam": {"exp_avg": "m", "exp_avg_sq": "v", "max_exp_avg_sq": "v_max", "step": "step"},
    "sgd": {"momentum_buffer": "momentum"},
    "rmsprop": {"square_avg": "square", "momentum_buffer": "momentum", "grad_avg": "mean"},
}


def to_array(tensor: Any) -> Array:
    """Shares the tensor's memory where it can."""
    tensor = tensor.detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    array: Array = tensor.numpy()
    return array


def tensor_cell(tensor: Any, layout: Layout) -> Cell:
    def write(array: Array) -> None:
        values = torch.from_numpy(array)
        with torch.no_grad():
            tensor.copy_(values.to_sparse(tensor.sparse_dim()) if tensor.is_sparse else values)

    return Cell(tuple(tensor.shape), partial(to_array, tensor), write, layout)


def _kind_of(optimizer: Any) -> str:
    if isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW):
        return "adam"
    if isinstance(optimizer, torch.optim.SGD):
        return "sgd"
    return "rmsprop" if isinstance(optimizer, torch.optim.RMSprop) else type(optimizer).__name__.lower()


def slot_cells(optimizer: Any, parameter: Any, layout: Layout) -> Iterator[tuple[str, str, Cell]]:
    """Each slot's group, name and cell. An optimizer that Lockstep does not have keeps its own names."""
    known = _SLOTS.get(_kind_of(optimizer))
    state = optimizer.state.get(parameter, {})
    if isinstance(state.get("step"), int):
        yield "exact", "step", Cell((), partial(np.array, state["step"]), lambda array: state.update(step=int(array)))
    for key, value in state.items():
        if not isinstance(value, torch.Tensor) or (known is not None and key not in known):
            continue
        cell = tensor_cell(value, layout if value.shape == parameter.shape else Layout())
        if key == "step":
            cell = Cell((), partial(np.array, int(value), np.int64), cell.write)
        yield "opt", (key if known is None else known[key]), cell


def make_slots(
    optimizer: Any,
    group: Mapping[str, Any],
    parameter: Any,
    layout: Layout,
    recorded: Mapping[str, Array],
    counts: bool,
) -> None:
    """Makes zeros for `recorded` to be written into. Untouched state is left for the optimizer to make.

    `counts` says that the optimizer keeps its step as a Python number.
    """
    if optimizer.state.get(parameter) or not any(array.any() for array in recorded.values()):
        return
    kind = _kind_of(optimizer)
    keys = list(recorded)
    if kind in _SLOTS:
        optional = {"max_exp_avg_sq": "amsgrad", "momentum_buffer": "momentum", "grad_avg": "centered"}
        keys = [key for key in _SLOTS[kind] if key not in optional or group[optional[key]]]
        keys += ["step"] * (kind == "rmsprop")
    device = parameter.device if group.get("fused") or group.get("capturable") else "cpu"
    state = optimizer.state[parameter]
    for key in keys:
        shape = () if key == "step" else recorded[key].shape if key in recorded else None
        if shape is None or (key != "step" and shape == layout.record_shape(tuple(parameter.shape))):
            state[key] = torch.zeros_like(parameter)
        else:
            state[key] = parameter.new_zeros(shape) if shape else torch.zeros((), device=device)
    if counts:
        state["step"] = 0

"""Loops and branches keep tensors in lists and optionals. A trace has only the tensors, as eager code would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from ..trace import Site
from .arrays import array_of, is_numeric
from .kernels import Kernel
from .values import Known

if TYPE_CHECKING:
    from .capture import Capture

Items = tuple[Known | None, ...]


def record_list_op(capture: Capture, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[Any], site: Site) -> bool:
    """Returns whether the op is one of those that lists are followed through."""
    values, name = capture.values, kernel.name.removeprefix("TensorList")
    items = values.known(inputs[0]).items if inputs and inputs[0].dtype == tf.variant else None

    def make(result: Items) -> None:
        values.bind(outputs[0], Known(items=result))

    def give(tensor: Any, item: Known | None) -> None:
        if item is not None:
            values.bind(tensor, item)

    if name in ("EmptyTensorList", "OptionalNone", "Reserve"):
        make((None,) * int(array_of(inputs[1])) if name == "Reserve" else ())
    elif name == "OptionalFromValue":
        make(tuple(_element(capture, each, site) for each in inputs))
    elif name == "FromTensor":
        make(_rows(capture, inputs[0], site))
    elif name in ("Scatter", "ScatterV2"):
        size = max(int(array_of(inputs[3])), 0) if name == "ScatterV2" else 0
        make(_placed((None,) * size, array_of(inputs[1]), _rows(capture, inputs[0], site)))
    elif items is None:
        return False
    elif name == "PushBack":
        make((*items, _element(capture, inputs[1], site)))
    elif name == "PopBack":
        make(items[:-1])
        give(outputs[1], items[-1])
    elif name == "SetItem":
        make(_placed(items, [array_of(inputs[1])], [_element(capture, inputs[2], site)]))
    elif name == "ScatterIntoExistingList":
        make(_placed(items, array_of(inputs[2]), _rows(capture, inputs[1], site)))
    elif name == "GetItem":
        give(outputs[0], items[int(array_of(inputs[1]))])
    elif name == "OptionalGetValue":
        for tensor, item in zip(outputs, items, strict=False):
            give(tensor, item)
    elif name == "Resize":
        size = int(array_of(inputs[1]))
        make((items + (None,) * size)[:size])
    elif name in ("Stack", "Gather") and outputs[0].shape[0]:
        chosen = items if name == "Stack" else [items[index] for index in array_of(inputs[1])]
        _stack(capture, chosen, outputs[0], site)
    elif name == "ZerosLike":
        make((None,) * len(items))
    elif name == "AddN":
        make(_sums(capture, [values.known(each).items or () for each in inputs], site))
    else:
        return False
    return True


def _element(capture: Capture, tensor: Any, site: Site) -> Known:
    return capture.values.settled(tensor, site) if is_numeric(tensor) else capture.values.known(tensor)


def _placed(items: Items, places: Any, elements: Sequence[Known | None]) -> Items:
    result = list(items)
    for place, element in zip(map(int, places), elements, strict=True):
        result += [None] * (place + 1 - len(result))
        result[place] = element
    return tuple(result)


def _rows(capture: Capture, tensor: Any, site: Site) -> Items:
    count = tensor.shape[0]
    rows = capture.run(Kernel.of("Unpack", {"num": count, "T": tensor.dtype}, count), [tensor], site)
    return tuple(_element(capture, row, site) for row in rows)


def _stack(capture: Capture, items: Sequence[Known | None], result: Any, site: Site) -> None:
    rows = tf.unstack(result)
    for row, item in zip(rows, items, strict=True):
        if item is not None:
            capture.values.bind(row, item)
    capture.record(Kernel.of("Pack", {"N": len(rows), "T": result.dtype}, 1), rows, [result], site)


def _sums(capture: Capture, lists: Sequence[Items], site: Site) -> Items:
    def total(parts: list[Known]) -> Known | None:
        if len(parts) < 2:
            return next(iter(parts), None)
        if parts[0].items is not None:
            return Known(items=_sums(capture, [each.items or () for each in parts], site))
        outputs = capture.values.value(parts[0], site).node.outputs[capture.values.value(parts[0], site).output]
        kernel = Kernel.of("AddN", {"N": len(parts), "T": outputs[1]}, 1)
        return capture.add_node(kernel, parts, [outputs], site)[0]

    longest = max(map(len, lists))
    return tuple(
        total([item for each in lists for item in each[index : index + 1] if item]) for index in range(longest)
    )

"""What the recorder needs of a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .errors import RecorderError
from .layouts import Array, Layout


@dataclass(frozen=True)
class Cell:
    """One tensor of a run's state. `read` and `write` are in the framework's layout."""

    shape: tuple[int, ...]
    read: Callable[[], Array]
    write: Callable[[Array], object]
    layout: Layout = field(default_factory=Layout)


class Backend(ABC):
    #: "pytorch", "keras" or "arrays"; a follower goes by it to tell a record of its own framework.
    framework: str
    producer: str

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    @abstractmethod
    def cells(self) -> Iterator[tuple[str, Cell]]:
        """Every tensor of the state that exists by now, by its name in the record."""

    @abstractmethod
    def dtype(self) -> str:
        """The narrowest float type that the run computes in, as NumPy names it."""

    def weight_dtype(self) -> str:
        return self.dtype()

    def to_array(self, value: Any) -> Array:
        return np.asarray(value)

    def dtype_of(self, value: Any) -> str:
        return self.to_array(value).dtype.name

    def restore_dtype(self, array: Array, dtype: str) -> Any:
        """An input for the model that has the dtype of the recorded run's, as `dtype_of` named it."""
        return self.from_array(array.astype(dtype), None)

    def from_array(self, array: Array, like: Any) -> Any:
        """An input for the model. `like` is the user's own, or None."""
        return array.astype(self.input_dtype(array, None if like is None else np.asarray(like).dtype))

    def input_dtype(self, array: Array, like: Any) -> Any:
        if array.dtype.kind != "f":
            return array.dtype if like is None else like
        return self.dtype() if like is None or self.dtype() == "float64" else like

    def input_layout(self, array: Array) -> Layout:
        return Layout()

    def built(self) -> bool:
        """False while the first call may still make variables."""
        return True

    def header(self) -> dict[str, Any]:
        """Further fields of `run.json`. Once they have been asked for, layouts stay as they are."""
        return {}

    def follow(self, header: Mapping[str, Any]) -> None:  # noqa: B027 (optional)
        """Called once, with the `run.json` of the record that the run follows."""

    def make_slots(self, state: Mapping[str, Array]) -> None:  # noqa: B027 (optional)
        """Makes the optimizer state that `state` has and that the framework would make only at its first update."""

    def begin(self) -> None:  # noqa: B027 (optional)
        """Called before each recorded step."""

    def end(self) -> None:  # noqa: B027 (optional)
        """Called after each recorded step."""

    def close(self) -> None:
        while self._undo:
            self._undo.pop()()


def by_name(entries: Iterable[tuple[str, Cell]]) -> dict[str, Cell]:
    """As in Lockstep, the slots of a parameter's second optimizer end in 2."""
    cells: dict[str, Cell] = {}
    for name, cell in entries:
        if name in cells and not name.startswith(("opt/", "exact/")):
            raise RecorderError(f"two tensors are named {name}; look at the rename map")
        unique, count = name, 1
        while unique in cells:
            count += 1
            unique = f"{name}{count}"
        cells[unique] = cell
    return cells

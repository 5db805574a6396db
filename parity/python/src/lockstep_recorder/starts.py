"""The state that each step starts from: kept for the record's first file, and set from a followed record."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .backend import Backend, Cell, by_name
from .errors import RecorderError
from .layouts import Array, Layout
from .names import Names

#: The groups that an optimizer may make at its first update.
_OPTIMIZER_GROUPS = ("opt/", "exact/")

_FEWEST_TO_CORRELATE = 16
_ROUNDING_TO_16_BITS = 2**-8


def replacement(name: str, own: Array, given: Array) -> list[dict[str, Any]]:
    """The record's note on a tensor of the run's own that `given` replaces, or none if the two are equal."""
    if own.shape == given.shape and np.array_equal(own, given, equal_nan=True):
        return []
    largest = relative = None
    if own.shape == given.shape:
        differs = own != given
        distance = float(np.abs(own[differs].astype(np.float64) - given[differs]).max())
        if np.isfinite(distance):
            size = float(np.abs(given[np.isfinite(given)]).max(initial=0))
            largest, relative = distance, distance / (size or distance or 1)
    altered = {"altered": True} if relative is not None and _is_altered(own, given) else {}
    return [{"name": name, "largest": largest, "relative": relative, **altered}]


def _is_altered(own: Array, given: Array) -> bool:
    """Whether they are the same examples or draws, scaled or shifted otherwise. Others would be far less alike."""
    one, other = own.astype(np.float64).ravel(), given.astype(np.float64).ravel()
    if len(one) < _FEWEST_TO_CORRELATE or np.allclose(one, other, rtol=_ROUNDING_TO_16_BITS, atol=1e-7):
        return False
    with np.errstate(all="ignore"):
        return bool(abs(np.corrcoef(one, other)[0, 1]) > 0.999)


class Starts:
    def __init__(self, names: Names, following: bool) -> None:
        self._names = names
        self._following = following
        #: Whether no step has been written yet.
        self.first = True
        #: What the run's own code changed since the last step ended. It stays as it is, and so counts in this step.
        self.changed: list[str] = []
        #: The run's own state before its first recorded step, in the framework's layout.
        self._own: dict[str, Array] = {}
        self._after_last_step: Mapping[str, Array] = {}
        self._given: Mapping[str, Array] = {}
        self._adopted: dict[str, Layout] = {}

    def open(self, backend: Backend, given: Mapping[str, Array]) -> None:
        """Begins a step, for which a followed record has the state `given`."""
        self._adopted.clear()
        cells = by_name(backend.cells()) if self._after_last_step else {}
        self.changed = [
            name for name, left in self._after_last_step.items() if name not in cells or not _holds(cells[name], left)
        ]
        self._given = {name: given[name] for name in given.keys() - self.changed}
        backend.make_slots(self._given)

    def adopt(self, backend: Backend) -> None:
        """Deals with each tensor that is new in this step, or whose layout has turned out to be another."""
        if not self.first and not self._following:
            return
        for name, cell in by_name(backend.cells()).items():
            if self._adopted.get(name) == cell.layout:
                continue
            self._adopted[name] = cell.layout
            if self.first and name not in self._own:
                self._own[name] = np.array(cell.read())
            given = self._given.get(name)
            shape = cell.layout.record_shape(cell.shape)
            if given is not None and given.shape == shape:
                cell.write(cell.layout.from_record(given))
            elif given is not None and not self._names.ignored(name):
                raise RecorderError(f"{name} has shape {list(shape)} here, {list(given.shape)} in the followed record")

    def before_first_step(
        self, cells: Mapping[str, Cell], state: Mapping[str, Array]
    ) -> tuple[dict[str, Array], list[dict[str, Any]]]:
        """The record's first file, and what was replaced in it. Asked after that step, when lazy variables exist."""
        start, replaced = {}, []
        for name, after in state.items():
            if name not in self._own and not name.startswith(_OPTIMIZER_GROUPS):
                raise RecorderError(f"{name} was made during the first step, unseen; build the model before begin()")
            start[name] = cells[name].layout.to_record(self._own[name]) if name in self._own else np.zeros_like(after)
            if name in self._own and name in self._given:
                own, start[name] = start[name], self._given[name].astype(after.dtype)
                replaced += [] if name.startswith("exact/") else replacement(name, own, start[name])
        return start, replaced

    def close(self, state: Mapping[str, Array]) -> None:
        self.first, self._own = False, {}
        self._after_last_step = state if self._following else {}


def _holds(cell: Cell, array: Array) -> bool:
    return np.array_equal(cell.layout.to_record(cell.read()), array, equal_nan=True)

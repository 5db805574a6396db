"""What happens within a step, as a framework's hooks tell it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from .layouts import Array, Layout
from .names import Names, numbered


class Journal:
    def __init__(self, names: Names, following: bool, on_new_variables: Callable[[], None]) -> None:
        self.names = names
        self.following = following
        #: To be called once variables have been made within a step, before their first use.
        self.on_new_variables = on_new_variables
        #: Whether a recorded step is under way. Hooks copy nothing while none is.
        self.active = False
        #: Whether an optimizer has run outside any step since the last one ended.
        self.stray_update = False
        self.tensors: dict[str, Array] = {}
        #: The names of the layers' outputs, in the order of the calls.
        self.outputs: list[str] = []
        #: The run's own tensors that a followed record's have replaced.
        self.replaced: list[dict[str, Any]] = []
        #: The dtypes of the inputs that a record holds as int64.
        self.dtypes: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._followed: Mapping[str, Array] = {}

    def open(self, followed: Mapping[str, Array]) -> None:
        self.active, self.stray_update, self._followed = True, False, followed

    def close(self) -> None:
        self.active, self._followed = False, {}
        self.tensors, self.outputs, self._counts = {}, [], Counter()
        self.replaced, self.dtypes = [], {}

    def add(self, name: str, array: Array, layout: Layout) -> str:
        """Keeps a copy, and returns its name, which is numbered from the second one on."""
        self._counts[name] += 1
        unique = numbered(name, self._counts[name])
        if not self.names.ignored(name):
            self.tensors[unique] = layout.to_record(array)
        return unique

    def followed_gradient(self, path: str, shape: tuple[int, ...], layout: Layout) -> Array | None:
        """What the followed record has for the next gradient of this parameter, in the framework's layout."""
        name = f"grad/{path}"
        given = self._followed.get(numbered(name, self._counts[name] + 1))
        return None if given is None or given.shape != layout.record_shape(shape) else layout.from_record(given)

    def gradient(self, path: str, array: Array, layout: Layout) -> Array | None:
        """Keeps the run's own gradient, and returns the followed record's, which is to be applied in its place."""
        given = self.followed_gradient(path, array.shape, layout)
        self.add(f"grad/{path}", array, layout)
        return None if given is None else given.astype(array.dtype, copy=False)

    def output(self, path: str, array: Array, layout: Layout) -> None:
        if array.dtype.kind != "c":
            self.outputs.append(self.add(f"output/{path or 'model'}", array, layout))

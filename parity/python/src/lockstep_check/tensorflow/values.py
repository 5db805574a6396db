"""Knows which value of the trace each tensor and each variable holds."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..trace import Json, Site, Trace, Value
from .arrays import array_of, checksum, type_of
from .backend import TensorFlowBackend, read_variable
from .literals import Literal, as_written


@dataclass(eq=False)
class Known:
    """What is known of a tensor. Data and literals get their value when an op first needs it."""

    value: Value | None = None
    literal: Literal | None = None
    # Of data: what made it, and where.
    origin: tuple[Json, Site] | None = None
    # Of a list or an optional. An element that nothing has set is None.
    items: "tuple[Known | None, ...] | None" = None
    # Whether a gradient tape was recording when it was made.
    taped: bool = True
    # The same value behind a `@stop` node.
    stopped: Value | None = None

    def values(self) -> Iterator[Value]:
        yield from (value for value in (self.value, self.stopped) if value is not None)
        for item in self.items or ():
            yield from item.values() if item else ()


@dataclass(eq=False)
class Variable:
    handle: Any
    known: Known
    dtype: Any
    shape: tuple[int, ...]
    written: Site
    # Whether it still has the value that it was made with.
    is_initial: bool = True
    # The `tf.Variable`, once it has been made.
    owner: Any = field(default=lambda: None)
    # While a function is rehearsed: the handle of the copy that stands for it.
    copy: Any = None
    # The checksum of what the last write that was seen has left.
    seal: int | None = None

    @property
    def trainable(self) -> bool:
        return bool(getattr(self.owner(), "trainable", False))

    @property
    def exists(self) -> bool:
        return self.dtype is not None and self.handle() is not None

    def write(self, known: Known, site: Site) -> None:
        self.known, self.written, self.is_initial = known, site, False

    def read(self) -> Any:
        return read_variable(self.handle() if self.copy is None else self.copy, self.dtype)


@dataclass
class Values:
    trace: Trace
    backend: TensorFlowBackend
    # While a function runs: the real tensors of the data that it has used.
    data: dict[Value, Any] | None = None
    _tensors: dict[int, tuple[Any, Known]] = field(default_factory=dict)
    _variables: dict[int, tuple[Any, Variable]] = field(default_factory=dict)

    def bind(self, tensor: Any, known: Known) -> Known:
        key = tensor._id
        self._tensors[key] = weakref.ref(tensor, lambda _: self._tensors.pop(key, None)), known
        return known

    def known(self, tensor: Any) -> Known:
        found = self._tensors.get(tensor._id)
        return found[1] if found else self.bind(tensor, Known(literal=Literal.of(tensor)))

    def bind_variable(self, handle: Any, variable: Variable) -> None:
        key = handle._id
        self._variables[key] = weakref.ref(handle, lambda _: self._variables.pop(key, None)), variable

    def variable(self, handle: Any) -> Variable | None:
        found = self._variables.get(handle._id)
        return found[1] if found else None

    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(variable for _, variable in list(self._variables.values())))

    def settled(self, tensor: Any, site: Site) -> Known:
        """What is known of the tensor, in a form that outlives it."""
        known = self.known(tensor)
        if known.literal is None and known.items is None:
            self.value(known, site, tensor)
        return known

    def value(self, known: Known, site: Site, tensor: Any = None) -> Value:
        if known.value is None:
            known.value = self._leaf(known, known.literal.tensor(False) if known.literal else tensor, site)
        return known.value

    def full(self, literal: Literal, size: tuple[int, ...], site: Site) -> Value:
        attributes, dtype = {"value": literal.attribute, "size": list(size)}, literal.dtype.name
        return self.trace.add("full", [], [(size, dtype)], site, attributes, {"dtype": dtype})[0]

    def alive(self) -> list[Value]:
        known = [each for _, each in list(self._tensors.values())] + [each.known for each in self.variables()]
        return list({value: None for each in known for value in each.values()})

    def real_values(self) -> Iterator[tuple[Value, Callable[[], Any]]]:
        """The living values that are at hand, each with a way to its tensor."""
        yield from ((known.value, tensor) for tensor, known in list(self._tensors.values()) if known.value)
        yield from ((each.known.value, each.read) for each in self.variables() if each.known.value and each.exists)

    def verify(self, variable: Variable, tensor: Any, site: Site) -> None:
        """Takes a variable's real `tensor` as data, if something that the adapter did not see has written it."""
        now = checksum(tensor)
        if variable.seal not in (None, now):
            variable.write(Known(literal=Literal.of(tensor), origin=({"what": "unseen"}, site)), site)
            self.value(variable.known, site, tensor)
        variable.seal = now

    def take_real_values(self) -> None:
        """From here on, all that exists is data that comes from the line that last wrote it."""
        for _, known in list(self._tensors.values()):
            if known.value is not None:
                known.origin, known.value, known.stopped = ({"what": "earlier"}, known.value.node.site), None, None
        for variable in self.variables():
            literal = variable.known.literal
            variable.seal = None
            variable.known = Known(literal=literal, origin=({"what": "earlier"}, variable.written))
            if literal is None:
                self.value(variable.known, variable.written, variable.read())

    def _leaf(self, known: Known, tensor: Any, site: Site) -> Value:
        array = array_of(tensor)
        if known.literal is not None and not array.ndim:
            return self.full(known.literal, (), site)
        # A graph holds as a constant what eager code fills.
        if known.origin is None and tensor.dtype.is_floating and array.size and (array == array.flat[0]).all():
            return self.full(Literal(np.array(as_written(array.flat[0])), tensor.dtype), array.shape, site)
        origin, site = known.origin or ({"what": "data"}, site)
        fields: Json = {"data": self.backend.save(tensor), "origin": origin}
        if array.size <= 8 and origin["what"] == "data":
            fields["text"] = np.array2string(array, separator=", ").replace("\n", "")
        value = self.trace.add("@data", [], [type_of(tensor)], site, **fields)[0]
        if self.data is not None:
            self.data[value] = tensor
        return value

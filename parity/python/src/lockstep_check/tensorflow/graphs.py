"""Notes, while a graph is being built, what is not on the stack when it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorflow.python.eager import record
from tensorflow.python.framework import ops, random_seed

from ..hooks import around
from ..trace import Site
from .sites import Sites


class OpNote(NamedTuple):
    site: Site
    taped: bool = False
    # Of a random op: whether the script left its seed to TensorFlow.
    unseeded: bool = False


class Event(NamedTuple):
    tensors: Sequence[Any]
    callback: Callable[[list[Any]], None]
    # Whether it is that of a loss or an update.
    trains: bool


@dataclass
class Notes:
    ops: dict[str, OpNote] = field(default_factory=dict)
    # By the name of the op that they follow, or by "" at the start.
    events: dict[str, list[Event]] = field(default_factory=dict)
    # What has been worked out for each function that the graph defines, by its name and the graph's version.
    programs: dict[tuple[bytes, int], Any] = field(default_factory=dict)
    # The ops that a tape has seen, by the identity of their attributes.
    taped: dict[int, Any] = field(default_factory=dict)


def notes_of(graph: Any) -> Notes:
    if not hasattr(graph, "_lockstep_notes"):
        graph._lockstep_notes = Notes()
    notes: Notes = graph._lockstep_notes
    return notes


class GraphNotes:
    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._unseeded = False

    def install(self) -> None:
        @around(random_seed, "get_seed")
        def get_seed(original: Any, op_seed: Any) -> Any:
            self._unseeded = op_seed is None
            return original(op_seed)

        @around(ops.Graph, "_create_op_helper")
        def create_op(original: Any, graph: Any, op: Any, *arguments: Any, **keywords: Any) -> Any:
            site = self._sites.here()._replace(compiled=True)
            notes_of(graph).ops[op.name] = OpNote(site, record.could_possibly_record(), self._unseeded)
            return original(graph, op, *arguments, **keywords)

    def add_event(self, tensors: Sequence[Any], callback: Callable[[list[Any]], None], trains: bool) -> None:
        notes = notes_of(ops.get_default_graph())
        notes.events.setdefault(next(reversed(notes.ops), ""), []).append(Event(tensors, callback, trains))

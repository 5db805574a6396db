"""Launching a CUDA graph runs no op that can be seen, so what it writes is taken as it comes."""

import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from ..hooks import around
from .memory import View, is_plain, tensor_in
from .operators import named_arguments, new_outputs, schema_of, tensors_in

if TYPE_CHECKING:
    from .capture import Capture

# A whole pass leaves more rounding in its results than one op does.
_ORIGIN = {"what": "opaque", "op": "CUDAGraph.replay", "ulps": 64}


@dataclass
class Graph:
    written: weakref.WeakKeyDictionary[Any, set[View]] = field(default_factory=weakref.WeakKeyDictionary)
    has_update: bool = False

    def note_op(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        if not isinstance(func, torch._ops.OpOverload) or (schema := schema_of(func)).is_view:
            return
        named = named_arguments(schema, args, kwargs)
        for tensor in tensors_in(
            [new_outputs(schema, result), [named.get(each) for each in schema.written + schema.outs]]
        ):
            if is_plain(tensor):
                self.written.setdefault(tensor.untyped_storage(), set()).add(View.of(tensor))


def install(capture: "Capture") -> None:
    graphs: weakref.WeakKeyDictionary[Any, Graph] = weakref.WeakKeyDictionary()

    @around(torch.cuda.CUDAGraph, "capture_begin")
    def begin(original: Any, graph: Any, *args: Any, **kwargs: Any) -> None:
        original(graph, *args, **kwargs)
        if not capture.is_idle:
            capture.graph = graphs[graph] = Graph()

    @around(torch.cuda.CUDAGraph, "capture_end")
    def end(original: Any, graph: Any) -> None:
        capture.graph = None
        original(graph)

    @around(torch.cuda.CUDAGraph, "replay")
    def launch(original: Any, graph: Any) -> None:
        original(graph)
        if graph not in graphs or capture.is_idle:
            return
        if graphs[graph].has_update:
            capture.session.fail(
                "its optimizer steps inside a CUDA graph, where no op can be seen: run it without that"
            )
        with capture.aside():
            for storage, views in list(graphs[graph].written.items()) if capture.session.is_tracing else ():
                for view in views:
                    capture.memory.overwrite(tensor_in(storage, view), _ORIGIN, capture.sites.here())

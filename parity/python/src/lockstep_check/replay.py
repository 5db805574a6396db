"""Runs a graph that the checker sends. It may hold the nodes of both sides, so nothing here depends on the script."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from .trace import Json


class Backend(Protocol):
    """A framework's arithmetic. With `wide`, all floats are f64; otherwise each has the dtype that it was run in."""

    def replaying(self, wide: bool) -> AbstractContextManager[None]:
        """Sets aside whatever state of the script could change an op or be changed by one."""

    def load(self, data: Json, wide: bool) -> Any: ...

    def save(self, tensor: Any) -> Json: ...

    def execute(self, node: Json, inputs: list[Any], spent: Sequence[bool], wide: bool) -> tuple[list[Any], bool]:
        """The outputs, and whether the op has no f64 form and so was rounded. It may overwrite `spent` inputs."""

    def inner_values(self, node: Json, inputs: list[Any]) -> list[Any]:
        """Of a fused op: what code that does the same by hand would compute on its way."""

    def is_rounded(self, tensor: Any) -> bool:
        """False for None, and for whole numbers in any dtype: moving a label that is kept as a float can change it."""

    def direction(self, like: Any, seed: int) -> Any:
        """Pseudo-random values in [-1, 1] that depend on nothing but the shape and the seed."""

    def sketch(self, tensor: Any, whole_up_to: int) -> Json:
        """The "sum", the sum of "squares", and as "values" either all elements or a projection of them."""

    def summary(self, tensor: Any) -> list[float]:
        """The sum, the sum of squares and one projection, all finite."""


def _compute(backend: Backend, node: Json, inputs: list[Any], spent: list[bool], wide: bool) -> tuple[list[Any], bool]:
    if "data" in node:
        return [backend.load(node["data"], wide)], False
    if node["op"] == "@nudge":
        return [
            inputs[0] + node["attributes"]["step"] * backend.direction(inputs[0], node["attributes"]["seed"])
        ], False
    if node["op"] == "@slope":
        return [inputs[0] * backend.direction(inputs[0], node["attributes"]["seed"])], False
    if node["op"] == "@scale":
        return [inputs[0] * node["attributes"]["factor"]], False
    if node["op"] == "@sum":
        return [sum(inputs)], False
    if node["op"] == "@stop":
        return inputs, False
    return backend.execute(node, inputs, spent, wide)


def replay(backend: Backend, request: Json) -> Json:
    """Each value is summarised or saved as soon as it exists, and freed after its last use."""
    nodes: list[Json] = request["nodes"]
    wide: bool = request.get("wide", True)
    last_use = {(source, output): index for index, node in enumerate(nodes) for source, output in node["inputs"]}
    values: dict[tuple[int, int], Any] = {}
    aliased: set[tuple[int, int]] = set()
    reply: Json = {"sketches": [], "saved": [], "summaries": [], "inner": [], "rounded": []}
    with backend.replaying(wide):
        for index, node in enumerate(nodes):
            sources = [(source, output) for source, output in node["inputs"]]
            aliases = node["op"] == "@stop" or node.get("call", {}).get("aliases", False)
            spent = [last_use[key] == index and key not in aliased and sources.count(key) == 1 for key in sources]
            try:
                outputs, rounded = _compute(backend, node, [values[key] for key in sources], spent, wide)
            except Exception as error:
                return {"failed": {"node": index, "reason": str(error).partition("\n")[0]}}
            if rounded:
                reply["rounded"].append(index)
            if "jitter" in node:
                size, seed = node["jitter"]
                outputs = [
                    each + each * size * backend.direction(each, seed) if backend.is_rounded(each) else each
                    for each in outputs
                ]
            if aliases:
                aliased.update(sources, ((index, output) for output in range(len(outputs))))
            for output, whole_up_to in node.get("sketch", ()):
                reply["sketches"].append(backend.sketch(outputs[output], whole_up_to))
            reply["saved"] += [backend.save(outputs[output]) for output in node.get("save", ())]
            if request.get("summaries"):
                reply["summaries"].append([None if each is None else backend.summary(each) for each in outputs])
                for each in backend.inner_values(node, [values[key] for key in sources]):
                    reply["inner"].append([math.prod(each.shape), backend.summary(each)])
            values.update(((index, output), each) for output, each in enumerate(outputs) if (index, output) in last_use)
            del outputs
            for key in sources:
                if last_use[key] == index:
                    values.pop(key, None)
    return reply

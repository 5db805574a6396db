"""Runs a graph that the checker sends. It may hold the nodes of both sides, so nothing here depends on the script."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from .arrays import FORMATS
from .backend import Backend, CannotRun
from .trace import Json

Place = tuple[int, int]

# Where a replay's data has more elements to widen than the first, tensors over the second are widened at each use.
_MOST_WIDENED = 2**26
_LARGE = 2**16


class _Deferred(NamedTuple):
    """Large data or a large constant, or a view of one, which takes no memory until an op uses it."""

    node: Json
    inputs: list["_Deferred"]
    output: int


class Replay:
    """With a "twin", each value has a second form, in which the nodes that are marked "narrow" have rounded."""

    def __init__(self, backend: Backend, request: Json) -> None:
        self._backend = backend
        self.nodes: list[Json] = request["nodes"]
        self._wide: bool = request.get("wide", True)
        self._twin: bool = request.get("twin", False)
        self._summarises: bool = request.get("summaries", False)
        self._keeps_shapes: bool = request.get("keeps_shapes", False)
        self._last_use = {tuple(place): index for index, node in enumerate(self.nodes) for place in node["inputs"]}
        self.values: dict[Place, Any] = {}
        self.twins: dict[Place, Any] = {}
        self._aliased: set[Place] = set()
        self._used: dict[int, list[int]] = defaultdict(list)
        for index, output in self._last_use:
            self._used[index].append(output)
        narrow = [node["data"] for node in self.nodes if "data" in node and node["data"]["dtype"] != "float64"]
        self._defers = self._wide and sum(math.prod(data["shape"]) for data in narrow) > _MOST_WIDENED
        moves = [index for index, node in enumerate(self.nodes) if node["op"] == "@progress"]
        self._movements = {index: place for place, index in enumerate(moves)}
        summaries = [None] * len(self.nodes) * self._summarises
        self.reply: Json = {"summaries": summaries, "inner": [], "rounded": [], "progress": [None] * len(moves)}
        # By node: the list that an answer goes into, its place there, the output, and what else was asked.
        self._wanted: dict[int, list[tuple[str, int, int, Any]]] = defaultdict(list)
        for name in ("sketches", "rows", "saved", "damage"):
            self.reply[name] = [None] * len(request.get(name, ()))
            for place, (node, output, detail) in enumerate(request.get(name, ())):
                self._wanted[node].append((name, place, output, detail))

    def _compute(self, node: Json, inputs: list[Any], spent: list[bool], wide: bool) -> tuple[list[Any], bool]:
        backend, attributes = self._backend, node.get("attributes", {})
        if "data" in node:
            return [backend.load(node["data"], wide)], False
        if node["op"] in ("@stop", "@real", "@progress"):
            return inputs[:1], False
        own: dict[str, Callable[[], Any]] = {
            "@nudge": lambda: inputs[0] + attributes["step"] * backend.direction(inputs[0], attributes["seed"]),
            "@slope": lambda: inputs[0] * backend.direction(inputs[0], attributes["seed"]),
            "@scale": lambda: inputs[0] * attributes["factor"],
            "@output": lambda: backend.as_output(inputs[0], attributes["axis"]),
            "@select": lambda: backend.arrays.select(inputs[0], attributes["spans"]),
            "@power": lambda: inputs[0] ** attributes["exponent"],
            "@layout": lambda: backend.with_array(
                inputs[0], lambda array: backend.arrays.laid_out(array, **attributes)
            ),
            "@shift": lambda: backend.with_array(inputs[0], lambda array: _shifted(array, attributes["offset"])),
            "@sum": lambda: sum(inputs[1:], inputs[0]),
        }
        if node["op"] not in own:
            return backend.execute(node, inputs, spent, wide)
        try:
            return [own[node["op"]]()], False
        except Exception as error:
            raise CannotRun(str(error)) from error

    def _compute_twins(self, node: Json, sources: list[Place], exact: list[Any]) -> list[Any]:
        """Decisions keep their exact outcome unless the node is "free": one flipped ReLU is no fault of a format."""
        backend, narrow, free = self._backend, node.get("narrow", False), node.get("free", False)
        kinks = () if free or "data" in node else backend.kinks(node)
        moved = [place not in kinks and source in self.twins for place, source in enumerate(sources)]
        if not any(moved) and (not narrow or (kinks and len(kinks) == len(sources))):
            return exact
        inputs = [
            self.twins[source] if own else self.at_hand(self.values[source])
            for own, source in zip(moved, sources, strict=True)
        ]
        outputs = self._compute(node, inputs, [False] * len(inputs), not narrow)[0]
        # A fused op's scratch memory has another size in f64, and its backward op needs the real one.
        return [
            backend.widen(own) if free or backend.format_of(own) in FORMATS or _shape(own) != _shape(other) else other
            for own, other in zip(outputs, exact, strict=True)
        ]

    def _jittered(self, tensor: Any, size: float, seed: int) -> Any:
        """Whole numbers stay: moving a label that is kept as a float can change it."""
        backend = self._backend
        if backend.format_of(tensor) not in FORMATS or backend.arrays.is_whole(tensor):
            return tensor
        return tensor + tensor * size * backend.direction(tensor, seed)

    def _answer(self, name: str, exact: Any, twin: Any, detail: Any) -> Json:
        backend = self._backend
        if name == "sketches":
            return backend.arrays.sketch(exact)
        if name == "rows":
            return backend.arrays.rows(exact, True)
        if name == "saved":
            return backend.save(exact)
        return backend.arrays.damage(backend.cast(exact, detail) if detail else twin, exact)

    def at_hand(self, value: Any) -> Any:
        if not isinstance(value, _Deferred):
            return value
        inputs = [self.at_hand(each) for each in value.inputs]
        tensor = self._compute(value.node, inputs, [False] * len(inputs), True)[0][value.output]
        return self._jittered(tensor, *value.node["jitter"]) if "jitter" in value.node else tensor

    def _can_defer(self, node: Json, inputs: list[Any]) -> bool:
        if not self._defers or node.get("narrow"):
            return False
        if "data" in node:
            return bool(math.prod(node["data"]["shape"]) > _LARGE)
        if node["op"] == "full" and not inputs:
            # An optimizer makes the zeros of all its weights before it uses the first.
            return bool(math.prod(node["attributes"].get("size", ())) > _LARGE)
        return _aliases(node) and all(isinstance(each, _Deferred) for each in inputs)

    def run_node(self, index: int) -> None:
        """Each value is measured or saved as soon as it exists, and freed after its last use."""
        node = self.nodes[index]
        sources = [(source, output) for source, output in node["inputs"]]
        if not all(source in self.values for source in sources):
            raise CannotRun("an op before it gives fewer results than it takes")
        inputs = [self.values[source] for source in sources]
        defers = self._can_defer(node, inputs)
        if not defers or self._summarises or index in self._wanted:
            self._run(index, sources, [self.at_hand(each) for each in inputs])
        for output in self._used[index] if defers else ():
            self.values[index, output] = _Deferred(node, inputs, output)
        self.release_inputs(index)

    def release_inputs(self, index: int) -> None:
        for source in map(tuple, self.nodes[index]["inputs"]):
            if self._last_use[source] == index:
                self.values.pop(source, None)
                self.twins.pop(source, None)

    def _run(self, index: int, sources: list[Place], inputs: list[Any]) -> None:
        backend, node, reply = self._backend, self.nodes[index], self.reply
        spent = [
            not self._twin and self._last_use[each] == index and each not in self._aliased and sources.count(each) == 1
            for each in sources
        ]
        shapes = node.get("call", {}).get("shapes") if self._keeps_shapes else None
        if shapes is not None and shapes != [list(each.shape) for each in inputs]:
            raise CannotRun("a fused op is given other shapes than it had")
        outputs, rounded = self._compute(node, inputs, spent, self._wide)
        if index in self._movements:
            reply["progress"][self._movements[index]] = backend.arrays.progress(*inputs)
        if rounded:
            reply["rounded"].append(index)
        if "jitter" in node:
            outputs = [self._jittered(each, *node["jitter"]) for each in outputs]
        twins = self._compute_twins(node, sources, outputs) if self._twin else outputs
        if _aliases(node):
            self._aliased.update(sources, ((index, output) for output in range(len(outputs))))
        for name, place, output, detail in self._wanted.pop(index, ()):
            if output >= len(outputs) or outputs[output] is None:
                raise CannotRun("it gives fewer results than were asked for")
            reply[name][place] = self._answer(name, outputs[output], twins[output], detail)
        if self._summarises:
            reply["summaries"][index] = None if outputs[0] is None else backend.arrays.summary(outputs[0])
            for each in backend.inner_values(node, inputs):
                reply["inner"].append([math.prod(each.shape), backend.arrays.summary(each)])
        for output, (each, twin) in enumerate(zip(outputs, twins, strict=True)):
            if (index, output) in self._last_use:
                self.values[index, output] = each
                if twin is not each:
                    self.twins[index, output] = twin


def _shifted(array: Any, offset: int) -> Any:
    return (array + offset).clip(min(int(array.min()), 0))


def _aliases(node: Json) -> bool:
    return node["op"] in ("@stop", "@real") or bool(node.get("call", {}).get("aliases", False))


def _shape(tensor: Any) -> Any:
    return None if tensor is None else tuple(tensor.shape)


def failure(index: int, error: CannotRun) -> Json:
    return {"failed": {"node": index, "reason": str(error).partition("\n")[0]}}


def replay(backend: Backend, request: Json) -> Json:
    run = Replay(backend, request)
    with backend.replaying():
        for index in range(len(request["nodes"])):
            try:
                run.run_node(index)
            except CannotRun as error:
                return failure(index, error)
    return run.reply

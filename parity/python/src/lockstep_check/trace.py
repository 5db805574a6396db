"""A script's ops as a flow of data, in terms of no framework. `docs/adapters.md` describes the format."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]


class Site(NamedTuple):
    """Where an op ran. An op of a backward pass has the site of the op that it differentiates."""

    # The user's lines, the innermost first.
    lines: tuple[str, ...] = ()
    # The line inside an installed library, if the op ran in one, and the library function that the user called.
    library: str = ""
    function: str = ""
    # The library line again, unless it is the framework's own. It tells apart the places inside a library's layer.
    code: str = ""
    # The innermost layer, as a key of a turn's `layers`; its phase, and the user's lines that set the phase.
    layer: int | None = None
    training: bool | None = None
    phase_lines: tuple[str, ...] = ()
    # "forward" (which includes all preparation), "backward", "accumulate" (a gradient is added to earlier ones)
    # or "update".
    stage: str = "forward"
    # In a backward pass: whether the user wrote this code, and whether it runs a part of the forward pass again.
    custom: bool = False
    recomputed: bool = False
    # Whether a compiled graph holds the op.
    compiled: bool = False
    # The loader that ran it, as a key of a turn's `layers`.
    loader: int | None = None
    # How many of the lines lie inside a function that has a gradient rule of its own.
    in_function: int = 0


@dataclass(eq=False, slots=True)
class Node:
    number: int
    op: str
    inputs: Sequence["Value"]
    site: Site
    # All that decides the results besides the inputs: booleans, finite numbers, lists of integers and texts.
    attributes: Json
    # Whatever else the adapter needs to run the op again. The checker hands it back unread.
    call: Json
    # Further fields of the format, such as "data", "traits" and "origin".
    extra: Json
    outputs: list[tuple[tuple[int, ...], str]]
    # By output: what the real run had there, where the adapter has saved it.
    observed: dict[int, Json] | None = None
    # The op of a draw that it is computed from, if any.
    drawn_by: str = ""

    def files(self) -> list[str]:
        saved = [*(self.observed or {}).values(), *([self.extra["data"]] if "data" in self.extra else [])]
        return [each["file"] for each in saved]


@dataclass(eq=False, slots=True)
class Value:
    node: Node
    output: int
    # Whether a gradient could flow from it to a parameter.
    differentiable: bool = False

    @property
    def reference(self) -> tuple[int, int]:
        return self.node.number, self.output


# What attributes with these names do, in both frameworks.
_ROLES = {**dict.fromkeys(("size", "stride", "offset", "index"), "address"), "alpha": "sign", "beta": "factor"}


def roles_in(attributes: Json) -> dict[str, str]:
    return {name: _ROLES[name] for name in attributes if name in _ROLES}


def plain(number: float) -> float | str:
    """JSON has no NaN and no infinity."""
    return number if math.isfinite(number) else repr(number)


@dataclass
class Trace:
    """The nodes that have not been sent yet. Numbers keep rising from turn to turn."""

    nodes: list[Node] = field(default_factory=list)
    count: int = 0
    # The bytes of all data so far.
    saved: int = 0

    def add(
        self,
        op: str,
        inputs: Sequence[Value],
        outputs: list[tuple[tuple[int, ...], str]],
        site: Site,
        attributes: Json | None = None,
        call: Json | None = None,
        **extra: Any,
    ) -> list[Value]:
        """`outputs` has each result's shape and dtype, such as "float32"."""
        node = Node(self.count, op, inputs, site, attributes or {}, call or {}, extra, outputs)
        is_draw = extra.get("origin", {}).get("what") == "draw"
        node.drawn_by = (
            extra["origin"]["op"]
            if is_draw
            else next((each.node.drawn_by for each in inputs if each.node.drawn_by), "")
        )
        self.count += 1
        self.saved += Path(extra["data"]["file"]).stat().st_size if "data" in extra else 0
        self.nodes.append(node)
        return [Value(node, output) for output in range(len(outputs))]

    def take(self, end: int, roots: Iterable[Value]) -> tuple[list[Node], list[Node]]:
        """Removes the nodes numbered below `end`. Returns those that `roots` or other ranks need, and the others.

        The first list starts with the nodes of earlier turns that it refers to.
        """
        taken = [node for node in self.nodes if node.number < end]
        del self.nodes[: len(taken)]
        needed = {value.node for value in roots}
        for node in reversed(taken):
            if node in needed or "posts" in node.extra:
                needed.add(node)
                needed.update(value.node for value in node.inputs)
        return sorted(needed, key=lambda node: node.number), [node for node in taken if node not in needed]

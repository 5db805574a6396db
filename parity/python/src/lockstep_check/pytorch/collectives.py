"""Collectives as nodes that post tensors and nodes that take them, which the checker joins across the ranks."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from ..hooks import around
from ..imports import when_imported
from ..sources import user_lines
from ..trace import Json, Site
from .operators import Schema, tensors_in
from .tensors import type_of

if TYPE_CHECKING:
    from .capture import Capture

NAMESPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
_REDUCTIONS = ("sum", "avg", "product", "min", "max")
_IDLE = {"barrier", "monitored_barrier", "wait_tensor", "wait_tensors", "wrap_tensor_autograd", "check_for_nan"}
_KINDS = {
    kind: names.split()
    for kind, names in {
        "all_reduce": "allreduce allreduce_coalesced all_reduce all_reduce_coalesced",
        "all_gather": "allgather allgather_base allgather_into_tensor_coalesced all_gather_into_tensor "
        "all_gather_into_tensor_out all_gather_into_tensor_coalesced",
        "reduce_scatter": "reduce_scatter reduce_scatter_base reduce_scatter_tensor reduce_scatter_tensor_out "
        "reduce_scatter_tensor_coalesced",
        "all_to_all": "alltoall alltoall_base all_to_all_single shard_dim_alltoall",
        "gather": "gather gather_into_tensor",
        **{name: name for name in ("reduce", "broadcast", "scatter", "send", "recv")},
    }.items()
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names}
# What a rank gives differs by who gets it; only the root gives; only the root gets.
_ADDRESSED = {"reduce_scatter", "all_to_all", "scatter"}
_FROM_ROOT = {"broadcast", "scatter", "recv"}
_TO_ROOT = {"reduce", "gather"}
_INPUTS = ("tensors", "inputs", "input_tensors", "input_tensor", "input")
_OUTPUTS = ("tensors", "outputs", "output_tensors", "output_tensor", "output")


def _items(named: Json, names: tuple[str, ...]) -> list[Any]:
    """A coalesced call has several. Each is a tensor, or a list with one for each rank."""
    found: Any = next((named[name] for name in names if name in named), [])
    return list(found) if isinstance(found, list | tuple) else [found]


def _group_of(named: Json) -> Any:
    if "process_group" in named:
        return dist.ProcessGroup.unbox(named["process_group"])
    name = named["group_name"]
    return dist.distributed_c10d._resolve_process_group(name) if isinstance(name, str) else name


def _reduction_of(named: Json) -> Json | None:
    """None for one that cannot be replayed."""
    given = named.get("reduce_op")
    if given is None or isinstance(given, str):
        return {"collective": given or "join"} if given in (None, *_REDUCTIONS) else None
    if given.op() < len(_REDUCTIONS):
        return {"collective": _REDUCTIONS[given.op()]}
    factor = getattr(dist.ReduceOp.unbox(given), "factor", None) if given.op() == 8 else None
    return None if factor is None else {"collective": "sum", "factor": float(factor)}


@dataclass
class _Call:
    kind: str
    named: Json
    # The global ranks of its group, and the place of this process among them.
    members: list[int]
    own: int
    label: str

    @property
    def root(self) -> int:
        return int(next(self.named[name] for name in ("root_rank", "src", "dst") if name in self.named))

    def key(self, item: int, source: int, target: int) -> str:
        return f"{self.label} {item} {source}" + (f">{target}" if self.kind in _ADDRESSED else "")

    def gives(self, tensor: Any) -> list[Any]:
        """One for all ranks, or one for each."""
        count = len(self.members)
        if self.kind in _FROM_ROOT and (self.kind == "recv" or self.own != self.root):
            return []
        if self.kind not in _ADDRESSED or not isinstance(tensor, torch.Tensor):
            return tensors_in(tensor)
        if "shard_dim" in self.named:
            return list(tensor.tensor_split(count, self.named["shard_dim"]))
        sizes = self.named.get("input_split_sizes")
        return list(tensor.split(sizes) if sizes else tensor.tensor_split(count))

    def gets(self, tensor: Any) -> list[tuple[Any, list[int]]]:
        """Each tensor that it fills, with the ranks that give to it."""
        everyone = list(range(len(self.members)))
        if self.kind == "send" or (self.kind in _TO_ROOT and self.own != self.root):
            return []
        if self.kind in _FROM_ROOT:
            return (
                []
                if self.kind == "broadcast" and "tensors" in self.named and self.own == self.root
                else [(tensor, [self.root])]
            )
        if "gather_dim" in self.named:
            tensor = tensor.tensor_split(len(everyone), self.named["gather_dim"])
        return [(tensor, everyone)] if isinstance(tensor, torch.Tensor) else [(x, [at]) for at, x in enumerate(tensor)]


class Collectives:
    def __init__(self, capture: "Capture") -> None:
        self._capture = capture
        self._counts: Counter[str] = Counter()
        # The lines that have told FSDP what to divide its gradients by.
        self._divisor_lines: tuple[str, ...] = ()

    def install(self) -> None:
        if not dist.is_available():
            return

        @around(dist.Work, "wait")
        def wait(original: Any, *args: Any, **kwargs: Any) -> Any:
            """Gloo copies some results into place here."""
            with self._capture.paused():
                return original(*args, **kwargs)

        def note_divisor(original: Any, *args: Any, **kwargs: Any) -> Any:
            self._divisor_lines = user_lines()[:1]
            return original(*args, **kwargs)

        when_imported(
            "torch.distributed.fsdp", lambda fsdp: around(fsdp.FSDPModule, "set_gradient_divide_factor")(note_divisor)
        )

    def prepare(self, schema: Schema, named: Json, site: Site) -> Callable[[Any], None]:
        """The result is never read, so an asynchronous collective is not waited for."""
        if schema.name in _IDLE or not tensors_in(list(named.values())):
            return lambda _: None
        inputs, outputs = _items(named, _INPUTS), _items(named, _OUTPUTS)
        reduction = _reduction_of(named)
        # Bytes are pickled objects, or floats that no replay could widen.
        are_bytes = any(each.dtype == torch.uint8 for each in tensors_in([inputs, outputs]))
        is_followed = all(not each.is_sparse for each in tensors_in(inputs))
        if schema.name not in _KIND_OF or reduction is None or are_bytes or not is_followed:
            origin = {"what": "data"} if are_bytes else {"what": "opaque", "op": schema.name}
            written = [] if schema.name == "send" else outputs
            return lambda result: self._forget(tensors_in(written or [result]), origin, site)
        if schema.name == "alltoall":
            inputs, outputs = [inputs], [outputs]
        call = self._begin(_KIND_OF[schema.name], named)
        if call.kind == "reduce_scatter":
            site = site._replace(lines=self._divisor_lines + site.lines)
        memory, trace = self._capture.memory, self._capture.session.trace
        for item, given in enumerate(inputs):
            for target, tensor in enumerate(call.gives(given)):
                trace.add("@post", [memory.read(tensor, site)], [], site, posts=call.key(item, call.own, target))
        attributes = {"collective": "receive"} if call.kind == "recv" else reduction

        def finish(result: Any) -> None:
            is_functional = "group_name" in named
            for item, output in enumerate(tensors_in(result) if is_functional else outputs):
                if is_functional:
                    torch.ops._c10d_functional.wait_tensor(output)
                for tensor, sources in call.gets(output):
                    takes = [call.key(item, source, call.own) for source in sources]
                    stored = {"dtype": str(tensor.dtype), "shape": list(tensor.shape)}
                    (value,) = trace.add(call.kind, [], [type_of(tensor)], site, attributes, stored, takes=takes)
                    memory.write(tensor, value, site)
                    memory.unseal(tensor)

        return finish

    def _begin(self, kind: str, named: Json) -> _Call:
        group = _group_of(named)
        members, own = dist.get_process_group_ranks(group), group.rank()
        label = f"{group.group_name} of {members[0]}"
        if kind in ("send", "recv"):
            label += f" {named.get('src', own)}>{named.get('dst', own)} {named['tag']}"
        self._counts[label] += 1
        return _Call(kind, named, members, own, f"{label} #{self._counts[label]} {kind.replace('recv', 'send')}")

    def _forget(self, tensors: list[Any], origin: Json, site: Site) -> None:
        for tensor in tensors:
            self._capture.memory.forget_as(tensor, origin, site)
            if not tensor.is_sparse:
                self._capture.memory.unseal(tensor)

"""Data-parallel scripts: collectives become nodes that the checker joins across the ranks' traces."""

import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..imports import when_imported
from ..trace import Json, Site
from .operators import Schema, describe, tensors_in
from .tensors import type_of

if TYPE_CHECKING:
    from .capture import Capture

_REDUCTIONS = ("sum", "avg", "product", "min", "max")


@functools.cache
def position() -> Json:
    """As it is at the first update, since the script may end its process group before its last turn is sent."""
    joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    if joined:
        return {"rank": torch.distributed.get_rank(), "ranks": torch.distributed.get_world_size()}
    launched = "TORCHELASTIC_RUN_ID" in os.environ
    return (
        {"rank": int(os.environ["RANK"]), "ranks": int(os.environ["WORLD_SIZE"])}
        if launched
        else {"rank": 0, "ranks": 1}
    )


def use_port(port: int) -> None:
    """Both sides are alive at once, so each meets at a port of its own, whatever its command or script says."""

    def in_launcher(module: Any) -> None:
        original = module.StaticTCPRendezvous.__init__

        def initialize(handler: Any, master_addr: str, master_port: int, *args: Any, **kwargs: Any) -> None:
            original(handler, master_addr, port, *args, **kwargs)

        module.StaticTCPRendezvous.__init__ = initialize

    when_imported("torch.distributed.elastic.rendezvous.static_tcp_rendezvous", in_launcher)
    rendezvous: Any = sys.modules.get("torch.distributed.rendezvous")
    if rendezvous is not None and "TORCHELASTIC_RUN_ID" not in os.environ:
        create = rendezvous._create_c10d_store
        rendezvous._create_c10d_store = lambda host, _, *args, **kwargs: create(host, port, *args, **kwargs)


def _spans_all_ranks(named: Json) -> bool:
    group = named.get("process_group")
    return (
        group is not None and torch.distributed.ProcessGroup.unbox(group).size() == torch.distributed.get_world_size()
    )


def prepare_collective(capture: "Capture", schema: Schema, named: Json, site: Site) -> Callable[[Any], None]:
    """The result is never read here, so an asynchronous collective is not waited for."""
    memory, trace = capture.memory, capture.session.trace

    def exchange(name: str, tensor: Any, attributes: Json, shape: tuple[int, ...]) -> Any:
        capture.collectives += 1
        outputs = [(shape, type_of(tensor)[1])]
        return trace.add(name, [memory.read(tensor, site)], outputs, site, attributes, collective=capture.collectives)[
            0
        ]

    def write(tensor: Any, value: Any) -> None:
        memory.write(tensor, value, site)
        memory.unseal(tensor)

    def gather(tensor: Any) -> Any:
        shape = (torch.distributed.get_world_size(), *tensor.shape)
        return exchange("all_gather", tensor, {"collective": "gather"}, shape)

    def view(operator: Any, source: Any, result: Any, **arguments: Any) -> None:
        _, attributes, call = describe(operator, {"self": result, **arguments})
        made = trace.add(operator.overloadpacket.__name__, [source], [type_of(result)], site, attributes, call)
        write(result, made[0])

    known = _spans_all_ranks(named)
    if known and schema.name == "allreduce" and named["reduce_op"].op() < len(_REDUCTIONS):
        for tensor in named["tensors"]:
            attributes = {"collective": _REDUCTIONS[named["reduce_op"].op()]}
            write(tensor, exchange("all_reduce", tensor, attributes, tuple(tensor.shape)))
    elif known and schema.name == "broadcast":
        for tensor in named["tensors"]:
            attributes = {"collective": "broadcast", "root": named["root_rank"]}
            write(tensor, exchange("broadcast", tensor, attributes, tuple(tensor.shape)))
    elif known and schema.name == "allgather":
        for parts, tensor in zip(named["output_tensors"], named["input_tensors"], strict=True):
            gathered = gather(tensor)
            for rank, part in enumerate(parts):
                view(torch.ops.aten.select.int, gathered, part, dim=0, index=rank)
    elif known and schema.name == "allgather_base":
        whole = named["output_tensor"]
        view(torch.ops.aten.view.default, gather(named["input_tensor"]), whole, size=list(whole.shape))
    elif schema.name not in ("barrier", "monitored_barrier", "send", "wait_tensor"):

        def forget(result: Any) -> None:
            for tensor in tensors_in([result, named.get("tensors"), named.get("output"), named.get("output_tensors")]):
                memory.forget(tensor, ({"what": "opaque", "op": schema.name}, site))
                memory.unseal(tensor)

        return forget
    return lambda _: None

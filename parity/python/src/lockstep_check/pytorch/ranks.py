"""The processes of one job: which this is, where they meet, and how they share a replay."""

import datetime
import functools
import io
import os
import re
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from ..hooks import around
from ..imports import when_imported
from ..trace import Json
from .tensors import bytes_at

_joined: Json = {}


def position() -> Json:
    """The script may end its process group before its last turn is sent."""
    if _joined or "TORCHELASTIC_RUN_ID" not in os.environ:
        return _joined or {"rank": 0, "ranks": 1}
    return {"rank": int(os.environ["RANK"]), "ranks": int(os.environ["WORLD_SIZE"])}


def install(folder: str, port: int) -> None:
    if not dist.is_available():
        return

    @around(dist.distributed_c10d, "_new_process_group_helper")
    def count(original: Any, *args: Any, **kwargs: Any) -> Any:
        """No rank gets past its first collective before all have come here, so these files count this machine's."""
        Path(folder, f"rank-{os.getpid()}").touch()
        return original(*args, **kwargs)

    @around(dist.distributed_c10d, "_update_default_pg")
    def join(original: Any, group: Any) -> None:
        original(group)
        if group is not None:
            _joined.update(rank=group.rank(), ranks=group.size())

    if port:
        _use_port(port)


def _use_port(port: int) -> None:
    """Both sides are alive at once, so each meets at a port of its own, whatever its command or script says."""

    def in_launcher(module: Any) -> None:
        @around(module.RendezvousParameters, "__init__")
        def initialize(original: Any, parameters: Any, *args: Any, **kwargs: Any) -> None:
            original(parameters, *args, **kwargs)
            if parameters.backend in ("static", "c10d"):
                host = re.sub(r":\d+$", "", (parameters.endpoint or "").strip())
                parameters.endpoint = f"{host or 'localhost'}:{port}"

    when_imported("torch.distributed.elastic.rendezvous.api", in_launcher)
    rendezvous: Any = sys.modules.get("torch.distributed.rendezvous")
    if rendezvous is not None and "TORCHELASTIC_RUN_ID" not in os.environ:
        create = rendezvous._create_c10d_store
        rendezvous._create_c10d_store = lambda host, _, *args, **kwargs: create(host, port, *args, **kwargs)


class GlooPeers:
    """A process group of the check's own, since the script's may serve only GPUs, or have collectives under way."""

    def __init__(self, rank: int, count: int, meeting: str) -> None:
        self.rank, self.count = rank, count
        options = dist.ProcessGroupGloo._Options()
        options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout = datetime.timedelta(days=1)
        self._group = dist.ProcessGroupGloo(dist.FileStore(meeting, count), rank, count, options)

    def send(self, item: Any, rank: int) -> None:
        stream = io.BytesIO()
        # A view would bring all its storage along.
        torch.save(tree_map_only(torch.Tensor, torch.Tensor.clone, item), stream)
        content = torch.frombuffer(stream.getbuffer(), dtype=torch.uint8)
        for part in (torch.tensor([len(content)], device="cpu"), content):
            self._group.send([part], rank, 0).wait()

    def receive(self, rank: int) -> Any:
        size = torch.tensor([0], device="cpu")
        self._group.recv([size], rank, 0).wait()
        content = torch.empty(int(size), dtype=torch.uint8, device="cpu")
        self._group.recv([content], rank, 0).wait()
        return torch.load(io.BytesIO(bytes_at(content.data_ptr(), content.nbytes)), weights_only=True)


meet = functools.cache(GlooPeers)

"""Where the part of a tensor that a rank holds lies in the whole."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..trace import Json
from .tensors import unwrapped


def _of_dtensor(tensor: Any) -> Json | None:
    module = sys.modules.get("torch.distributed.tensor")
    if module is None or not isinstance(tensor, module.DTensor) or tensor.device_mesh.get_coordinate() is None:
        return None
    return _placement(tensor.shape, tensor.device_mesh, tuple(tensor.placements))


@functools.cache
def _placement(shape: Any, mesh: Any, placements: tuple[Any, ...]) -> Json:
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    axes = list(zip(placements, mesh.get_coordinate(), mesh.shape, strict=True))
    holders = mesh.mesh[tuple(at if each.is_replicate() else slice(None) for each, at, _ in axes)]
    return {
        "shape": list(shape),
        "start": list(compute_local_shape_and_global_offset(shape, mesh, placements)[1]),
        "ranks": holders.flatten().tolist(),
        "mesh": int(mesh.mesh.min()),
        "divisor": math.prod(size for each, _, size in axes if each.is_partial() and each.reduce_op == "avg"),
    }


class Piece(NamedTuple):
    """What a rank holds of one of the model's weights. The tensor that the script has may hold several."""

    # Gives it, from the script's tensor, its gradient or one of its slots.
    take: Callable[[Any], Any] = lambda tensor: tensor
    # Only of FSDP's flat parameters: its place in the flattened weight, and for one among several, whose it is.
    flat: Json | None = None
    module: Any = None
    name: str = ""

    def placement(self, tensor: Any) -> Json | None:
        return self.flat or _of_dtensor(tensor)


def _slice_of(handle: Any, parameter: Any, info: Any) -> Callable[[Any], Any]:
    start, count = (info.offset_in_shard, info.numel_in_shard) if info.in_shard else (0, 0)

    def take(tensor: Any) -> Any:
        # Between a forward pass and its backward pass the parameter itself is whole.
        if tensor is parameter:
            return unwrapped(handle.flat_param._local_shard).detach()[start : start + count]
        return tensor[start : start + count] if parameter is handle.flat_param else tensor.view(-1)

    return take


def flat_pieces(modules: list[Any]) -> dict[int, list[Piece]]:
    """Of all parameters that FullyShardedDataParallel has flattened, by their identity."""
    found: dict[int, list[Piece]] = {}
    handles = {id(each): each for module in modules if hasattr(each := vars(module).get("_handle"), "flat_param")}
    for handle in handles.values():
        flat = handle.flat_param
        ranks = torch.distributed.get_process_group_ranks(handle.process_group)
        ranks = ranks if handle.uses_sharded_strategy else [torch.distributed.get_rank()]
        parameters = flat._params or [flat] * len(flat._shapes)
        for parameter, shape, info, (name, module, _) in zip(
            parameters, flat._shapes, flat._shard_param_infos, flat._param_infos, strict=True
        ):
            place = {"shape": list(shape), "start": [info.intra_param_start_idx or 0], "ranks": ranks, "flat": True}
            owner = (module, name) if parameter is flat else ()
            found.setdefault(id(parameter), []).append(Piece(_slice_of(handle, parameter, info), place, *owner))
    return found

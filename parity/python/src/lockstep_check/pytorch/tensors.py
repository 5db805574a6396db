"""Tensors as files, as hashes and as flat arrays."""

import ctypes
import math
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..trace import Json

_POOLED = 2**18
# One type serves all sizes, since making one takes longer than most checksums.
_AnyBytes = ctypes.c_char * 2**46


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def type_of(tensor: Any) -> tuple[tuple[int, ...], str]:
    return ((), "none") if tensor is None else (tuple(tensor.shape), dtype_name(tensor.dtype))


def wide_dtype(dtype: Any) -> Any:
    return torch.float64 if dtype.is_floating_point else torch.complex128 if dtype.is_complex else dtype


def widen(tensor: Any) -> Any:
    return tensor.to(wide_dtype(tensor.dtype)) if isinstance(tensor, torch.Tensor) else tensor


def has_own_dispatch(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def held_by(tensor: Any) -> dict[str, Any]:
    """The tensors that hold a subclass's values, by the attributes that lead to each. Others hold their own."""
    if not has_own_dispatch(type(tensor)):
        return {"": tensor}
    members = {name: getattr(tensor, name, None) for name in [*vars(tensor), *getattr(tensor, "__slots__", ())]}
    inner = {
        f".{name}{path}": part
        for name, member in members.items()
        if isinstance(member, torch.Tensor)
        for path, part in held_by(member).items()
    }
    return inner or {"": tensor}


def unwrapped(tensor: Any) -> Any:
    """What stands for a tensor of any subclass: the largest that it holds."""
    return max(held_by(tensor).values(), key=torch.Tensor.numel) if has_own_dispatch(type(tensor)) else tensor


def with_memory(tensor: Any) -> Any:
    """Autograd has zeros that hold no memory, as for the second derivative of `abs`."""
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device) if tensor._is_zerotensor() else tensor


def _on_host(tensor: Any) -> Any:
    dense = with_memory(tensor) if tensor.layout == torch.strided else tensor.to_dense()
    dense = dense.dequantize() if dense.is_quantized else dense
    return dense.detach().resolve_conj().resolve_neg().cpu().contiguous()


def bytes_at(address: int, count: int) -> memoryview:
    """Valid while its owner lives. NumPy would do this too, but a script's environment need not have it."""
    return memoryview(_AnyBytes.from_address(address))[:count] if count else memoryview(b"")


def checksum(tensor: Any) -> int:
    host = _on_host(tensor)
    return zlib.crc32(bytes_at(host.data_ptr(), host.nbytes))


def bit_sum(tensor: Any) -> int:
    """Several times faster than a checksum, but blind to the order of the elements."""
    host = (tensor.detach() if tensor.device.type != "cpu" and tensor.is_contiguous() else _on_host(tensor)).reshape(-1)
    kind = {1: torch.int8, 2: torch.int16}.get(host.itemsize, torch.int32)
    return int(host.view(kind).sum(dtype=kind)) if host.numel() else 0


def _write_once(host: Any, file: str, pooled: Path) -> None:
    """A tensor that either side has saved already becomes a second name of that file."""
    with suppress(FileNotFoundError):
        os.link(pooled, file)
        saved = torch.from_file(file, shared=False, size=host.nbytes, dtype=torch.uint8)
        if torch.equal(saved, host.reshape(-1).view(torch.uint8)):
            return
        Path(file).unlink()
    Path(file).write_bytes(bytes_at(host.data_ptr(), host.nbytes))
    with suppress(FileExistsError):
        os.link(file, pooled)


def save(tensor: Any, file: str, pool: Path | None) -> Json:
    """Without a pool it is a shadow's, which no other tensor is held against by its checksum."""
    host = _on_host(tensor)
    content = bytes_at(host.data_ptr(), host.nbytes)
    crc = zlib.crc32(content[:_POOLED] if pool is None else content)
    if pool is None or host.nbytes < _POOLED:
        Path(file).write_bytes(content)
    else:
        _write_once(host, file, pool / f"{crc}-{host.nbytes}.pooled")
    data: Json = {"file": file, "dtype": dtype_name(host.dtype), "shape": list(host.shape)}
    if tensor.layout != torch.strided:
        data["sparse"] = True
    elif not tensor.is_contiguous() and torch.empty_like(tensor, device="meta").stride() == tensor.stride():
        data["strides"] = list(tensor.stride())
    return {**data, "checksum": crc}


def load(data: Json) -> Any:
    dtype, count = getattr(torch, data["dtype"]), math.prod(data["shape"])
    flat = (
        torch.from_file(data["file"], False, count, dtype=dtype, device="cpu") if count else torch.empty(0, dtype=dtype)
    )
    return flat.view(data["shape"])


def as_reals(tensor: Any) -> Any:
    flat = (tensor if tensor.layout == torch.strided else tensor.to_dense()).resolve_conj().reshape(-1)
    return (torch.view_as_real(flat).reshape(-1) if flat.is_complex() else flat).cpu().double()


def direction(like: Any, seed: int) -> Any:
    if not (like.is_floating_point() or like.is_complex()):
        return torch.zeros_like(like)
    generator = torch.Generator().manual_seed(seed)
    uniform = torch.rand(like.shape, generator=generator, dtype=torch.float32)
    return uniform.to(like.device, like.dtype).mul_(2).sub_(1)

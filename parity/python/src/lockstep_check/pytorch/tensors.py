"""Tensors as files, as hashes and as a few numbers."""

import ctypes
import functools
import math
import zlib
from pathlib import Path
from typing import Any

import torch

from ..trace import Json, plain

# A projection has this many values. It is a prime, so that no axis of a tensor lines up with it.
_COLUMNS = 61


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def type_of(tensor: Any) -> tuple[tuple[int, ...], str]:
    return ((), "none") if tensor is None else (tuple(tensor.shape), dtype_name(tensor.dtype))


def wide_dtype(dtype: Any) -> Any:
    return torch.float64 if dtype.is_floating_point else torch.complex128 if dtype.is_complex else dtype


def widen(tensor: Any) -> Any:
    return tensor.to(wide_dtype(tensor.dtype))


def with_memory(tensor: Any) -> Any:
    """Autograd has zeros that hold no memory, as for the second derivative of `abs`."""
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device) if tensor._is_zerotensor() else tensor


def _on_host(tensor: Any) -> Any:
    dense = with_memory(tensor) if tensor.layout == torch.strided else tensor.to_dense()
    return dense.detach().resolve_conj().resolve_neg().cpu().contiguous()


def _bytes_of(tensor: Any) -> Any:
    """Valid while the tensor lives. NumPy would do this too, but a script's environment need not have it."""
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())


def checksum(tensor: Any) -> int:
    host = _on_host(tensor)
    return zlib.crc32(_bytes_of(host)) if host.numel() else 0


def save(tensor: Any, file: str) -> Json:
    host = _on_host(tensor)
    content = _bytes_of(host) if host.numel() else b""
    Path(file).write_bytes(content)
    return {"file": file, "dtype": dtype_name(host.dtype), "shape": list(host.shape), "device": str(tensor.device)}


def load(data: Json) -> Any:
    dtype, count = getattr(torch, data["dtype"]), math.prod(data["shape"])
    flat = (
        torch.from_file(data["file"], shared=False, size=count, dtype=dtype) if count else torch.empty(0, dtype=dtype)
    )
    return flat.view(data["shape"]).to(data["device"])


def as_reals(tensor: Any) -> Any:
    flat = tensor.resolve_conj().reshape(-1)
    return (torch.view_as_real(flat).reshape(-1) if flat.is_complex() else flat).double()


def root_mean_square(tensor: Any) -> float:
    flat = as_reals(tensor)
    return math.sqrt(float(flat.dot(flat)) / max(flat.numel(), 1))


@functools.lru_cache(maxsize=256)
def _weights(count: int, device: Any) -> Any:
    index = torch.arange(count, dtype=torch.float64, device=device)
    return torch.cos((index * index).remainder(10007) * 1.7 + index * 0.7 + 0.5) * math.sqrt(2 / count)


def _project(flat: Any) -> Any:
    """Linear, and scaled so that the root mean square of a difference stays about what it was."""
    rows, rest = divmod(flat.numel(), _COLUMNS)
    weights = _weights(rows + 1, flat.device)
    projection = weights[:rows] @ flat[: rows * _COLUMNS].view(rows, _COLUMNS)
    projection[:rest] += weights[rows] * flat[rows * _COLUMNS :]
    return projection


def sketch(tensor: Any, whole_up_to: int) -> Json:
    flat = as_reals(tensor)
    values = flat if flat.numel() <= max(whole_up_to, _COLUMNS) else _project(flat)
    return {
        "shape": list(tensor.shape),
        "sum": plain(float(flat.sum())),
        "squares": plain(float(flat.dot(flat))),
        "values": [plain(value) for value in values.tolist()],
    }


def summary(tensor: Any) -> list[float]:
    flat = as_reals(tensor)
    squares = float(flat.dot(flat))
    finite = [1.0, 0.0] if math.isfinite(squares) else [0.0, float(flat.isnan().any())]
    # A mask's -1e9 or -inf would drown all other elements.
    if not squares <= 1e8 * flat.numel():
        flat = flat.clamp(-1e30, 1e30).nan_to_num(1e20).asinh()
        squares = float(flat.dot(flat))
    return [float(flat.sum()), squares, float(_project(flat).dot(_weights(_COLUMNS, flat.device))), *finite]


def direction(like: Any, seed: int) -> Any:
    if not (like.is_floating_point() or like.is_complex()):
        return torch.zeros_like(like)
    generator = torch.Generator().manual_seed(seed)
    uniform = torch.rand(like.shape, generator=generator, dtype=torch.float32)
    return uniform.to(like.device, like.dtype).mul_(2).sub_(1)

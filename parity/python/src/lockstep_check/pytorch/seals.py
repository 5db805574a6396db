"""Checksums of a storage's memory from when an op last touched it, which show writes that the adapter did not see."""

import zlib
from collections.abc import Iterator
from typing import Any

import torch

from .tensors import bytes_at

# In bytes. An op on one row of a data set pays for that row alone.
_BLOCK = 2**14
# The blocks of a larger storage are summed instead, which is many times faster.
_LARGE = 2**19


def _blocks(start: int, end: int) -> range:
    return range(start // _BLOCK, -(-end // _BLOCK)) if end > start else range(0)


def _sums_on_device(storage: Any, blocks: range) -> Iterator[tuple[int, int]]:
    content = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    content = content[blocks.start * _BLOCK : blocks.stop * _BLOCK]
    if len(content):
        whole = torch.nn.functional.pad(content, (0, -len(content) % _BLOCK)) if len(content) % _BLOCK else content
        yield from zip(blocks, whole.view(torch.int64).view(-1, _BLOCK // 8).sum(1).tolist(), strict=False)


def _checksums(storage: Any, start: int, end: int) -> Iterator[tuple[int, int]]:
    if storage.device.type != "cpu":
        yield from _sums_on_device(storage, _blocks(start, end))
        return
    memory, blocks = bytes_at(storage.data_ptr(), storage.nbytes()), _blocks(start, end)
    summed = range(blocks.start, min(blocks.stop, len(memory) // _BLOCK) if len(memory) > _LARGE else blocks.start)
    if summed:
        words = torch.frombuffer(memory[summed.start * _BLOCK : summed.stop * _BLOCK], dtype=torch.int64)
        yield from zip(summed, words.view(len(summed), -1).sum(1).tolist(), strict=True)
    for block in blocks[len(summed) :]:
        yield block, zlib.crc32(memory[block * _BLOCK : (block + 1) * _BLOCK])


class Seals:
    def __init__(self) -> None:
        self._known: dict[int, int] = {}

    def renew(self, storage: Any, start: int, end: int) -> None:
        self._known.update(_checksums(storage, start, end))

    def lift(self, start: int, end: int) -> None:
        """For memory that is written later, as by a collective. It is sealed again when it is next used."""
        for block in _blocks(start, end):
            self._known.pop(block, None)

    def broken(self, storage: Any, start: int, end: int) -> tuple[int, int] | None:
        """The span of the blocks that have changed, which are sealed as they are now."""
        now = dict(_checksums(storage, start, end))
        changed = [block for block, checksum in now.items() if self._known.get(block, checksum) != checksum]
        self._known.update(now)
        return (changed[0] * _BLOCK, (changed[-1] + 1) * _BLOCK) if changed else None

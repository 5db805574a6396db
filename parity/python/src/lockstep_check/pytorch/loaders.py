"""The script's data loaders: the settings that decide their batches, and the lines that gave those."""

import weakref
from typing import Any

import torch
from torch.utils.data import dataloader

from ..hooks import around
from ..sources import user_lines
from ..trace import Json

NEXT_BATCH = dataloader._BaseDataLoaderIter.__next__.__code__
_SAMPLERS = ("RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler", "DistributedSampler")
# A loop may make a new loader for each epoch.
_REMEMBERED = 64


class Loaders:
    def __init__(self) -> None:
        self._made: weakref.WeakKeyDictionary[Any, tuple[str, ...]] = weakref.WeakKeyDictionary()
        self._count = 0
        # As a turn's `layers` have them. Their numbers are negative, so that no module has one.
        self.described: Json = {}

    def install(self) -> None:
        def made(original: Any, owner: Any, *args: Any, **kwargs: Any) -> None:
            original(owner, *args, **kwargs)
            if type(owner).__hash__ is not None:
                self._made[owner] = user_lines()

        for name in ("DataLoader", *_SAMPLERS):
            around(getattr(torch.utils.data, name), "__init__")(made)

        @around(dataloader._BaseDataLoaderIter, "__init__")
        def begin(original: Any, iterator: Any, loader: Any) -> None:
            self._count += 1
            iterator._lockstep_number = -self._count
            self.described = dict(list(self.described.items())[-_REMEMBERED:]) | {
                str(-self._count): self._describe(loader)
            }
            original(iterator, loader)

    def _lines_of(self, owner: Any) -> tuple[str, ...]:
        return self._made.get(owner, ()) if type(owner).__hash__ is not None else ()

    def _describe(self, loader: Any) -> Json:
        sampler = loader.sampler
        options = [
            f"{name}={vars(sampler)[name]!r}"
            for name in ("shuffle", "replacement")
            if name in getattr(sampler, "__dict__", ())
        ]
        settings = {"sampler": f"{type(sampler).__name__}({', '.join(options)})"}
        settings |= {name: repr(getattr(loader, name)) for name in ("num_workers", "drop_last")}
        entry = {"path": "loader", "class": type(loader).__name__, "built_in": True, "settings": settings}
        return {**entry, "made": self._lines_of(loader), "written": {"sampler": self._lines_of(sampler)}}

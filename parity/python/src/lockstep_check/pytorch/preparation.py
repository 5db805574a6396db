"""Tells the ops that prepare a data set, which are too large or too many to trace. Their results enter as data."""

from collections import Counter
from typing import Any

from ..trace import Site
from .memory import DATA_SET, Memory
from .operators import Schema

# An op that one line runs more often before any model has run is taken to go through a list of examples.
_MOST_REPEATS = 64
_SELECTIONS = {"index", "index_select", "gather"}


class Preparation:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._counts: Counter[tuple[str, ...]] = Counter()
        # Until a model first runs.
        self.is_on = True

    def takes(self, schema: Schema, named: dict[str, Any], tensors: list[Any], site: Site) -> bool:
        if not tensors or any(each.is_sparse or self._memory.is_weight(each) for each in tensors):
            return False
        if schema.name in _SELECTIONS and tensors[0].numel() > DATA_SET and self._memory.is_foreign(tensors[0]):
            return True
        # A cast may be that of a weight, which the shadow must see in order to leave it out.
        dtype = named.get("dtype") or tensors[0].dtype
        is_cast = schema.name in ("to_copy", "copy") and dtype.is_floating_point and dtype != tensors[-1].dtype
        if not self.is_on or (is_cast and tensors[-1].is_floating_point()):
            return False
        place = (schema.name, *site.lines[:1], site.library)
        self._counts[place] += 1
        return self._counts[place] > _MOST_REPEATS or any(each.numel() > DATA_SET for each in tensors)

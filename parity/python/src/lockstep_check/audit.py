"""Holds real results against what f64 makes of the same inputs, and reports those that need the checker's word."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .arrays import FORMATS
from .backend import Backend
from .trace import Json

# Gets the inputs in f64, and a function that moves an intermediate result as rounding would.
InF64 = Callable[[list[Any], Callable[[Any], Any]], Sequence[Any]]


def coarsest_ulp(formats: Iterable[str]) -> float:
    return max([FORMATS["float32"].ulp, *(FORMATS[each].ulp for each in formats if each in FORMATS)])


@dataclass
class Auditor:
    backend: Backend
    # The checker gives these two. Within so many ulps an error is plainly rounding.
    plain_ulps: float
    # How far inputs are moved at the least, so that more ReLUs flip than rounding flips.
    flipping: float

    def _distance(self, real: Any, exact: Any) -> float:
        largest = FORMATS[self.backend.format_of(real)].largest
        return self.backend.arrays.distance(real, exact, largest)

    def plainly_agree(self, real: Any, expected: Any, ulp: float) -> bool:
        own = FORMATS.get(self.backend.format_of(real))
        if own is None or not self.backend.format_of(expected) or real.shape != expected.shape:
            return True
        allowed = self.plain_ulps * ulp * self.backend.arrays.size(expected) + own.smallest_normal
        return self._distance(real, expected) <= allowed

    def measure(
        self, real: Sequence[Any], inputs: Sequence[Any], in_f64: InF64, ulp: float, others: Sequence[Any] = ()
    ) -> list[Json]:
        """For each output that is not plainly right: its error, and how far moving the inputs by rounding moves it.

        `others` are the outputs of another implementation in the same formats, whose error counts as noise too.
        """
        backend = self.backend

        def run(trial: int) -> Sequence[Any]:
            seeds = itertools.count(1_000_000 * trial)

            def move(tensor: Any, size: float = ulp) -> Any:
                moves = trial and backend.format_of(tensor) in FORMATS
                return tensor * (1 + size * backend.direction(tensor, next(seeds))) if moves else tensor

            return in_f64([move(backend.widen(each), min(64 * ulp, max(ulp, self.flipping))) for each in inputs], move)

        exact = run(0)
        found = {
            index: {
                "output": index,
                "size": backend.arrays.size(exact[index]),
                "error": self._distance(each, exact[index]),
                "noise": self._distance(others[index], exact[index]) if others else 0.0,
            }
            for index, each in enumerate(real)
            if not self.plainly_agree(each, exact[index], ulp)
        }
        for trial in (1, 2, 3):
            if all(entry["error"] <= entry["noise"] for entry in found.values()):
                break
            moved = run(trial)
            for index, entry in found.items():
                least = self.plain_ulps * ulp * entry["size"]
                entry["noise"] = max(entry["noise"], self._distance(moved[index], exact[index]), least)
        return [entry for entry in found.values() if entry["error"] > entry["noise"]]

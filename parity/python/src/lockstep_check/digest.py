"""What a step has done, in a few numbers. The checker watches long runs by these, without a shadow."""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from .trace import Json, plain


def _token(name: str, given: list[Any]) -> int:
    """Equal in two processes for one op with the same givens, apart from the last digits of numbers."""
    return zlib.crc32(repr((name, [f"{each:.6g}" if type(each) is float else each for each in given])).encode())


class Digest:
    """A *place* is an op on a line, or a setting. Places are numbered as they are first met."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, Hashable], int] = {}
        # Since the last update, and up to it.
        self._given: dict[tuple[str, Hashable], list[Any]] = defaultdict(list)
        self._losses: list[float] = []
        self._bits = 0
        self._sealed = self._empty()

    @staticmethod
    def _empty() -> Json:
        return {"tokens": [], "losses": [], "settings": [], "bits": 0}

    def give(self, name: str, line: Hashable, values: Iterable[Any]) -> None:
        """Notes that the op `name` has run on a line, with these numbers, texts or checksums."""
        given = self._given[name, line]
        given.append(None)
        given.extend(values)

    def note_loss(self, real: float) -> None:
        self._losses.append(real)

    def note_bits(self, checksum: int) -> None:
        """Of real results, in any order."""
        self._bits += checksum

    def note_settings(self, settings: dict[str, str]) -> None:
        """Of an optimizer that updates."""
        self._sealed["settings"].append(settings)
        for name, value in settings.items():
            self.give(name, len(self._sealed["settings"]), [value])

    def seal(self) -> None:
        """At an update, or at the script's end: all so far belongs to the turn under way."""
        for place, given in self._given.items():
            self._sealed["tokens"].append([self._places.setdefault(place, len(self._places)), _token(place[0], given)])
        self._sealed["losses"] += map(plain, self._losses)
        self._sealed["bits"] = (self._sealed["bits"] + self._bits) % 2**63
        self._given, self._losses, self._bits = defaultdict(list), [], 0

    def take(self) -> Json:
        taken, self._sealed = self._sealed, self._empty()
        return taken

"""For the question whether a script repeats itself: finds the lines where chance gets into it."""

import itertools
import json
import os
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from .hooks import around
from .sources import USER, classify, is_called_by_user, user_lines
from .trace import Json

# How often each of the user's lines is looked at, and how many items of a list count.
_LOOKS = 50
_ITEMS = 200


@dataclass
class Trial:
    # The sources that are left to chance, of "python", "numpy", "entropy" and "framework".
    free: list[str] = field(default_factory=list)
    reverses_listings: bool = False
    # Whether to note the texts that each line assigns, which show where the order of a set gets in.
    follows_texts: bool = False


class _Listing:
    """What `os.scandir` gives."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> "_Listing":
        return self

    def __exit__(self, *_: Any) -> None:
        pass

    def close(self) -> None:
        pass


def _texts_in(value: Any) -> list[str]:
    if type(value) is str:
        return [value]
    is_ordered = isinstance(value, list | tuple | dict) and type(value).__module__ in ("builtins", "collections")
    return [each for each in itertools.islice(value, _ITEMS) if type(each) is str] if is_ordered else []


class Repeats:
    def __init__(self, trial: Trial, folder: str) -> None:
        self.trial = trial
        # A loader's workers write to it too.
        self._file = Path(folder, "chances")
        self._noted: set[tuple[str, ...]] = set()
        self._is_looking = False
        self._texts: dict[str, int] = {}
        self._looks: Counter[str] = Counter()

    def install(self) -> None:
        def listing(original: Any, *args: Any, **kwargs: Any) -> Any:
            found = original(*args, **kwargs)
            if self._is_looking:
                return found
            # Telling whose code is running lists folders too.
            self._is_looking = True
            try:
                if is_users := is_called_by_user():
                    self.note("listing")
            finally:
                self._is_looking = False
            if not (is_users and self.trial.reverses_listings):
                return found
            with nullcontext() if isinstance(found, list) else found:
                return found[::-1] if isinstance(found, list) else _Listing(list(found)[::-1])

        for name in ("listdir", "scandir"):
            takes_descriptors = getattr(os, name) in os.supports_fd
            around(os, name)(listing)
            if takes_descriptors:
                os.supports_fd.add(getattr(os, name))
        if self.trial.follows_texts:
            sys.settrace(self._enter)

    def note(self, source: str) -> None:
        """The script takes something from this source that no seed of its own decides."""
        if (source,) in self._noted or not (lines := user_lines()):
            return
        key = (source, lines[0]) if source == "listing" else (source,)
        if key not in self._noted:
            self._noted.add(key)
            with self._file.open("a", encoding="utf-8") as file:
                file.write(json.dumps([source, lines[0]]) + "\n")

    def findings(self) -> Json:
        lines = self._file.read_text("utf-8").splitlines() if self._file.exists() else []
        return {"chances": [json.loads(each) for each in lines], "texts": list(self._texts.items())}

    def _enter(self, entered: FrameType, event: str, argument: Any) -> Any:
        owner, file = classify(entered.f_code.co_filename)
        line = ""
        known: dict[str, list[str]] = {}

        def after_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal line, known
            self._looks[line] += 1
            if not line or self._looks[line] <= _LOOKS:
                scope = frame.f_locals
                members = getattr(scope.get("self"), "__dict__", {})
                variables = [*scope.items(), *((f".{name}", each) for name, each in members.items()), ("", argument)]
                now = {name: texts for name, each in variables if (texts := _texts_in(each))}
                changed = [texts for name, texts in now.items() if known.get(name) != texts]
                if line and changed:
                    self._texts[line] = zlib.crc32(ascii(changed).encode(), self._texts.get(line, 0))
                known = now
            line = f"{file}:{frame.f_lineno}"
            return after_line

        return after_line if owner == USER else None

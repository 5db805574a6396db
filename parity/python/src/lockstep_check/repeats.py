"""For the question whether a script repeats itself: finds the lines where chance gets into it."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .hooks import around
from .line_tracer import LineTracer
from .sources import is_called_by_user, user_lines
from .trace import Json


@dataclass
class Trial:
    # The sources that are left to chance, of "python", "numpy", "entropy" and "framework".
    free: list[str] = field(default_factory=list)
    reverses_listings: bool = False
    # Whether there is a `LineTracer`, and its line.
    follows_lines: bool = False
    pinned: str = ""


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


def _append(path: Path, entry: list[Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(entry) + "\n")


def _entries(path: Path) -> list[Any]:
    return [json.loads(each) for each in path.read_text("utf-8").splitlines()] if path.exists() else []


class Repeats:
    def __init__(self, trial: Trial, folder: str) -> None:
        self.trial = trial
        # A loader's workers write to these too.
        self._file = Path(folder, "chances")
        self._seeds = Path(folder, "seeds")
        self._noted: set[tuple[str, ...]] = set()
        self._is_looking = False
        self._tracer = LineTracer(trial.pinned, self._note_seed) if trial.follows_lines else None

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
        if self._tracer is not None:
            self._tracer.install()

    def importing(self) -> AbstractContextManager[None]:
        """Following the user's lines would slow every call of a library's."""
        return nullcontext() if self._tracer is None else self._tracer.paused()

    def note(self, source: str) -> None:
        """The script takes something from this source that no seed of its own decides."""
        if (source,) in self._noted or not (lines := user_lines()):
            return
        key = (source, lines[0]) if source == "listing" else (source,)
        if key not in self._noted:
            self._noted.add(key)
            _append(self._file, [source, lines[0]])

    def _note_seed(self, line: str, digest: int) -> None:
        """Of the first worker alone, since the others may not have got as far in both runs."""
        if "multiprocessing" in sys.modules and sys.modules["multiprocessing"].current_process().name.endswith("-1"):
            _append(self._seeds, [line, digest])

    def findings(self) -> Json:
        followed = {"texts": [], "seeds": []} if self._tracer is None else self._tracer.findings()
        return {**followed, "chances": _entries(self._file), "seeds": followed["seeds"] + _entries(self._seeds)}

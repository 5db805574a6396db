"""Seeds the generators that a script may leave unseeded, and notes which of them it then draws from."""

import functools
import hashlib
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .imports import around_libraries, when_imported

_PYTHON = "Python's random"


def _rank() -> int:
    """Ranks that start themselves have no number yet, but are made in order."""
    for name in ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK"):
        if os.environ.get(name, "").isdigit():
            return int(os.environ[name])
    name = sys.modules["multiprocessing"].current_process().name if "multiprocessing" in sys.modules else ""
    number = name.rpartition("-")[2]
    return int(number) - 1 if number.isdigit() else 0


class Seeds:
    def __init__(self, base: int | None) -> None:
        self._base = base
        self._supplied: int | None = None
        self._used: set[str] = set()
        # For each generator that the script has not seeded itself: how to get its state, and that before any draw.
        self._watched: dict[str, tuple[Callable[[], Any], Any]] = {}

    def supply(self) -> int | None:
        """A number that nobody would write down, so that a script which has lost its seed does not get it back."""
        if self._base is not None:
            digest = hashlib.sha256(f"{self._base} {_rank()}".encode()).digest()
            self._supplied = 2**30 + int.from_bytes(digest[:4], "little") % (2**30 - 1)
        return self._supplied

    def install(self) -> None:
        if self._base is not None:
            self._seed(_PYTHON, random, random.getstate, ("seed", "setstate"))
            when_imported("numpy.random", self._seed_numpy)
            around_libraries(self._overlooking_draws)

    @contextmanager
    def _overlooking_draws(self) -> Iterator[None]:
        """Some libraries draw when they are imported, for their documentation."""
        used = set(self.used())
        yield
        self._used = used
        self._watched = {name: (state, state()) for name, (state, _) in self._watched.items()}

    def learn_rank(self) -> None:
        """Python's generator is seeded before a spawned process knows its number."""
        untouched = _PYTHON in self._watched and _PYTHON not in self.used()
        if untouched and self._supplied != self.supply():
            self._seed(_PYTHON, random, random.getstate, ())

    def note_draw(self, generator: str, seed: int | None) -> None:
        if seed is not None and seed == self._supplied:
            self._used.add(generator)

    def used(self) -> list[str]:
        return sorted(self._used | {name for name, (state, first) in self._watched.items() if state() != first})

    def _seed(self, name: str, module: Any, state: Callable[[], Any], setters: tuple[str, ...]) -> None:
        module.seed(self.supply())
        self._watched[name] = state, state()

        def watch(setter: str) -> None:
            original = getattr(module, setter)

            @functools.wraps(original)
            def seeding(*args: Any, **kwargs: Any) -> Any:
                self._used.update(self.used())
                self._watched.pop(name, None)
                # A script that asks for entropy gets the supplied seed again.
                if setter == "seed" and all(each is None for each in (*args, *kwargs.values())):
                    self._used.add(name)
                    return original(self._supplied)
                return original(*args, **kwargs)

            setattr(module, setter, seeding)

        for setter in setters:
            watch(setter)

    def _seed_numpy(self, module: Any) -> None:
        def state() -> Any:
            _, words, *rest = module.get_state()
            return words.tobytes(), rest

        self._seed("NumPy's generator", module, state, ("seed", "set_state"))
        entropy = random.Random(self._supplied)

        def randbits(count: int) -> int:
            self._used.add("NumPy's default_rng()")
            return entropy.getrandbits(count)

        # Where `default_rng()` gets a seed when it is given none.
        module.bit_generator.randbits = randbits

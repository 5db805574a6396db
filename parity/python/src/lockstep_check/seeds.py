"""Seeds the generators that a script may leave unseeded, and notes which of them it then draws from."""

import functools
import hashlib
import os
import random
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from .hooks import around
from .imports import around_libraries, when_imported
from .repeats import Repeats
from .sources import USER, classify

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
    def __init__(self, base: int, repeats: Repeats | None) -> None:
        self._base = base
        self._repeats = repeats
        # The sources that get no seed, and those of them that the script has not seeded either.
        self._free = set() if repeats is None else set(repeats.trial.free)
        self._unseeded = set(self._free)
        self._importing = 0
        self._supplied: int | None = None
        self._used: set[str] = set()
        # For each generator that the script has not seeded itself: how to get its state, and that before any draw.
        self._watched: dict[str, tuple[Callable[[], Any], Any]] = {}

    def supply(self) -> int | None:
        """The framework's seed, if it is to get one."""
        return None if "framework" in self._free else self._renew()

    def _renew(self) -> int:
        self._supplied = self._number()
        return self._supplied

    def _number(self) -> int:
        """A number that nobody would write down, so that a script which has lost its seed does not get it back."""
        digest = hashlib.sha256(f"{self._base} {_rank()}".encode()).digest()
        return 2**30 + int.from_bytes(digest[:4], "little") % (2**30 - 1)

    def install(self) -> None:
        self._prepare("python", _PYTHON, random, random.getstate, ("seed", "setstate"))
        when_imported("numpy.random", self._seed_numpy)
        entropy = self._entropy()

        @around(random.Random, "seed")
        def seed(original: Any, generator: Any, a: Any = None, version: int = 2) -> None:
            # Libraries make such generators for the names of temporary files.
            callers = (each.f_code.co_filename for each, _ in traceback.walk_stack(sys._getframe(2)))
            if a is None and classify(next(each for each in callers if each != random.__file__))[0] == USER:
                a = entropy("Python's Random()", 128)
            original(generator, a, version)

        around_libraries(self._overlooking_draws)
        os.register_at_fork(after_in_child=self._after_fork)

    @contextmanager
    def _overlooking_draws(self) -> Iterator[None]:
        """Some libraries draw when they are imported, for their documentation."""
        used = set(self.used())
        self._importing += 1
        try:
            with nullcontext() if self._repeats is None else self._repeats.importing():
                yield
        finally:
            self._importing -= 1
        self._used = used
        self._watched = {name: (state, state()) for name, (state, _) in self._watched.items()}

    def _after_fork(self) -> None:
        """Python seeds its own generator anew in each child, by chance."""
        if "python" in self._free:
            self._unseeded.add("python")
        elif self._repeats is not None:
            random.seed(self._renew())
        elif _PYTHON in self._watched:
            self._watched[_PYTHON] = random.getstate, random.getstate()

    def learn_rank(self) -> None:
        """Python's generator is seeded before a spawned process knows its number."""
        untouched = _PYTHON in self._watched and _PYTHON not in self.used()
        if untouched and self._supplied != self._renew():
            self._seed(_PYTHON, random, random.getstate, ())

    def note_chance(self, source: str) -> None:
        if self._repeats is not None and source in self._unseeded and not self._importing:
            self._repeats.note(source)

    def _prepare(self, source: str, name: str, module: Any, state: Callable[[], Any], setters: tuple[str, ...]) -> None:
        if source not in self._free:
            self._seed(name, module, state, setters)
            return

        def seeding(original: Any, *args: Any, **kwargs: Any) -> Any:
            if any(each is not None for each in (*args, *kwargs.values())):
                self._unseeded.discard(source)
            else:
                self._unseeded.add(source)
            return original(*args, **kwargs)

        def drawing(original: Any, *args: Any, **kwargs: Any) -> Any:
            self.note_chance(source)
            return original(*args, **kwargs)

        generator = module.shuffle.__self__
        for function in module.__all__:
            if getattr(getattr(module, function), "__self__", None) is generator and "state" not in function:
                around(module, function)(drawing)
        for setter in setters:
            setattr(module, setter, getattr(generator, setter))
            around(module, setter)(seeding)

    def note_draw(self, generator: str, seed: int | None) -> None:
        if seed is not None and seed == self._supplied:
            self._used.add(generator)

    def used(self) -> list[str]:
        return sorted(self._used | {name for name, (state, first) in self._watched.items() if state() != first})

    def _seed(self, name: str, module: Any, state: Callable[[], Any], setters: tuple[str, ...]) -> None:
        module.seed(self._renew())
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

        self._prepare("numpy", "NumPy's generator", module, state, ("seed", "set_state"))
        # Where `default_rng()` gets a seed when it is given none.
        module.bit_generator.randbits = functools.partial(self._entropy(), "NumPy's default_rng()")

    def _entropy(self) -> Callable[[str, int], int]:
        """Gives so many bits to seed a generator that the script has made without a seed."""
        is_free = "entropy" in self._free
        source = random.SystemRandom() if is_free else random.Random(self._number())

        def bits(name: str, count: int) -> int:
            if not is_free:
                self._used.add(name)
            self.note_chance("entropy")
            return source.getrandbits(count)

        return bits

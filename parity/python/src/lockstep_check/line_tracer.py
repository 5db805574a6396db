"""Follows the user's lines, to show where two runs of one script come to hold other texts or seeds."""

import itertools
import os
import random
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

from .sources import USER, classify
from .trace import Json

# How often each line is looked at, and how many items of a list count.
_LOOKS = 50
_ITEMS = 200


class _Kind(NamedTuple):
    """Of generator."""

    make: Callable[[], Any]
    seed: Callable[[Any, int], Any]
    state: Callable[[Any], Any]


def _renew(generator: Any, seed: int) -> None:
    generator.bit_generator.state = type(generator.bit_generator)(seed).state


def _kinds() -> Iterator[tuple[type, _Kind, Any]]:
    """Those of the libraries that the script has imported, each with the global generator if there is one."""
    yield (
        random.Random,
        _Kind(lambda: random.Random(0), random.Random.seed, lambda own: hash(own.getstate()[1])),
        vars(random)["_inst"],
    )
    if hasattr(numpy := sys.modules.get("numpy.random"), "default_rng") and numpy is not None:
        legacy = _Kind(lambda: numpy.RandomState(0), numpy.RandomState.seed, lambda own: own.get_state()[1].tobytes())
        yield numpy.RandomState, legacy, numpy.mtrand._rand
        yield (
            numpy.Generator,
            _Kind(lambda: numpy.default_rng(0), _renew, lambda own: repr(own.bit_generator.state)),
            None,
        )
    if hasattr(torch := sys.modules.get("torch"), "default_generator") and torch is not None:
        kind = _Kind(torch.Generator, torch.Generator.manual_seed, torch.Generator.initial_seed)
        yield torch.Generator, kind, torch.default_generator


def _texts_in(value: Any) -> list[str]:
    if type(value) is str:
        return [value]
    is_ordered = isinstance(value, list | tuple | dict) and type(value).__module__ in ("builtins", "collections")
    return [each for each in itertools.islice(value, _ITEMS) if type(each) is str] if is_ordered else []


def _variables(frame: FrameType, result: Any) -> dict[str, Any]:
    """With the members of `self` and of parsed arguments, and what the function returns."""
    found = {**frame.f_locals, "": result}
    for name, value in frame.f_locals.items():
        if name == "self" or type(value).__name__ == "Namespace":
            found |= {f"{name}.{member}": each for member, each in getattr(value, "__dict__", {}).items()}
    return found


def _note(digests: dict[str, int], line: str, value: Any) -> None:
    digests[line] = zlib.crc32(ascii(value).encode(), digests.get(line, 0))


class LineTracer:
    def __init__(self, pinned: str, note_in_worker: Callable[[str, int], None]) -> None:
        """The generators whose seed comes from the line `pinned` get the same one in every run."""
        self._pinned = pinned
        self._note_in_worker = note_in_worker
        self._process = os.getpid()
        self._looks: Counter[str] = Counter()
        # By line: hashes of the texts that it has assigned, and of the states that it has given generators.
        self._texts: dict[str, int] = {}
        self._seeds: dict[str, int] = {}
        # By identity. The generator is kept, so that no other gets its identity.
        self._states: dict[int, tuple[Any, Any]] = {}
        # The line at which each whole number was first seen.
        self._origins: dict[int, str] = {}
        self._latest = ""

    def install(self) -> None:
        sys.settrace(self._enter)

    @contextmanager
    def paused(self) -> Iterator[None]:
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            yield
        finally:
            sys.settrace(tracer)

    def findings(self) -> Json:
        return {"texts": list(self._texts.items()), "seeds": list(self._seeds.items())}

    def _look_at_generators(self, line: str, values: list[Any]) -> None:
        numbers = [each for each in values if type(each) is int and 0 < each < 2**32]
        for number in numbers:
            self._origins.setdefault(number, line)
        for own_type, kind, default in _kinds():
            for generator in [each for each in (default, *values) if type(each) is own_type]:
                state = kind.state(generator)
                if self._states.get(id(generator), (None, None))[1] == state:
                    continue
                spare = kind.make()
                seed = next((each for each in numbers if (kind.seed(spare, each), kind.state(spare))[1] == state), 0)
                origin = self._origins.get(seed, line)
                if origin == self._pinned:
                    kind.seed(generator, self._looks[line])
                is_first = origin not in self._seeds
                _note(self._seeds, origin, state)
                if is_first and os.getpid() != self._process:
                    self._note_in_worker(origin, self._seeds[origin])
                self._states[id(generator)] = generator, kind.state(generator)

    def _enter(self, entered: FrameType, event: str, argument: Any) -> Any:
        owner, file = classify(entered.f_code.co_filename)
        # What a function is given is its caller's doing.
        line = self._latest
        known: dict[str, list[str]] | None = None

        def after_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal line, known
            self._looks[line] += 1
            if known is None or self._looks[line] <= _LOOKS or line == self._pinned:
                variables = _variables(frame, argument)
                now = {name: texts for name, each in variables.items() if (texts := _texts_in(each))}
                if known is not None and (
                    changed := [texts for name, texts in now.items() if known.get(name) != texts]
                ):
                    _note(self._texts, line, changed)
                known = now
                if line and (self._looks[line] <= _LOOKS or line == self._pinned):
                    self._look_at_generators(line, list(variables.values()))
            line = self._latest = f"{file}:{frame.f_lineno}"
            return after_line

        return after_line if owner == USER else None

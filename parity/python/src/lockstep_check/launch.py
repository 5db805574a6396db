"""Prepares a script's process: seeds it, and starts an adapter when the script imports its framework."""

import importlib
import json
import os
import random
import sys
import traceback
from pathlib import Path
from typing import Any

from .imports import when_imported
from .session import Session, Settings
from .sources import USER, classify

# The module that a script imports, and the subpackage whose `install(session)` watches it.
ADAPTERS = {"torch": "pytorch", "tensorflow": "tensorflow"}


def _seed_numpy(numpy_random: Any, seed: int) -> None:
    numpy_random.seed(seed % 2**32)
    # Where `default_rng()` gets a seed when it is given none.
    numpy_random.bit_generator.randbits = random.Random(seed).getrandbits


def _note_exceptions_in(folder: str) -> None:
    """A launcher's own last words say little about why one of its ranks failed."""
    report = sys.excepthook

    def note(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        places = [(*classify(frame.filename), frame.lineno) for frame in traceback.extract_tb(trace)]
        lines = [f" ({name}:{line})" for owner, name, line in places if owner == USER]
        file = Path(folder, "exception")
        if not file.exists():
            first_line = str(error).partition("\n")[0]
            file.write_text(f"{kind.__name__}: {first_line}{''.join(lines[-1:])}", "utf-8", "replace")
        report(kind, error, trace)

    sys.excepthook = note


def start() -> None:
    settings = Settings(**json.loads(os.environ["LOCKSTEP_CHECK"]))
    session = Session(settings)
    _note_exceptions_in(settings.folder)
    random.seed(settings.seed)
    when_imported("numpy.random", lambda module: _seed_numpy(module, settings.seed))
    when_imported("keras", lambda _: session.note_framework("keras"))
    when_imported("jax", lambda _: session.note_framework("jax"))

    def watch(framework: str, adapter: str) -> None:
        def install(module: Any) -> None:
            session.note_framework(framework)
            try:
                importlib.import_module(f"{__package__}.{adapter}").install(session)
            except (AttributeError, ImportError) as error:
                session.fail(f"{framework} {module.__version__} lacks an interface that the check needs: {error}")

        when_imported(framework, install)

    for framework, adapter in ADAPTERS.items():
        watch(framework, adapter)

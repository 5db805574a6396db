"""Prepares a script's process: seeds it, and starts an adapter when the script imports its framework."""

import importlib
import json
import os
from typing import Any

from .imports import when_imported
from .session import Session, Settings
from .uncaught import note_exceptions_in

# The module that a script imports, and the subpackage whose `install(session)` watches it.
ADAPTERS = {"torch": "pytorch", "tensorflow": "tensorflow"}

session = Session(Settings(**json.loads(os.environ["LOCKSTEP_CHECK"])))


def _note_keras(keras: Any) -> None:
    session.note_framework("keras")
    if keras.backend.backend() == "jax":
        session.fail(
            "its Keras runs on JAX, which check cannot watch: set KERAS_BACKEND to tensorflow or torch, "
            "or record it with lockstep_recorder and use compare"
        )


def start() -> None:
    note_exceptions_in(session.settings.folder)
    session.seeds.install()
    if session.repeats is not None:
        session.repeats.install()
    when_imported("keras", _note_keras)
    when_imported("jax", lambda _: session.note_framework("jax"))

    def watch(framework: str, adapter: str) -> None:
        def install(module: Any) -> None:
            session.note_framework(framework)
            session.seeds.learn_rank()
            try:
                importlib.import_module(f"{__package__}.{adapter}").install(session)
            except (AttributeError, ImportError) as error:
                session.fail(f"{framework} {module.__version__} lacks an interface that the check needs: {error}")

        when_imported(framework, install)

    for framework, adapter in ADAPTERS.items():
        watch(framework, adapter)

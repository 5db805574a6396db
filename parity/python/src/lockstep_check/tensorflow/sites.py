"""Finds where an op runs, from the Python stack and from the layers and gradients that are under way."""

import functools
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.impl import api as autograph

from ..hooks import around
from ..sources import LIBRARY, USER, classify
from ..trace import Site

_TENSORFLOW = str(Path(tf.__file__).resolve().parent)
# What lies between the user's call and the function that was meant.
_PLUMBING = (
    *("/python/autograph/", "/python/util/", "/python/framework/", "/python/eager/polymorphic_function/"),
    *(
        "/python/ops/gen_",
        "/weak_tensor_ops.py",
        "/tensor_math_operator_overrides.py",
        "/traceback_utils.py",
        "/contextlib.py",
    ),
)
# The user's `*` is TensorFlow's `_mul_dispatch`, and `resize` its `resize_images_v2`.
_INTERNAL_NAMING = re.compile(r"^_+|(_images)?(_v\d|_dispatch|_helper|_+)$")


@dataclass(frozen=True)
class Scope:
    """A call of a layer, a loss or the like."""

    layer: int | None = None
    name: str = ""
    training: bool | None = None
    phase_lines: tuple[str, ...] = ()
    # The user's lines on the stack at the call. They are shown as `shown`, which may add an earlier line.
    stack: tuple[str, ...] = ()
    shown: tuple[str, ...] = ()


class _Thread(threading.local):
    scope = Scope()
    # The user's lines where a backward pass began, and the site of the op that it is differentiating.
    backward: tuple[str, ...] | None = None
    forward: Site | None = None


@functools.cache
def _library_file(file: str) -> str:
    owner, name = classify(file)
    return name if owner == LIBRARY and not any(part in name for part in _PLUMBING) else ""


class Sites:
    def __init__(self) -> None:
        self.thread = _Thread()
        # The threads that are inside an optimizer's update.
        self.updaters: list[int] = []
        # By the file that AutoGraph generated: the user's file and line for each of its lines.
        self._origins: dict[str, dict[int, tuple[str, int]]] = {}

    @property
    def updating(self) -> bool:
        """Replicas hand their updates to the main thread, and one may be there while another is in its forward pass."""
        return bool(self.updaters) and (
            threading.get_ident() in self.updaters or tf.distribute.in_cross_replica_context()
        )

    def install(self) -> None:
        @around(autograph, "_convert_actual")
        def convert(original: Any, *arguments: Any) -> Any:
            converted = original(*arguments)
            for place, origin in converted.ag_source_map.items():
                self._origins.setdefault(place.filename, {})[place.lineno] = origin.loc.filename, origin.loc.lineno
            return converted

    @contextmanager
    def within(self, **state: Any) -> Iterator[None]:
        before = {name: getattr(self.thread, name) for name in state}
        vars(self.thread).update(state)
        try:
            yield
        finally:
            vars(self.thread).update(before)

    def stack(self) -> tuple[str, ...]:
        """The user's lines on the stack, the innermost first."""
        return self._walk()[0]

    def shown(self, stack: tuple[str, ...]) -> tuple[str, ...]:
        scope = self.thread.scope
        return stack[: max(len(stack) - len(scope.stack), 0)] + scope.shown

    def here(self) -> Site:
        stack, library, function = self._walk()
        thread, scope = self.thread, self.thread.scope
        if scope.name and stack == scope.stack:
            function = scope.name
        site = Site(self.shown(stack), library, function, "", scope.layer, scope.training, scope.phase_lines)
        if thread.backward is None:
            return site._replace(stage="update") if self.updating else site
        own = stack[: max(len(stack) - len(thread.backward), 0)]
        if thread.forward is None or own:
            lines = own + thread.forward.lines if thread.forward else site.lines
            return site._replace(lines=lines, stage="backward", custom=bool(own))
        return thread.forward._replace(stage="backward")

    def _walk(self) -> tuple[tuple[str, ...], str, str]:
        lines: list[str] = []
        library = function = generated = ""
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            file, number = frame.f_code.co_filename, frame.f_lineno
            if file in self._origins:
                # Each branch and loop body is a function there, so one frame of the user's has become several.
                is_inner = generated == file
                generated = "" if frame.f_code.co_name.startswith("tf__") else file
                file, number = ("", 0) if is_inner else self._origins[file].get(number, ("", 0))
            owner, name = classify(file)
            if owner == USER:
                lines.append(f"{name}:{number}")
            elif not lines and _library_file(file):
                # A line in a layer says more than the lines of the ops that it calls.
                if (
                    not library
                    or library.startswith(_TENSORFLOW)
                    or "/keras/src/backend/" in library
                    or "/keras/src/ops/" in library
                ):
                    library = f"{name}:{number}"
                function = _INTERNAL_NAMING.sub("", frame.f_code.co_name)
            frame = frame.f_back
        # The lines of TensorFlow's own ops explain nothing.
        return tuple(lines), "" if library.startswith(_TENSORFLOW) and not self.thread.scope.name else library, function

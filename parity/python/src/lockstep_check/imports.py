"""Calls a function as soon as a script has imported a module, without importing it for the script."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec
from typing import Any

from .sources import USER, classify


class _Loader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = self._spec.loader = self._loader
        _finder.running.add(self._spec.name)
        try:
            with nullcontext() if classify(self._spec.origin or "")[0] == USER else _finder.around_library():
                self._loader.exec_module(module)
        finally:
            _finder.running.remove(self._spec.name)
        for hook in _finder.hooks.pop(self._spec.name, ()):
            hook(module)


def _is_imported_by_user() -> bool:
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return classify(frame.f_code.co_filename)[0] == USER


class _Finder:
    def __init__(self) -> None:
        self.hooks: dict[str, list[Callable[[Any], None]]] = {}
        # The hooked modules whose import is under way. A hook that is set meanwhile waits for its end.
        self.running: set[str] = set()
        self._searching = False
        self.around_library: Callable[[], AbstractContextManager[None]] = nullcontext

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if self._searching or not (name in self.hooks or _is_imported_by_user()):
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


_finder = _Finder()


def around_libraries(scope: Callable[[], AbstractContextManager[None]]) -> None:
    """Has each library that the script imports run its own code within that scope."""
    _finder.around_library = scope


def when_imported(name: str, hook: Callable[[Any], None]) -> None:
    """Calls `hook` with the module, now if it is there already. Hooks are called in the order of their setting."""
    if name in sys.modules and name not in _finder.running:
        hook(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.hooks.setdefault(name, []).append(hook)

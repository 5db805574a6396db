"""Calls a function as soon as a script has imported a module, without importing it for the script."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from typing import Any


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
            self._loader.exec_module(module)
        finally:
            _finder.running.remove(self._spec.name)
        for hook in _finder.hooks.pop(self._spec.name, ()):
            hook(module)


class _Finder:
    def __init__(self) -> None:
        self.hooks: dict[str, list[Callable[[Any], None]]] = {}
        # The hooked modules whose import is under way. A hook that is set meanwhile waits for its end.
        self.running: set[str] = set()
        self._searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name not in self.hooks or self._searching:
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


def when_imported(name: str, hook: Callable[[Any], None]) -> None:
    """Calls `hook` with the module, now if it is there already. Hooks are called in the order of their setting."""
    if name in sys.modules and name not in _finder.running:
        hook(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.hooks.setdefault(name, []).append(hook)

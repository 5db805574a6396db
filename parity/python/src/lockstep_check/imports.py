"""Calls a function as soon as a script has imported a module, without importing it for the script."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from typing import Any


class _Loader:
    def __init__(self, spec: ModuleSpec, hooks: dict[str, Callable[[Any], None]]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._hooks = hooks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = self._spec.loader = self._loader
        hook = self._hooks.pop(self._spec.name, None)
        self._loader.exec_module(module)
        if hook is not None:
            hook(module)


class _Finder:
    def __init__(self) -> None:
        self.hooks: dict[str, Callable[[Any], None]] = {}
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
            spec.loader = _Loader(spec, self.hooks)  # type: ignore[assignment]
        return spec


_finder = _Finder()


def when_imported(name: str, hook: Callable[[Any], None]) -> None:
    """Calls `hook` with the module, now if it is there already. A module can have one hook."""
    if name in sys.modules:
        hook(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.hooks[name] = hook

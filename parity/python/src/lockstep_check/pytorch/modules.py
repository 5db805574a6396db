"""The script's modules: their names, their settings, and the lines that made them and set their phases."""

import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..hooks import around
from ..imports import when_imported
from ..sources import USER, classify, user_lines
from ..trace import Json
from . import conventions, keras_layers

# Modules that only hold a model, and the attribute that they hold it in.
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
}


@dataclass
class History:
    number: int
    module: Any
    made: tuple[str, ...]
    phase: tuple[str, ...] = ()
    # By name: the lines that last assigned a setting or a weight.
    written: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Once given, a model keeps its name.
    name: str = ""


def _unwrapped(module: Any) -> Any:
    while type(module).__name__ in _WRAPPERS and _WRAPPERS[type(module).__name__] in module._modules:
        module = module._modules[_WRAPPERS[type(module).__name__]]
    return module


def class_of(module: Any) -> type:
    """`fully_shard` derives a class of its own from the module's."""
    kind = type(module)
    return kind.__bases__[1] if len(kind.__bases__) == 2 and kind.__bases__[0].__name__ == "FSDPModule" else kind


def objects_in_script() -> list[tuple[str, Any]]:
    """The variables of the user's frames, the outermost last."""
    frame: FrameType | None = sys._getframe(1)
    scopes = []
    while frame is not None:
        if classify(frame.f_code.co_filename)[0] == USER:
            scopes.append(frame.f_locals)
        frame = frame.f_back
    return [entry for scope in [*scopes, vars(sys.modules["__main__"])] for entry in reversed(list(scope.items()))]


def names_in_script() -> dict[int, str]:
    """What the user's frames call each object, by its identity. Outer frames win."""
    return {
        id(_unwrapped(value) if issubclass(type(value), torch.nn.Module) else value): name
        for name, value in objects_in_script()
        if name != "self"
    }


def plain_settings(values: Json) -> dict[str, str]:
    def is_setting(value: Any) -> bool:
        parts = value if isinstance(value, tuple) else [value]
        return all(part is None or isinstance(part, bool | int | float | str) for part in parts)

    return {name: repr(value) for name, value in values.items() if not name.startswith("_") and is_setting(value)}


class Modules:
    def __init__(self) -> None:
        self._histories: dict[int, History] = {}
        self._count = 0
        self.on_new: Callable[[], None] = lambda: None
        # By parameter: the lines that last froze or thawed it.
        self._frozen = WeakIdKeyDictionary()

    def install(self) -> None:
        def after(name: str, kind: str) -> None:
            @around(torch.nn.Module, name)
            def noting(original: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
                result = original(module, *args, **kwargs)
                if not torch.compiler.is_compiling():
                    setattr(self.history(module), kind, user_lines())
                return result

        @around(torch.nn.Module, "__init__")
        def make(original: Any, *args: Any, **kwargs: Any) -> None:
            if not torch.compiler.is_compiling():
                self.on_new()
            original(*args, **kwargs)

        after("__init__", "made")
        after("__setstate__", "made")
        after("train", "phase")

        @around(torch.nn.Module, "__setattr__")
        def assign(original: Any, module: Any, name: str, value: Any) -> None:
            original(module, name, value)
            if not torch.compiler.is_compiling() and name != "training" and not name.startswith("_"):
                self.history(module).written[name] = user_lines()

        @around(torch.nn.Parameter, "__setattr__")
        def set_flag(original: Any, parameter: Any, name: str, value: Any) -> None:
            original(parameter, name, value)
            if name == "requires_grad" and not torch.compiler.is_compiling():
                self._frozen[parameter] = user_lines()

        @around(torch.nn.Parameter, "requires_grad_")
        def freeze(original: Any, parameter: Any, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling():
                self._frozen[parameter] = user_lines()
            return original(parameter, *args, **kwargs)

        def note_phase(layer: Any) -> None:
            self.history(layer).phase = user_lines()

        when_imported("keras", lambda _: keras_layers.install(note_phase))

    def history(self, module: Any) -> History:
        key = id(module)
        if key not in self._histories:
            self._count += 1
            reference = weakref.ref(module, lambda _: self._histories.pop(key, None))
            self._histories[key] = History(self._count, reference, ())
        return self._histories[key]

    def alive(self) -> list[Any]:
        return [module for history in list(self._histories.values()) if (module := history.module()) is not None]

    def named(self) -> Iterator[tuple[str, Any]]:
        """Every module with its path, such as "model/blocks/0/norm"."""
        alive = [each for each in self.alive() if "_modules" in vars(each)]
        alive = [each for each in alive if not isinstance(each, torch.fx.GraphModule)]
        alive = [module for module in alive if _unwrapped(module) is module]
        children = {id(_unwrapped(child)) for module in alive for _, child in keras_layers.children_of(module)}
        children.update(id(each) for module in alive for each in keras_layers.helpers_of(module))
        roots = [module for module in alive if id(module) not in children]
        unnamed = [root for root in roots if not self.history(root).name]
        names = names_in_script() if unnamed else {}
        taken = {self.history(root).name for root in roots}
        for root in unnamed:
            base = name = names.get(id(root), class_of(root).__name__)
            for count in range(2, len(taken) + 3):
                if name not in taken:
                    break
                name = f"{base}{count}"
            self.history(root).name = name
            taken.add(name)
        for root in roots:
            pending, seen = [(self.history(root).name, root)], set()
            while pending:
                path, module = pending.pop()
                if id(module) not in seen:
                    seen.add(id(module))
                    yield path.replace("/_orig_mod", "").replace("/_fsdp_wrapped_module", ""), module
                    pending += [(f"{path}/{name}", child) for name, child in keras_layers.children_of(module)][::-1]

    def describe(self, path: str, module: Any) -> Json:
        history = self.history(module)
        settings = plain_settings(vars(module))
        if "bias" in module._parameters:
            settings["bias"] = repr(module._parameters["bias"] is not None)
        for name in ("training", "name", "built", "inplace"):
            settings.pop(name, None)
        return {
            "path": path,
            "class": class_of(module).__name__,
            "built_in": classify(getattr(sys.modules.get(class_of(module).__module__), "__file__", None) or "")[0]
            != USER,
            "made": history.made,
            "written": {name: lines for name, lines in history.written.items() if lines != history.made},
            "frozen": next((self._frozen[each] for each in module._parameters.values() if each in self._frozen), ()),
            "training": module.training,
            "phase_lines": history.phase,
            "settings": settings,
            "statistics": "momentum" in settings,
            "conventions": conventions.of_module(module),
        }

"""Keras's layers and losses: their names, their settings, and the lines that made them and gave them their phases."""

import math
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import keras
from keras.src.backend.common.keras_tensor import any_symbolic_tensors
from keras.src.ops.operation import Operation
from tensorflow.python.eager import record

from ..hooks import around
from ..sources import USER, classify
from ..trace import Json
from . import conventions
from .capture import Capture
from .sites import Scope
from .training import Training, names_in_script
from .values import Variable

# Attributes that say how far an object has been used, or what it is called.
_BOOKKEEPING = {"name", "built", "compiled", "stop_training", "stop_evaluating", "stop_predicting", "supports_jit"}
_BOOKKEEPING |= {"train_function", "test_function", "predict_function", "history", "jit_compile", "input_spec"}


@dataclass
class History:
    number: int
    reference: Any
    made: tuple[str, ...] = ()
    # The lines that last set `trainable`, and the line that applied it to symbolic tensors.
    frozen: tuple[str, ...] = ()
    wired: tuple[str, ...] = ()
    # Of its latest call.
    training: bool | None = None
    phase_lines: tuple[str, ...] = ()
    # Once given, a model keeps its name.
    name: str = ""


def as_setting(value: Any) -> str | None:
    if value is None or isinstance(value, bool | int | float | str):
        return repr(value)
    if isinstance(value, tuple | list) and value and all(isinstance(each, int | float | str) for each in value):
        return repr(tuple(value))
    helpers = (
        keras.Initializer,
        keras.Regularizer,
        keras.constraints.Constraint,
        keras.optimizers.schedules.LearningRateSchedule,
    )
    if isinstance(value, helpers):
        arguments = ", ".join(f"{name}={text}" for name, text in settings_of(value).items() if text != "None")
        return f"{type(value).__name__}({arguments})"
    return (
        repr(value.__name__)
        if callable(value) and hasattr(value, "__code__") and not hasattr(value, "__wrapped__")
        else None
    )


def settings_of(owner: Any) -> dict[str, str]:
    values = vars(owner) | getattr(owner, "_fn_kwargs", {})
    if values.get("_init_seed", 0) is None:
        # An initializer that was given no seed draws one, which says nothing of its layer.
        values["seed"] = None
    texts = {name: as_setting(value) for name, value in values.items() if name[0] != "_" and name not in _BOOKKEEPING}
    return {name: text for name, text in texts.items() if text is not None}


class KerasObjects:
    def __init__(self, capture: Capture, training: Training) -> None:
        self._sites = capture.sites
        self._trace = capture.session.trace
        self._training = training
        self._predictions = capture.predictions
        self._histories: dict[int, History] = {}
        self._count = 0

    def install(self) -> None:
        sites = self._sites
        self._training.layers = self._describe_all
        self._predictions.describe_layers = lambda: {
            str(self._history(each).number): self._describe(path, each) for path, each in self._named()
        }
        self._training.framework = f"Keras {keras.__version__} on {self._training.framework}"

        owners: dict[int, History] = {}

        def made(original: Any, owner: Any, *arguments: Any, **keywords: Any) -> None:
            stack, scope = sites.stack(), sites.thread.scope
            # What a library's layer or loss makes for itself comes from the line that made that one.
            maker = self._numbered(scope.layer) if stack == scope.stack else None
            self._history(owner).made = maker.made if maker else stack
            original(owner, *arguments, **keywords)

        def building(original: Any, layer: Any, *arguments: Any, **keywords: Any) -> Any:
            history, stack = self._history(layer), sites.stack()
            with sites.within(scope=Scope(history.number, type(layer).__name__, stack=stack, shown=history.made)):
                return original(layer, *arguments, **keywords)

        @around(keras.Layer, "add_weight")
        def add_weight(original: Any, layer: Any, *arguments: Any, **keywords: Any) -> Any:
            variable = building(original, layer, *arguments, **keywords)
            owners[id(variable)] = self._history(layer)
            return variable

        @around(keras.src.backend.Variable, "_deferred_initialize")
        def initialize(original: Any, variable: Any) -> None:
            """A model that is built from symbolic tensors gives all its layers their weights afterwards."""
            layer = owners[id(variable)].reference() if id(variable) in owners else None
            original(variable) if layer is None else building(lambda _: original(variable), layer)

        for kind in (Operation, keras.Loss):
            around(kind, "__init__")(made)
            around(kind, "__call__")(self._call)
        around(keras.Layer, "_maybe_build")(building)
        for regularizer in (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2):
            around(regularizer, "__init__")(made)
            around(regularizer, "__call__")(self._regularize)

        trainable = keras.Layer.trainable

        def set_trainable(layer: Any, value: bool) -> None:
            self._history(layer).frozen = sites.stack()
            trainable.fset(layer, value)

        keras.Layer.trainable = trainable.setter(set_trainable)

    def _history(self, owner: Any) -> History:
        key = id(owner)
        if key not in self._histories:
            self._count += 1
            self._histories[key] = History(self._count, weakref.ref(owner, lambda _: self._histories.pop(key, None)))
        return self._histories[key]

    def _numbered(self, number: int | None) -> History | None:
        return (
            None if number is None else next((each for each in self._histories.values() if each.number == number), None)
        )

    def _regularize(self, original: Any, regularizer: Any, x: Any) -> Any:
        made, stack = self._history(regularizer).made, self._sites.stack()
        with self._sites.within(scope=Scope(name=type(regularizer).__name__, stack=stack, shown=made[:1] + stack)):
            return original(regularizer, x)

    def _call(self, original: Any, called: Any, *arguments: Any, **keywords: Any) -> Any:
        sites, history = self._sites, self._history(called)
        stack, outer = sites.stack(), sites.thread.scope
        if any_symbolic_tensors(arguments, keywords):
            history.wired = history.wired or (() if is_within("_maybe_rebuild", "build") else stack[:1])
            return original(called, *arguments, **keywords)
        shown = (history.wired if outer.name and stack == outer.stack else ()) + sites.shown(stack)
        scope = Scope(history.number, type(called).__name__, stack=stack, shown=shown)
        if not isinstance(called, keras.Layer | keras.Loss):
            scope = replace(scope, layer=outer.layer)
        elif getattr(called, "_call_has_training_arg", False) and isinstance(keywords.get("training"), bool | None):
            # A frozen batch norm uses its moving statistics, whatever `training` says.
            is_held = isinstance(called, keras.layers.BatchNormalization) and not called.trainable
            lines = (history.frozen or history.made) if is_held else stack
            scope = replace(scope, training=bool(keywords.get("training")) and not is_held, phase_lines=lines)
            history.training, history.phase_lines = scope.training, lines
        with sites.within(scope=scope):
            if not isinstance(called, keras.Layer) or is_within("_maybe_build", "compute_output_spec"):
                return original(called, *arguments, **keywords)
            return self._predictions.call(
                lambda: original(called, *arguments, **keywords),
                [arguments, keywords],
                lambda: sum(math.prod(each.shape) for each in called.weights),
                record.could_possibly_record(),
            )

    def _named(self) -> Iterator[tuple[str, Any]]:
        """Every layer and loss with its path, such as "model/dense_1"."""
        alive = [each.reference() for each in list(self._histories.values())]
        alive = [each for each in alive if isinstance(each, keras.Layer | keras.Loss) and hasattr(each, "name")]
        children = {id(child) for each in alive for child in _children(each)}
        # A Sequential runs its layers through a model of its own.
        hidden = {id(getattr(each, "_functional", None)) for each in alive}
        roots = [each for each in alive if id(each) not in children | hidden]
        unnamed = [root for root in roots if not self._history(root).name]
        names, taken = names_in_script() if unnamed else {}, {self._history(root).name for root in roots}
        for root in unnamed:
            base = names.get(id(root), root.name)
            name = next(
                name for count in range(len(taken) + 1) if (name := f"{base}{count + 1 if count else ''}") not in taken
            )
            self._history(root).name = name
            taken.add(name)
        pending, seen = [(self._history(root).name, root) for root in reversed(roots)], set()
        while pending:
            path, owner = pending.pop()
            if id(owner) not in seen:
                seen.add(id(owner))
                yield path, owner
                pending += [(f"{path}/{child.name}", child) for child in reversed(_children(owner))]

    def _describe(self, path: str, owner: Any) -> Json:
        history, file = self._history(owner), getattr(sys.modules.get(type(owner).__module__), "__file__", None) or ""
        entry: Json = {"path": path, "class": type(owner).__name__, "built_in": classify(file)[0] != USER}
        entry.update(made=history.made, frozen=history.frozen, settings=settings_of(owner))
        return {**entry, "training": history.training, "phase_lines": history.phase_lines}

    def _describe_all(self) -> tuple[Json, dict[Variable, Json]]:
        layers: Json = {}
        variables: dict[Variable, Json] = {}
        nodes = defaultdict(list)
        for node in self._trace.nodes:
            nodes[node.site.layer].append(node)
        for path, owner in self._named():
            history = self._history(owner)
            entry = layers[str(history.number)] = self._describe(path, owner)
            if not isinstance(owner, keras.Layer):
                continue
            entry.update(conventions=conventions.of_layer(owner), statistics="momentum" in entry["settings"])
            buffers = {each.name: self._training.variable_of(each) for each in owner._non_trainable_variables}
            statistics = {name: each.known.value for name, each in buffers.items() if each and each.known.value}
            conventions.mark_layer(owner, nodes[history.number], statistics)
            for role, members in (
                ("parameter", owner._trainable_variables),
                ("buffer", owner._non_trainable_variables),
            ):
                for member in members:
                    if (variable := self._training.variable_of(member)) and variable.dtype is not None:
                        described = {"name": f"{path}/{member.name}", "role": role, "layer": history.number}
                        variables.setdefault(
                            variable, {**described, "frozen": role == "parameter" and not member.trainable}
                        )
        return layers, variables


def _children(owner: Any) -> list[Any]:
    if isinstance(owner, keras.Sequential):
        return list(owner.layers)
    return [each for each in getattr(owner, "_layers", ()) if not isinstance(each, keras.layers.InputLayer)]


def is_within(*functions: str) -> bool:
    """Whether one of Keras's functions of these names lies between here and the user's code."""
    frame = sys._getframe(1)
    while frame.f_back is not None and classify(frame.f_code.co_filename)[0] != USER:
        if frame.f_code.co_name in functions:
            return True
        frame = frame.f_back
    return False

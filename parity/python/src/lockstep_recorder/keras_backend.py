"""Keras 3 on TensorFlow: layers and optimizers, eager or under `tf.function`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from . import keras_layers, keras_optimizers
from .backend import Backend, Cell
from .errors import RecorderError
from .journal import Journal
from .keras_host import Host
from .keras_optimizers import has_value, storage, variable_cell
from .layouts import Array, Layout
from .names import join


class KerasBackend(Backend):
    framework = "keras"
    producer = f"keras {keras.__version__} on tensorflow {tf.__version__}"

    def __init__(self, models: Sequence[tuple[str, Any]], optimizers: Sequence[Any], journal: Journal, layers: bool):
        super().__init__()
        _check_arguments(models, optimizers)
        self._models = [(name, model) for name, model in models if isinstance(model, keras.Layer)]
        self._loose = [(name, model) for name, model in models if not isinstance(model, keras.Layer)]
        self._outer_optimizers = optimizers
        self._optimizers = [keras_optimizers.inner(optimizer) for optimizer in optimizers]
        #: Whether a model given to `watch_loss` has called its `compute_loss`.
        self.computes_loss = False
        self._journal = journal
        self._host = Host()
        self._with_layers = layers
        self._watched: set[int] = set()
        #: Layers whose variables, if they will have any, the recorder has not seen yet.
        self._unseen: set[int] = set()
        #: Per optimizer, the count of updates that it would have by now if the recorder had seen them all.
        self._updates: Counter[int] = Counter()
        self._scan()
        for optimizer in self._optimizers:
            self._intercept(optimizer, "apply", self._apply)
            self._intercept(optimizer, "_backend_update_step", self._update)
            self._intercept(optimizer, "_backend_increment_gradient_accumulators", self._accumulate)

    def watch_loss(self, model: Any) -> None:
        """Records what the model's `compute_loss` returns."""

        def receive(arrays: Sequence[Array]) -> None:
            if self._journal.active:
                self._journal.add("loss/loss", arrays[0], Layout())

        def compute_loss(model: Any, compute: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            self.computes_loss |= self._journal.active
            loss = compute(*arguments, **keywords)
            self._host.exchange([tf.reduce_sum(loss)], receive)
            return loss

        self._intercept(model, "compute_loss", compute_loss)

    def cells(self) -> Iterator[tuple[str, Cell]]:
        self._scan()
        for group, path, variable, layout in self._variables.values():
            if has_value(variable):
                yield f"{group}/{path}", variable_cell(variable, layout)
        layouts = {key: layout for key, (_, _, _, layout) in self._variables.items()}
        for optimizer in self._outer_optimizers:
            for group, variable, slot, cell in keras_optimizers.slot_cells(optimizer, layouts):
                yield f"{group}/{self._find(variable)[0]}/{slot}", cell

    def dtype(self) -> str:
        return self._narrowest("compute_dtype")

    def weight_dtype(self) -> str:
        return self._narrowest("variable_dtype")

    def _narrowest(self, attribute: str) -> str:
        dtypes = [getattr(layer, attribute) for _, layer in self._layers.values() if layer._trainable_variables]
        return str(min(dtypes, key=lambda dtype: tf.as_dtype(dtype).size, default=keras.config.floatx()))

    def to_array(self, value: Any) -> Array:
        _check_outside_function()
        return np.asarray(value)

    def from_array(self, array: Array, like: Any) -> Any:
        fed = super().from_array(array, like)
        return tf.constant(fed) if like is None or tf.is_tensor(like) else fed

    def built(self) -> bool:
        return all(layer.built for _, layer in self._layers.values())

    def begin(self) -> None:
        _check_outside_function()
        self._host.begin()
        self._updates = Counter({id(optimizer): int(optimizer._iterations) for optimizer in self._optimizers})

    def end(self) -> None:
        self._host.end()
        if any(int(optimizer._iterations) > self._updates[id(optimizer)] for optimizer in self._optimizers):
            raise RecorderError("an optimizer ran unseen; make the Recorder before the tf.function's first call")

    def _scan(self) -> None:
        """Done again whenever a layer has been built, since that may make further layers."""
        names = self._journal.names
        self._layers: dict[int, tuple[str, Any]] = {}
        self._variables: dict[int, tuple[str, str, Any, Layout]] = {}
        found = [("param" if variable.trainable else "state", own, variable, Layout()) for own, variable in self._loose]
        for name, model in self._models:
            for own, layer in keras_layers.walk(model, name):
                self._layers.setdefault(id(layer), (names.path(own), layer))
                self._watch(layer)
                for group, leaf, variable, layout in keras_layers.own_variables(layer):
                    found.append((group, join(own, leaf), variable, layout))
        self._computing = keras_layers.computing([layer for _, layer in self._layers.values()])
        for group, own, variable, layout in found:
            path = names.path(own)
            self._variables.setdefault(id(storage(variable)), (group, path, variable, names.layout(path, layout)))

    def _find(self, variable: Any) -> tuple[str, Layout]:
        if id(storage(variable)) not in self._variables:
            self._scan()
        if id(storage(variable)) not in self._variables:
            raise RecorderError(
                f"an optimizer has the variable {getattr(variable, 'path', variable.name)}, which is in none of the "
                'models; pass them all, as in {"generator": g, "critic": d}'
            )
        _, path, _, layout = self._variables[id(storage(variable))]
        return path, layout

    def _intercept(self, owner: Any, method: str, interceptor: Callable[..., Any]) -> None:
        """Calls `interceptor(owner, original, ...)` in place of one object's method."""
        original, shadowed = getattr(owner, method), vars(owner).get(method)

        @wraps(original)
        def intercepted(*arguments: Any, **keywords: Any) -> Any:
            return interceptor(owner, original, *arguments, **keywords)

        vars(owner)[method] = tf.autograph.experimental.do_not_convert(intercepted)
        self._undo.append(
            partial(vars(owner).update, {method: shadowed}) if shadowed else partial(vars(owner).pop, method)
        )

    def _watch(self, layer: Any) -> None:
        if id(layer) in self._watched:
            return
        self._watched.add(id(layer))
        # A layer that its parent's `build` made can be both new and built.
        if not layer.built or self._journal.active:
            self._unseen.add(id(layer))
        if self._with_layers or id(layer) in self._unseen:
            self._intercept(layer, "call", self._call)

    def _adopt(self, variables: Sequence[Any]) -> bool:
        """Whether the variables have values by now, in which case the recorder has seen them."""
        with tf.init_scope():
            ready = all(map(has_value, variables))
            if ready and variables:
                self._journal.on_new_variables()
            return ready

    def _call(self, layer: Any, call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if id(layer) in self._unseen:
            if keras_layers.sublayers(layer):
                self._scan()
            if self._adopt([*layer._trainable_variables, *layer._non_trainable_variables]):
                self._unseen.remove(id(layer))
        if not self._with_layers:
            return call(*arguments, **keywords)
        result, output = _call_with_output(layer, partial(call, *arguments, **keywords))
        if id(layer) in self._computing and isinstance(output, tf.Tensor) and output.dtype != tf.string:
            self._note_output(layer, output)
        return result

    def _note_output(self, layer: Any, output: Any) -> None:
        path, _ = self._layers[id(layer)]

        def receive(arrays: Sequence[Array]) -> None:
            if self._journal.active:
                self._journal.output(path, arrays[0], keras_layers.output_layout(layer, arrays[0].ndim))

        self._host.exchange([output], receive)

    def _apply(self, optimizer: Any, apply: Callable[..., Any], grads: Any, trainable_variables: Any = None) -> Any:
        known = getattr(optimizer, "_trainable_variables", [])
        gradients, variables = list(grads), list(known if trainable_variables is None else trainable_variables)
        if not gradients or len(gradients) != len(variables):
            return apply(grads, trainable_variables)
        if not optimizer.built:
            with keras.name_scope(optimizer.name, caller=optimizer):
                optimizer.build(variables)
        if id(optimizer) not in self._watched and self._adopt(optimizer.variables):
            self._watched.add(id(optimizer))
            with tf.init_scope():
                self._updates[id(optimizer)] = int(optimizer._iterations)
        return apply(gradients, variables)

    def _update(self, optimizer: Any, update: Callable[..., Any], grads: Any, variables: Any, rate: Any) -> Any:
        """By now Keras has unscaled, averaged and clipped the gradients."""
        return update(self._exchange(optimizer, list(zip(grads, variables, strict=True))), variables, rate)

    def _accumulate(self, optimizer: Any, accumulate: Callable[..., Any], grads: Any, sums: Any) -> Any:
        owners = dict(zip(map(id, optimizer._accumulated_gradients), optimizer._trainable_variables, strict=True))
        pairs = [(gradient, owners[id(total)]) for gradient, total in zip(grads, sums, strict=True)]
        return accumulate(self._exchange(optimizer, pairs), sums)

    def _exchange(self, optimizer: Any, pairs: Sequence[tuple[Any, Any]]) -> list[Any]:
        """Hands the gradients to the journal, and returns those that the run is to apply."""
        journal = self._journal
        places = [(*self._find(variable), tuple(variable.shape)) for _, variable in pairs]

        def supply() -> list[Array | None]:
            return [journal.followed_gradient(path, shape, layout) for path, layout, shape in places]

        def receive(arrays: Sequence[Array]) -> None:
            if not journal.active:
                journal.stray_update = True
                return
            self._updates[id(optimizer)] += 1
            for (path, layout, _), gradient in zip(places, arrays, strict=True):
                journal.add(f"grad/{path}", gradient, layout)

        tensors = [tf.convert_to_tensor(gradient) for gradient, _ in pairs]
        given = self._host.exchange(tensors, receive, supply if journal.following else None)
        # Keras's optimizers treat repeated rows differently from their sum, which is all that a record has.
        return [
            other if journal.following and not isinstance(own, tf.IndexedSlices) else own
            for (own, _), other in zip(pairs, given, strict=True)
        ]


def _call_with_output(layer: Any, call: Callable[[], Any]) -> tuple[Any, Any]:
    """The call's result, and the tensor to record: that from before the layer's own activation."""
    if not isinstance(layer, keras_layers.WITH_ACTIVATION) or layer.activation is None:
        result = call()
        return result, next(iter(tf.nest.flatten(result)), None)
    activation, seen = layer.activation, []

    def watched(x: Any) -> Any:
        seen.append(x)
        return activation(x)

    vars(layer)["activation"] = watched
    try:
        result = call()
    finally:
        vars(layer)["activation"] = activation
    return result, seen[-1] if seen else result


def _check_outside_function() -> None:
    if not tf.executing_eagerly():
        raise RecorderError("call begin() and end() outside the tf.function")


def _check_arguments(models: Sequence[tuple[str, Any]], optimizers: Sequence[Any]) -> None:
    if keras.backend.backend() != "tensorflow":
        raise RecorderError(f"Keras runs on {keras.backend.backend()} here; record its variables as plain arrays")
    for name, model in models:
        if not isinstance(model, keras.Layer) and not (name and isinstance(model, keras.Variable | tf.Variable)):
            raise RecorderError(f"models must be Keras layers, or variables by name, not {type(model).__name__}")
    for optimizer in optimizers:
        if not isinstance(optimizer, keras.optimizers.Optimizer):
            raise RecorderError(f"optimizers must be those of keras.optimizers, not {type(optimizer).__name__}")

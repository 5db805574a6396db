"""Finds the updates of Keras's optimizers, whether they run eagerly or in a graph."""

import threading
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.optimizer import TFOptimizer
from keras.src.optimizers.base_optimizer import BaseOptimizer

from ..hooks import around
from ..trace import Json, Site
from . import conventions
from .capture import Capture
from .keras_objects import as_setting, is_within, settings_of
from .training import OptimizerHistory, Parameter, Training, dense, parts_of
from .values import Variable


def _in_first_replica() -> bool:
    replica = tf.distribute.get_replica_context()
    return replica is None or not replica._replica_id


class KerasOptimizers:
    def __init__(self, capture: Capture, training: Training) -> None:
        self._capture = capture
        self._training = training
        # Of the update that is running.
        self._parameters: dict[Variable, Parameter] = {}
        self._first_node = 0

    def install(self) -> None:
        sites, histories = self._capture.sites, self._training.optimizers

        @around(BaseOptimizer, "__init__")
        def make(original: Any, optimizer: Any, *arguments: Any, **keywords: Any) -> None:
            original(optimizer, *arguments, **keywords)
            expected = not is_within("compile", "from_config") and not isinstance(
                optimizer, keras.optimizers.LossScaleOptimizer
            )
            histories[optimizer] = OptimizerHistory(type(optimizer).__name__, sites.stack(), expected=expected)

        @around(BaseOptimizer, "load_own_variables")
        def load(original: Any, optimizer: Any, store: Any) -> None:
            histories[optimizer].loaded = sites.stack()
            original(optimizer, store)

        def scale_loss(original: Any, optimizer: Any, loss: Any) -> Any:
            self._training.scaled = loss, original(optimizer, loss)
            return self._training.scaled[1]

        around(BaseOptimizer, "scale_loss")(scale_loss)
        around(keras.optimizers.LossScaleOptimizer, "scale_loss")(scale_loss)
        around(BaseOptimizer, "apply")(self._apply)
        around(TFOptimizer, "_distributed_tf_update_step")(self._update)

    def _apply(self, original: Any, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        capture = self._capture
        given = None if trainable_variables is None else list(trainable_variables)
        members, is_first = optimizer._trainable_variables if given is None else given, _in_first_replica()
        variables = [variable for each in members if (variable := self._training.variable_of(each))]
        capture.sites.updaters.append(threading.get_ident())
        try:
            site = capture.sites.here()._replace(function="", library="")
            if is_first:
                capture.when_run([], lambda _: self._begin(optimizer, variables))
            result = original(optimizer, grads, given)
        finally:
            capture.sites.updaters.remove(threading.get_ident())
        if is_first:
            slots = {self._training.variable_of(each): self._slots(optimizer, each) for each in members}
            capture.when_run([], lambda _: self._finish(optimizer, slots, site))
        return result

    def _update(self, original: Any, optimizer: Any, strategy: Any, pairs: Sequence[Any], rate: Any) -> Any:
        """By now the gradients are unscaled, averaged over batches, clipped and summed over the replicas."""
        variables = [self._training.variable_of(strategy.experimental_local_results(each)[0]) for _, each in pairs]
        tensors = [part for each, _ in pairs for part in parts_of(strategy.experimental_local_results(each)[0])]
        site = self._capture.sites.here()

        def note(real: list[Any]) -> None:
            self._capture.taped = False
            for variable, values, rows in zip(variables, real[::2], real[1::2], strict=True):
                if variable in self._parameters:
                    self._parameters[variable].gradient = dense(self._capture, values, rows, variable, site)

        self._capture.when_run(tensors, note)
        return original(optimizer, strategy, pairs, rate)

    def _begin(self, optimizer: Any, variables: Sequence[Variable]) -> None:
        self._training.begin_update(self._training.optimizers[optimizer])
        self._parameters = {each: Parameter(each, self._training.observed(each)) for each in variables}
        self._first_node = self._capture.session.trace.count

    def _slots(self, optimizer: Any, member: Any) -> dict[str, Variable]:
        index, count = optimizer._get_variable_index(member), len(optimizer._trainable_variables)
        lists = {name: each for name, each in vars(optimizer).items() if isinstance(each, list) and len(each) == count}
        slots = {name.strip("_"): each[index] for name, each in lists.items() if not name.endswith("_variables")}
        found = {
            name: self._training.variable_of(each)
            for name, each in slots.items()
            if getattr(each, "shape", None) == member.shape
        }
        return {name: each for name, each in found.items() if each is not None}

    def _finish(self, optimizer: Any, slots: dict[Any, dict[str, Variable]], site: Site) -> None:
        parameters, self._parameters = list(self._parameters.values()), {}
        # A call that only accumulates is no update.
        if all(each.gradient is None for each in parameters):
            return
        history, settings = self._training.optimizers[optimizer], settings_of(optimizer)
        rate = self._training.variable_of(optimizer._learning_rate)
        if rate is None:
            settings["learning_rate"] = as_setting(optimizer._learning_rate) or "a function"
        elif rate.known.literal is not None:
            settings["learning_rate"] = repr(rate.known.literal.attribute)
            history.scheduled = () if rate.is_initial else rate.written.lines
        shared: Json = {}
        if rate is not None and rate.known.literal is not None:
            number, trace = float(rate.known.literal.array), self._capture.session.trace
            shared = conventions.of_optimizer(optimizer, number)
            nodes = takewhile(lambda node: node.number >= self._first_node, reversed(trace.nodes))
            conventions.mark_update(optimizer, nodes, number, history.updates + 1)
        for each in parameters:
            each.conventions = shared
            each.slots, each.settings = slots[each.variable], settings
        self._training.finish_update(history, parameters, site)

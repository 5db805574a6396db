"""Finds a script's losses, and gives each op of a backward pass the site of the op that it differentiates."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import backprop, execute
from tensorflow.python.ops import gradients_util

from ..hooks import around
from ..trace import Json, Site, Value
from .arrays import array_of
from .backend import attention
from .capture import ALIASES, Capture
from .graphs import notes_of
from .kernels import Kernel
from .literals import Literal
from .training import Training, dense, parts_of

# Ops that a tape has seen stay known for at least so many further ones.
_REMEMBERED = 100_000


class _Forward(NamedTuple):
    # A tape hands back this very tuple, which must live for its identity to stay unique.
    attributes: Any
    site: Site
    # In a graph its tensors, and otherwise their values.
    inputs: Sequence[Any]
    outputs: Sequence[Any]


class _Pass(threading.local):
    # For finite differences: what has received which gradient in the backward pass under way.
    received: list[tuple[Any, Any]] | None = None


class Gradients:
    def __init__(self, capture: Capture, training: Training) -> None:
        self._capture = capture
        self._training = training
        self._forward: dict[int, _Forward] = {}
        self._pass = _Pass()

    def install(self) -> None:
        capture, sites = self._capture, self._capture.sites
        pywrap_tfe.TFE_Py_RegisterGradientFunction(self._differentiate)

        def note_eager(attributes: Any, site: Site, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
            groups = (inputs, outputs) if capture.session.settings.differences else ((), ())
            sources, results = ([capture.values.known(each).value for each in group] for group in groups)
            # An op that passes its input on gets only a part of that value's gradient.
            self._remember(_Forward(attributes, site, sources, [None if each in sources else each for each in results]))

        capture.on_taped = note_eager

        @around(execute, "record_gradient")
        def record_in_graph(original: Any, name: str, inputs: Any, attributes: Any, outputs: Any) -> None:
            if outputs and tf.is_symbolic_tensor(outputs[0]):
                op = outputs[0].op
                notes_of(op.graph).taped[id(attributes)] = _Forward(
                    attributes, self._site_of(op), op.inputs, op.outputs
                )
            original(name, inputs, attributes, outputs)

        @around(gradients_util, "_MaybeCompile")
        def differentiate_in_graph(original: Any, scope: str, op: Any, *arguments: Any) -> Any:
            with sites.within(backward=sites.stack(), forward=self._site_of(op)):
                return original(scope, op, *arguments)

        @around(gradients_util, "_GradientsHelper")
        def gradients(original: Any, targets: Any, sources: Any, *arguments: Any, **keywords: Any) -> Any:
            outermost, site = sites.thread.backward is None, sites.here()
            with sites.within(backward=sites.stack()):
                result = original(targets, sources, *arguments, **keywords)
            if outermost and "src_graph" not in keywords and not any(arguments[:1]):
                self._note_loss(targets, sources, result, [], site)
            return result

        @around(backprop.GradientTape, "gradient")
        def gradient(
            original: Any,
            tape: Any,
            target: Any,
            sources: Any,
            output_gradients: Any = None,
            *arguments: Any,
            **keywords: Any,
        ) -> Any:
            outermost, site, before = sites.thread.backward is None, sites.here(), self._pass.received
            received = self._pass.received = []
            try:
                with sites.within(backward=sites.stack(), forward=None):
                    result = original(tape, target, sources, output_gradients, *arguments, **keywords)
            finally:
                self._pass.received = before
            if outermost and output_gradients is None and not attention.paused:
                self._note_loss(target, sources, result, received, site)
            return result

    def _remember(self, forward: _Forward) -> None:
        if len(self._forward) > 2 * _REMEMBERED:
            self._forward = dict(list(self._forward.items())[-_REMEMBERED:])
        self._forward[id(forward.attributes)] = forward

    def _site_of(self, op: Any) -> Site:
        note = notes_of(op.graph).ops.get(op.name)
        return note.site if note else self._capture.sites.here()

    def _differentiate(
        self, name: str, attributes: Any, count: int, inputs: Any, outputs: Any, given: Any, *rest: Any
    ) -> Any:
        sites, forward = self._capture.sites, self._forward.get(id(attributes))
        if not tf.executing_eagerly():
            forward = notes_of(tf.compat.v1.get_default_graph()).taped.get(id(attributes))
        with sites.within(backward=sites.thread.backward or sites.stack(), forward=forward and forward.site):
            result = backprop._gradient_function(name, attributes, count, inputs, outputs, given, *rest)
        received = self._pass.received
        if forward and received is not None and self._capture.session.settings.differences:
            if name not in ALIASES and name not in ("ReadVariableOp", "StopGradient"):
                received += [
                    pair for pair in zip(forward.outputs, given, strict=False) if isinstance(pair[1], tf.Tensor)
                ]
            if name != "StopGradient" and all(each is None for each in tf.nest.flatten(result)):
                received += [(each, None) for each in forward.inputs]
        return result

    def _note_loss(self, target: Any, sources: Any, result: Any, received: list[tuple[Any, Any]], site: Site) -> None:
        """A gradient with respect to inputs alone, as in a penalty, is only a part of some loss."""
        pairs = zip(tf.nest.flatten(sources), tf.nest.flatten(result), strict=False)
        leaves = [
            (variable, gradient) for source, gradient in pairs if (variable := self._training.variable_of(source))
        ]
        targets = tf.nest.flatten(target)
        if not leaves or len(targets) != 1 or not isinstance(targets[0], tf.Tensor):
            return
        inner = [(of, gradient) for of, gradient in received if of is not None]
        tensors = [targets[0], self._training.unscaled(targets[0])]
        tensors += [part for _, gradient in leaves for part in parts_of(gradient)]
        tensors += [each for of, gradient in inner for each in (None if isinstance(of, Value) else of, gradient)]

        def note(real: list[Any]) -> None:
            capture, rest = self._capture, iter(real)
            capture.taped = False
            root, loss = self._total(next(rest), site), self._total(next(rest), site)
            seed = capture.values.full(Literal(np.array(1.0), root.dtype), tuple(root.shape), site)
            entry: Json = {"site": site, "gradients": [], "root": capture.value(root, site)}
            entry.update(seed=seed, value=capture.value(loss, site), real=repr(float(array_of(loss).flat[0])))
            gradients = [(variable, dense(capture, next(rest), next(rest), variable, site)) for variable, _ in leaves]
            found: dict[Value, tuple[Value | None, bool]] = {}
            for variable, gradient in gradients:
                if variable.trainable:
                    found[capture.values.value(capture.current(variable, site), site)] = gradient, True
            for of, _ in inner:
                tensor, gradient = next(rest), next(rest)
                value = of if tensor is None else capture.values.known(tensor).value
                if (
                    isinstance(value, Value)
                    and value.differentiable
                    and found.get(value, (None, False)) == (None, False)
                ):
                    found[value] = None if gradient is None else capture.value(gradient, site), False
            entry["gradients"] = [{"of": of, "gradient": each, "leaf": leaf} for of, (each, leaf) in found.items()]
            self._training.note_loss(entry, gradients)

        self._capture.when_run(tensors, note)

    def _total(self, tensor: Any, site: Site) -> Any:
        """A tape sums a target that is no scalar."""
        if tensor._num_elements() == 1:
            return tensor
        axes = tf.range(tensor.ndim)
        return self._capture.run(Kernel.of("Sum", {"T": tensor.dtype}, 1), [tensor, axes], site)[0]

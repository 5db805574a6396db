"""Finds the outermost calls of a script's models, and the values that lead from those out of TensorFlow."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from ..arrays import MASKED
from ..outputs import MOST_CHOICES, MOST_RESULTS
from ..trace import Json, Node, Site, Value
from .arrays import array_of, checksum, is_numeric, type_of

if TYPE_CHECKING:
    from .capture import Capture

# Ops that pick a class or a token, and ops whose order of scores may or may not be used for that.
_ROLES = {**dict.fromkeys(("ArgMax", "ArgMin", "Multinomial", "StatelessMultinomial"), "decider"), "TopKV2": "ranking"}
# These keep the order of scores, so one script may leave them out where another has them.
_MONOTONE = {"Softmax", "LogSoftmax", "Sigmoid"}


def _tensors_within(item: Any) -> list[Any]:
    return [each for each in tf.nest.flatten(item) if isinstance(each, tf.Tensor) and is_numeric(each)]


class _Thread(threading.local):
    in_call = False


class Predictions:
    def __init__(self, capture: "Capture") -> None:
        self._capture = capture
        self._session = capture.session
        self._outputs = capture.session.outputs
        self.describe_layers: Callable[[], Json] = dict
        self._thread = _Thread()
        # Whether ops run inside a call. In a graph that is known only when it runs.
        self._is_inside = False
        self._inputs: list[Value] = []
        self._derived: set[Node] = set()
        # The value that the latest monotone op gave, and its scores.
        self._monotone: tuple[Value | None, Any] = None, None

    def call(self, run: Callable[[], Any], arguments: Any, weights: Callable[[], int], is_taped: bool) -> Any:
        """Around a call of a layer, eager or in a graph that is being built."""
        if self._thread.in_call or is_taped:
            return self._run_inside(run)
        capture, site = self._capture, Site(self._capture.sites.stack())
        capture.when_run(_tensors_within(arguments)[:MOST_RESULTS], lambda real: self._begin(real, site), False)
        result = self._run_inside(run)
        count = weights()
        if count and self._outputs.is_open and self._outputs.calls < self._outputs.limits.traced:
            with capture.aside():
                self._outputs.layers |= self.describe_layers()
        capture.when_run(_tensors_within(result)[:MOST_RESULTS], lambda real: self._end(real, count, site), False)
        return result

    def _run_inside(self, run: Callable[[], Any]) -> Any:
        before, self._thread.in_call = self._thread.in_call, True
        try:
            return run()
        finally:
            self._thread.in_call = before

    def _begin(self, inputs: Sequence[Any], site: Site) -> None:
        self._is_inside = True
        self._inputs = [self._capture.value(each, site) for each in inputs if each is not None]

    def _end(self, results: Sequence[Any], weights: int, site: Site) -> None:
        session, outputs, self._is_inside = self._session, self._outputs, False
        tensors = [each for each in results if each is not None]
        if not weights or not tensors:
            return
        session.backend = self._capture.backend
        outputs.begin_call()
        if outputs.may_stop_tracing(session.trace.saved, len(session.trace.nodes)):
            outputs.has_gap = True
        outputs.end_call(False, session.trace.saved)
        floats = [each for each in tensors if each.dtype.is_floating]
        if floats:
            session.digest.note_bits(bits := checksum(floats[0]))
            value = self._as_output(floats[0], -1, site)[1]
            session.note_prediction(self._inputs, value, weights, bits, site)
        if outputs.is_recording:
            self._derived.update(self._capture.value(each, site).node for each in tensors)
            outputs.entries += [self._describe("result", each, -1, site) for each in floats]
        if outputs.is_over():
            session.send_outputs(False)

    def _is_derived(self, tensor: Any) -> bool:
        """In a script without models, anything that ops have computed may be an output."""
        value = self._capture.values.known(tensor).value
        return value is not None and (value.node in self._derived or not self._outputs.calls)

    def note_op(self, name: str, inputs: Sequence[Any], results: Sequence[Any], site: Site) -> None:
        if not self._outputs.is_recording or not inputs or not results or not is_numeric(inputs[0]):
            return
        known = self._capture.values.known
        scores = self._monotone[1] if self._monotone[0] and known(inputs[0]).value is self._monotone[0] else inputs[0]
        if name in _MONOTONE:
            self._monotone = known(results[0]).value, scores
        if self._is_inside or not any(is_numeric(each) and self._is_derived(each) for each in inputs):
            return
        self._derived.update(self._capture.value(each, site).node for each in results if is_numeric(each))
        if name in _ROLES and inputs[0].dtype.is_floating:
            choices = {"choices": array_of(results[-1]).reshape(-1)[:MOST_CHOICES].tolist(), "luck": 0}
            axis = int(array_of(inputs[1])) if name.startswith("Arg") else -1
            entry = self._describe(_ROLES[name], scores, axis, site, **(choices if name.startswith("Arg") else {}))
            self._outputs.entries.append(entry)

    def note_export(self, tensor: Any) -> None:
        """The tensor's values go into Python or NumPy."""
        outputs, dtype = self._outputs, tensor.dtype
        if not outputs.is_recording or self._is_inside or not (dtype.is_floating or dtype.is_integer):
            return
        with self._capture.aside():
            if not self._is_derived(tensor) or not tensor._num_elements():
                return
            self._session.backend = self._capture.backend
            if outputs.takes_export():
                outputs.entries.append(self._describe("export", tensor, -1, Site(self._capture.sites.stack())))

    def _as_output(self, tensor: Any, axis: int, site: Site) -> tuple[Any, Value]:
        value, rank = self._capture.value(tensor, site), len(tensor.shape)
        is_last = rank == 0 or axis % rank == rank - 1
        if not tensor.dtype.is_floating or (is_last and not (array_of(tensor).astype(float) < MASKED).any()):
            return tensor, value
        tensor = self._capture.backend.as_output(tensor, axis)
        return tensor, self._session.trace.add("@output", [value], [type_of(tensor)], site, {"axis": axis})[0]

    def _describe(self, role: str, tensor: Any, axis: int, site: Site, **more: Any) -> Json:
        return self._outputs.describe(role, *self._as_output(tensor, axis, site), site, self._capture.backend, **more)

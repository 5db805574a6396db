"""Looks inside tf.function.

The script gets the results of the real function, which Grappler or XLA has rewritten. Before each call, its graph runs
op by op on copies of the variables, which puts its ops into the trace and shows what the function should return.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, record
from tensorflow.python.eager.polymorphic_function import atomic_function, polymorphic_function
from tensorflow.python.ops import handle_data_util

from ..audit import coarsest_ulp
from ..hooks import around
from ..session import Session
from ..trace import Node, Value
from .arrays import checksum, is_numeric
from .backend import attention, new_variable, read_variable, unwatched
from .capture import Capture
from .graphs import OpNote
from .interpreter import Program, Run
from .training import Training
from .values import Known, Variable


def run_eagerly() -> None:
    """Turns compilation off, but for single ops that Keras compiles because a CPU runs them no other way."""
    tf.config.run_functions_eagerly(True)

    def is_eager(function: Any) -> bool:
        module = str(getattr(function.python_function, "__module__", ""))
        is_op = module.startswith(("keras.src.backend.", __package__)) and not module.endswith("trainer")
        return bool(tf.config.functions_run_eagerly()) and not is_op

    polymorphic_function.Function._run_functions_eagerly = property(is_eager)


class Functions:
    def __init__(self, session: Session, capture: Capture, training: Training) -> None:
        self._session = session
        self._capture = capture
        self._training = training

    def install(self) -> None:
        @around(atomic_function.AtomicFunction, "call_flat")
        def call(original: Any, function: Any, *arguments: Any) -> Any:
            if attention.paused or not context.executing_eagerly():
                return original(function, *arguments)
            outer = OpNote(self._capture.sites.here()._replace(compiled=True), record.could_possibly_record())
            with unwatched(), self._training.holding_last_update():
                inputs = [tf.convert_to_tensor(each) for each in arguments]
                program = Program.of(function)
                variables = [self._capture.values.variable(each) for each in inputs if each.dtype == tf.resource]
                initializes = any(each is not None and each.dtype is None for each in variables)
                if not initializes and (program.draws_its_own or (program.runs_only_once and any(variables))):
                    self._session.note(
                        "events", {"what": "uncompiled", "op": program.runs_only_once, "site": outer.site}
                    )
                if initializes or program.draws_its_own or program.runs_only_once:
                    return self._replace(function, program, inputs, outer)
                return self._watch(lambda: original(function, *arguments), program, inputs, outer)

    def _replace(self, function: Any, program: Program, inputs: list[Any], outer: OpNote) -> Any:
        """For a function that cannot run twice: the script gets the results of its ops."""
        outputs = []
        # A tape tells tensors apart by identity, and the real function's are all new.
        for result, kind in zip(
            Run(self._capture, program, outer, False, None)(inputs), function.function_type.flat_outputs, strict=True
        ):
            outputs.append(tf.raw_ops.Identity(input=result))
            self._capture.alias(outputs[-1], result)
            if kind.dtype._handle_data:
                handle_data_util.set_handle_data(outputs[-1], kind.dtype._handle_data.shape_inference)
        return outputs or None

    def _watch(self, call: Any, program: Program, inputs: list[Any], outer: OpNote) -> Any:
        values, trace = self._capture.values, self._session.trace
        # The real tensor of each value that the call starts from.
        given: dict[Value, Any] = {}
        copies: dict[Variable, Any] = {}
        for place, tensor in enumerate(inputs):
            variable = values.variable(tensor) if tensor.dtype == tf.resource else None
            if variable is None:
                known = values.known(tensor)
                given.update({each: tensor for each in known.values() if known.items is None})
            else:
                if variable not in copies:
                    values.verify(variable, real := variable.read(), outer.site)
                    given.update(dict.fromkeys(variable.known.values(), real))
                    copies[variable] = variable.copy = new_variable(real)
                    values.bind_variable(copies[variable], variable)
                inputs[place] = copies[variable]
        before, first, values.data = {each: each.known for each in copies}, trace.count, given
        try:
            expected = Run(self._capture, program, outer, True, None)(inputs)
        except tf.errors.OpError as error:
            failure = error.message.rpartition("}} ")[2].partition("\n")[0]
        else:
            failure = ""
        finally:
            values.data = None
            for variable in copies:
                variable.copy = None
        # Where the rehearsal has failed, the script should see the real function's error. Under XLA there may be none.
        results = call()
        with self._session.watching():
            if failure:
                self._take_unwatched(program, failure, outer)
                return results
            checked = self._adopt(
                results or (), expected, {each: copies[each] for each in copies if each.known is not before[each]}
            )
            if first >= self._session.first_unsent and not self._session.is_watched:
                self._audit(trace.nodes[len(trace.nodes) - (trace.count - first) :], given, checked)
            self._session.note("events", {"what": "compiled", "site": outer.site})
        return results

    def _take_unwatched(self, program: Program, failure: str, outer: OpNote) -> None:
        if program.trains:
            self._session.fail(f"its training step runs only when it is compiled, so it cannot be watched: {failure}")
        self._capture.values.take_real_values()
        self._session.note("events", {"what": "unwatched", "op": failure, "site": outer.site})

    def _adopt(self, results: Sequence[Any], expected: Sequence[Any], written: dict[Variable, Any]) -> list[Any]:
        """Ties the real results to the rehearsal's. Returns the value and both tensors of those that differ."""
        capture, differing = self._capture, []

        def as_compiled(known: Known, real: Any, rehearsed: Any) -> Known:
            if known.value is None or not is_numeric(real) or checksum(real) == checksum(rehearsed):
                return known
            differing.append((known.value, real, rehearsed))
            return Known(self._session.as_compiled(known.value, real, capture.backend), taped=known.taped)

        for real, rehearsed in zip(results, expected, strict=True):
            if real.dtype != tf.resource:
                capture.values.bind(real, as_compiled(capture.values.known(rehearsed), real, rehearsed))
            elif capture.values.variable(rehearsed):
                capture.alias(real, rehearsed)
        for variable, copy in written.items():
            real = variable.read()
            variable.known = as_compiled(variable.known, real, read_variable(copy, variable.dtype))
            variable.seal = checksum(real)
        return differing

    def _audit(self, nodes: Sequence[Node], given: dict[Value, Any], results: list[Any]) -> None:
        """Each result is a value, the real tensor and the rehearsed one."""
        auditor, ulp = self._capture.auditor, coarsest_ulp(dtype for node in nodes for _, dtype in node.outputs)
        doubtful = [each for each in results if not auditor.plainly_agree(each[1], each[2], ulp)]
        if not doubtful:
            return
        wanted, real, rehearsed = zip(*sorted(doubtful, key=lambda each: each[0].node.number), strict=True)
        needed = {each.node for each in wanted}
        for node in reversed(nodes):
            needed.update(each.node for each in node.inputs if node in needed)

        def in_f64(inputs: list[Any], move: Callable[[Any], Any]) -> list[Any]:
            tensors = {value.reference: tensor for value, tensor in zip(given, inputs, strict=True)}
            for node in nodes:
                if node in needed and node.op != "@data":
                    outputs = [tensors[each.reference] for each in node.inputs]
                    if node.op != "@stop":
                        fields = {"attributes": node.attributes, "call": node.call}
                        outputs = [move(each) for each in self._capture.backend.execute(fields, outputs, (), True)[0]]
                    tensors.update(((node.number, index), each) for index, each in enumerate(outputs))
            return [tensors[each.reference] for each in wanted]

        try:
            found = auditor.measure(real, list(given.values()), in_f64, ulp, rehearsed)
        except KeyError:
            # It was given a list, whose tensors are not at hand.
            return
        for entry in found:
            node = wanted[entry["output"]].node
            self._session.note("audits", {**entry, "op": node.site.function or node.op, "site": node.site})

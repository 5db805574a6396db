"""Watches every op that a script runs, and changes none."""

import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, record
from tensorflow.python.framework import op_callbacks, op_def_registry, ops, random_seed
from tensorflow.python.ops import resource_variable_ops

from ..backend import CannotRun
from ..hooks import around
from ..session import Session
from ..trace import Json, Site, Value
from . import audit, literals, nodes
from .arrays import array_of, checksum, is_numeric, type_of
from .backend import TensorFlowBackend, attention, read_variable, unwatched
from .graphs import GraphNotes
from .kernels import Kernel
from .lists import record_list_op
from .literals import Literal
from .predictions import Predictions
from .sites import Sites
from .values import Known, Values, Variable

# Each output is the input of the same place.
ALIASES = {"Identity", "IdentityN", "Snapshot", "DeepCopy", "EnsureShape", "CheckNumerics", "CheckNumericsV2"}
ALIASES |= {"PreventGradient", "PlaceholderWithDefault", "_EagerConst", "DebugIdentityV2"}
_OF_SHAPES = {"Shape", "ShapeN", "Size", "Rank", "VariableShape", "VarIsInitializedOp", "TensorListLength"}
_OF_SHAPES |= {"TensorListElementShape", "OptionalHasValue"}
# Their results' shapes would change if f64 took a comparison the other way.
_SHAPED_BY_VALUES = {"Where", "Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2", "ListDiff"}
_DRAW = re.compile(r"Random(?!GetKey|GetAlg|Dataset)|TruncatedNormal|Multinomial|CandidateSampler|StatelessShuffle")
_WRITES = re.compile(r"Scatter|Apply|Assign|^Rng|^Stateful")
_COMMUTATIVE = {"AddV2", "Add", "Mul", "Maximum", "Minimum"}
_SELECTIONS = {"StridedSlice", "Slice", "GatherV2"}
# Where these keep the shape they do nothing. Eager gradients have them, and a graph that knows its shapes does not.
_RESHAPING = {"Reshape", "BroadcastTo", "Tile", "Sum"}
_VIEWS = {"Reshape", "Squeeze", "ExpandDims", "Transpose"}
# A tensor from outside with more elements is taken for a whole data set, of which only the batches are kept.
_LARGEST_BATCH = 2**20


def is_draw(name: str) -> bool:
    return bool(_DRAW.search(name))


def _broadcasts(shape: Any, to: Any) -> bool:
    return all(own in (1, other) for own, other in zip(shape, to, strict=True))


def _with_variables_read(argument: Any) -> Any:
    def is_variable(each: Any) -> bool:
        return isinstance(each, resource_variable_ops.BaseResourceVariable)

    if isinstance(argument, list | tuple) and any(map(is_variable, argument)):
        return [_with_variables_read(each) for each in argument]
    return tf.convert_to_tensor(argument) if is_variable(argument) else argument


class Capture:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.backend = TensorFlowBackend(session.new_file, session.settings.replay_on)
        self.auditor = session.auditor(self.backend)
        self.values = Values(session.trace, self.backend)
        self.sites = Sites()
        self.graphs = GraphNotes(self.sites)
        self.predictions = Predictions(self)
        # Whether a gradient tape sees the op that is being recorded.
        self.taped = False
        # While this is off, only what is assigned to variables is followed, such as a learning rate.
        self.follows_ops = True
        # Called before a tape sees a trainable variable being read.
        self.on_forward: Callable[[], None] | None = None
        # Called with an eager op's attributes, site, inputs and outputs, if a tape saw it.
        self.on_taped: Callable[[Any, Site, Sequence[Any], Sequence[Any]], None] = lambda *_: None
        # For each kind of call that has been tried in f64, whether it could be replayed.
        self._replayable: dict[Any, bool] = {}

    def install(self) -> None:
        self.sites.install()
        self.graphs.install()
        literals.watch_conversions()
        op_callbacks.add_op_callback(self._after_op)

        @around(threading.Thread, "_bootstrap_inner")
        def run_thread(original: Any, thread: Any) -> None:
            op_callbacks.add_op_callback(self._after_op)
            original(thread)

        @around(resource_variable_ops.BaseResourceVariable, "__init__")
        def make_variable(original: Any, variable: Any, *arguments: Any, **keywords: Any) -> None:
            original(variable, *arguments, **keywords)
            handle = keywords.get("handle")
            if isinstance(handle, ops.EagerTensor) and not isinstance(variable, resource_variable_ops._UnreadVariable):
                found = self.values.variable(handle) or self._new_variable(handle)
                found.owner = weakref.ref(variable)

        @around(pywrap_tfe, "TFE_Py_FastPathExecute")
        def execute(original: Any, *arguments: Any) -> Any:
            """It would read a variable among the inputs without a callback."""
            return original(*(arguments if attention.paused else map(_with_variables_read, arguments)))

        @around(random_seed, "get_seed")
        def get_seed(original: Any, op_seed: Any) -> Any:
            if (seeds := original(op_seed))[0] is None:
                self.session.seeds.note_chance("framework")
            return seeds

        @around(context, "set_global_seed")
        def set_seed(original: Any, seed: Any) -> None:
            self.session.note("events", {"what": "seed", "seed": str(seed), "site": self.sites.here()})
            original(seed)

        @around(ops._EagerTensorBase, "_numpy")
        def read(original: Any, tensor: Any) -> Any:
            array = original(tensor)
            if not attention.paused:
                self.predictions.note_export(tensor)
            if attention.paused or not tensor.dtype.is_floating or (value := self.values.known(tensor).value) is None:
                return array
            if np.size(array) == 1 and (number := float(np.asarray(array).flat[0])).is_integer():
                return array
            # Floats that go through Python can come back rounded.
            self.session.has_exported = True
            if np.size(array) == 1:
                self.session.note("reads", {"value": value, "real": repr(number)})
            return array if (factor := self.session.nudge()) == 1 else (array * factor).astype(array.dtype)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For the adapter's own work. No op that could wait for another thread may run within."""
        with self.session.watching(), unwatched():
            yield

    def when_run(self, tensors: Sequence[Any], callback: Callable[[list[Any]], None], trains: bool = True) -> None:
        """Calls back with the tensors' real values: at once, or each time that the graph being built comes to here."""

        def call(real: list[Any]) -> None:
            with self.aside():
                callback(real)

        if context.executing_eagerly():
            call(list(tensors))
        else:
            self.graphs.add_event(tensors, call, trains)

    def observe(self, value: Value, tensor: Any) -> Value:
        return self.session.observe(value, tensor, self.backend)

    def value(self, tensor: Any, site: Site) -> Value:
        return self.values.value(self.values.known(tensor), site, tensor)

    def run(self, kernel: Kernel, inputs: Sequence[Any], site: Site) -> list[Any]:
        outputs = kernel.run_anywhere(inputs) if site.compiled else kernel.run(inputs)
        if self._is_followed(kernel.name, inputs):
            with self.session.watching():
                self.record(kernel, inputs, outputs, site)
        return outputs

    def _is_followed(self, name: str, inputs: Sequence[Any]) -> bool:
        if self.follows_ops or name == "AssignVariableOp":
            return True
        return name in ALIASES and any(getattr(each, "dtype", None) is tf.resource for each in inputs)

    def _after_op(
        self, name: Any, inputs: Any, attributes: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> None:
        name = name.decode() if isinstance(name, bytes) else name
        if (
            graph is not None
            or attention.paused
            or not self._is_followed(name, inputs)
            or op_def_registry.get(name) is None
        ):
            return
        attributes, outputs = attributes or (), outputs or ()
        kernel = Kernel.of(name, dict(zip(attributes[::2], attributes[1::2], strict=True)), len(outputs))
        site, taped = self.sites.here(), record.could_possibly_record()
        with self.aside():
            self.taped = taped
            inputs = [each if isinstance(each, ops.EagerTensor) else tf.convert_to_tensor(each) for each in inputs]
            self.record(kernel, inputs, outputs, site)
            if self.taped:
                self.on_taped(attributes, site, inputs, outputs)

    def record(self, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[Any], site: Site) -> None:
        """Adds an op that has run to the trace."""
        self._record(kernel, inputs, outputs, site)
        self.predictions.note_op(kernel.name, inputs, outputs, site)

    def _record(self, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[Any], site: Site) -> None:
        name, values = kernel.name, self.values
        if name in ALIASES:
            for source, result in zip(inputs, outputs, strict=True):
                self.alias(result, source)
        elif name in _OF_SHAPES or name == "VarHandleOp":
            return
        elif is_draw(name):
            self._draw(kernel, inputs, outputs, site)
        elif name == "AssignVariableOp" or any(each.dtype == tf.resource and values.variable(each) for each in inputs):
            self._variable_op(kernel, inputs, outputs, site)
        elif kernel.stateful or not all(map(is_numeric, (*inputs, *outputs))):
            if not record_list_op(self, kernel, inputs, outputs, site):
                known = [values.known(each) for each in inputs]
                computed = any(each.value is not None or each.items for each in known) and "Dataset" not in name
                self._keep(outputs, {"what": "opaque" if computed else "data", "op": name}, site)
        elif name in _RESHAPING and type_of(inputs[0]) == type_of(outputs[0]) and site.stage == "backward":
            self.alias(outputs[0], inputs[0])
        elif name == "Tile" and site.stage == "backward" and _broadcasts(inputs[0].shape, outputs[0].shape):
            # The gradient of a sum tiles in a graph, and broadcasts eagerly.
            broadcast = Kernel.of("BroadcastTo", {"T": inputs[0].dtype}, 1)
            self.record(broadcast, [inputs[0], tf.constant(outputs[0].shape)], outputs, site)
        elif not outputs or self._fold(kernel, [values.known(each) for each in inputs], outputs):
            return
        elif name in _SHAPED_BY_VALUES or (name in _SELECTIONS and self._is_data_set(inputs[0])):
            self._keep(outputs, {"what": "data", "op": name}, site)
        elif not self._record_plain(kernel, inputs, outputs[0], site):
            self._record_computed(kernel, inputs, outputs, site)

    def alias(self, result: Any, source: Any) -> None:
        variable = self.values.variable(source) if source.dtype == tf.resource else None
        if variable is not None:
            self.values.bind_variable(result, variable)
        else:
            self.values.bind(result, self.values.known(source))

    def _is_data_set(self, tensor: Any) -> bool:
        return self.values.known(tensor).value is None and tensor._num_elements() > _LARGEST_BATCH

    def _keep(self, outputs: Sequence[Any], origin: Json, site: Site) -> None:
        """For results that are kept as they came."""
        for tensor in outputs:
            self.values.bind(tensor, Known(origin=(origin, site)))

    def _draw(self, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[Any], site: Site) -> None:
        named = {
            name: array_of(each) for name, each in zip(kernel.input_names, inputs, strict=True) if is_numeric(each)
        }
        seeds = {name: str(named.pop(name).tolist()) for name in ("seed", "key", "counter", "alg") if name in named}
        seed = str(kernel.settings["seed"]) if "seed" in kernel.settings else seeds.get("seed", seeds.get("key", ""))
        numbers = {name: str(array) for name, array in named.items() if not array.ndim}
        name = re.sub(r"^Stateless|V\d$", "", kernel.name)
        origin = {"what": "draw", "op": name, "settings": numbers, "seed": seed}
        if kernel.stateful and "seed" in kernel.settings:
            self.session.seeds.note_draw("TensorFlow's generator", kernel.settings["seed"])
        self.session.note("events", {**origin, "count": outputs[0]._num_elements(), "site": site})
        self._keep(outputs, origin, site)

    def _fold(self, kernel: Kernel, inputs: Sequence[Known], outputs: Sequence[Any]) -> bool:
        """Arithmetic on literals gives literals, whether Python or TensorFlow does it."""
        given = [each.literal for each in inputs if each.literal is not None]
        results = [literal for each in outputs if len(given) == len(inputs) and (literal := Literal.of(each))]
        if len(results) < len(outputs):
            return False
        if any(each.dtype.is_floating for each in outputs):
            with suppress(tf.errors.OpError):
                exact = kernel.run_in_f64([each.tensor(True) for each in given])
                results = [Literal(np.array(array_of(a)), b.dtype) for a, b in zip(exact, outputs, strict=True)]
        for tensor, literal in zip(outputs, results, strict=True):
            self.values.bind(tensor, Known(literal=literal))
        return True

    def _record_plain(self, kernel: Kernel, inputs: Sequence[Any], output: Any, site: Site) -> bool:
        """Fills, casts and stops, which have the same form in every framework."""
        values, name = self.values, kernel.name
        filling = values.known(inputs[1]).literal if name == "Fill" else None
        if name in ("ZerosLike", "OnesLike") and not output.dtype.is_complex:
            filling = Literal(np.array(name == "OnesLike", float if output.dtype.is_floating else int), output.dtype)
        if filling is not None:
            values.bind(output, Known(values.full(filling, type_of(output)[0], site)))
        elif name == "StopGradient":
            value = self.value(inputs[0], site)
            values.bind(output, Known(self._stop(value, "stop_gradient", site) if value.differentiable else value))
        elif name == "Cast" and output.dtype.is_floating and inputs[0].dtype.is_floating:
            source = self._operand(values.settled(inputs[0], site), site)
            attributes, call = {"size": list(output.shape)}, {"dtype": output.dtype.name}
            made = values.trace.add("copy", [source], [type_of(output)], site, attributes, call, traits=["identity"])
            made[0].differentiable = source.differentiable
            values.bind(output, Known(made[0], taped=self.taped))
        else:
            return False
        return True

    def _record_computed(self, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[Any], site: Site) -> None:
        kind = (kernel.name, *map(type_of, inputs))
        if kind not in self._replayable and self.session.is_tracing:
            self._replayable[kind] = self._audit(kernel, inputs, outputs, site)
        if not self._replayable.get(kind, True):
            self._keep(outputs, {"what": "opaque", "op": kernel.name}, site)
            return
        known = [self.values.settled(each, site) for each in inputs]
        made = self.add_node(kernel, known, [type_of(each) for each in outputs], site)
        for tensor, each in zip(outputs, made, strict=True):
            self.values.bind(tensor, each)
        if self.session.repeats is not None and made[0].value is not None:
            made[0].value.node.extra["bits"] = checksum(outputs[0])

    def add_node(self, kernel: Kernel, inputs: list[Known], outputs: list[Any], site: Site, **more: Any) -> list[Known]:
        """`more` joins the node's call. The inputs are settled."""
        if kernel.name in _COMMUTATIVE and inputs[0].literal is not None:
            inputs = inputs[::-1]
        given = [
            each.literal if nodes.is_attribute(name, each.literal) and place not in more.get("variables", ()) else None
            for place, (name, each) in enumerate(zip(kernel.input_names, inputs, strict=True))
        ]
        operands = [self._operand(each, site) for each, literal in zip(inputs, given, strict=True) if literal is None]
        attributes, call = nodes.describe(kernel, given)
        call.update(more, dtypes=[each.node.outputs[each.output][1] for each in operands])
        traits = ["commutes"] if kernel.name in _COMMUTATIVE and len(operands) == 2 else []
        traits += ["view"] if kernel.name in _VIEWS else []
        name = re.sub(r"V\d$", "", kernel.name)
        made = self.values.trace.add(name, operands, outputs, site, attributes, call, traits=traits)
        for value, (_, dtype) in zip(made, outputs, strict=True):
            value.differentiable = "float" in dtype and any(each.differentiable for each in operands)
        return [Known(value, taped=self.taped) for value in made]

    def _operand(self, known: Known, site: Site) -> Value:
        """A tape takes for a constant what was computed outside it."""
        value = self.values.value(known, site)
        if known.taped or not self.taped or not value.differentiable:
            return value
        known.stopped = known.stopped or self._stop(value, "outside the tape", value.node.site)
        return known.stopped

    def _stop(self, value: Value, how: str, site: Site) -> Value:
        traits = ["layer's"] if how in ("stop_gradient", "not trainable") else []
        outputs = [value.node.outputs[value.output]]
        return self.values.trace.add("@stop", [value], outputs, site, {"how": how}, traits=traits)[0]

    def _audit(self, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[Any], site: Site) -> bool:
        """Holds the first call of each kind against f64. Returns whether it can be replayed at all."""
        dtypes = [each.dtype.name for each in inputs]
        self.session.ulp_elsewhere = max(self.session.ulp_elsewhere, audit.ulp_on_gpu(kernel.name, outputs))
        try:
            attributes, call = nodes.describe(kernel, [None] * len(inputs))
            node = {"attributes": attributes, "call": {**call, "dtypes": dtypes}}
            with self.backend.placed():
                found = audit.measure_op(
                    self.auditor,
                    kernel.name,
                    outputs,
                    inputs,
                    lambda wide: self.backend.execute(node, wide, (), True)[0],
                )
        except (nodes.UnknownAttribute, CannotRun):
            return False
        for entry in found:
            self.session.note("audits", {**entry, "op": kernel.name, "site": site})
        return True

    def _new_variable(self, handle: Any) -> Variable:
        variable = Variable(weakref.ref(handle), Known(), None, (), Site())
        self.values.bind_variable(handle, variable)
        return variable

    def current(self, variable: Variable, site: Site) -> Known:
        """What a read of the variable gives. A parameter is never a literal, and no gradient passes through a write."""
        known = variable.known
        if variable.trainable and variable.dtype.is_floating:
            value = self.values.value(known, variable.written)
            if known.literal is not None or not known.taped:
                variable.known = Known(value)
            value.differentiable = True
        elif known.value is not None and known.value.differentiable:
            # A parameter that is frozen for a while keeps its value, which a gradient may yet be asked for.
            is_statistic = variable.written.stage == "forward" and not variable.is_initial and site.stage == "forward"
            variable.known = Known(self._stop(known.value, "not trainable", site) if is_statistic else known.value)
        return variable.known

    def _variable_op(self, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[Any], site: Site) -> None:
        values, name = self.values, kernel.name
        variables = {place: values.variable(each) for place, each in enumerate(inputs) if each.dtype == tf.resource}
        if name == "AssignVariableOp":
            variable = variables[0] or self._new_variable(inputs[0])
            if is_numeric(inputs[1]):
                variable.write(values.settled(inputs[1], site), site)
                variable.is_initial = variable.dtype is None
                variable.dtype, variable.shape = inputs[1].dtype, type_of(inputs[1])[0]
                variable.seal = checksum(inputs[1])
            return
        followed = {place: each for place, each in variables.items() if each is not None and each.dtype is not None}
        writes = bool(_WRITES.search(name))
        if len(followed) < len(variables) or not (outputs or writes) or not all(map(is_numeric, outputs)):
            self._keep(outputs, {"what": "data", "op": name}, site)
            return
        for place, variable in () if writes else followed.items():
            real = outputs[0] if name == "ReadVariableOp" else read_variable(inputs[place], variable.dtype)
            values.verify(variable, real, site)
        if self.taped and self.on_forward and not writes and any(each.trainable for each in followed.values()):
            self.on_forward()
        known = [
            self.current(followed[place], site) if place in followed else values.settled(each, site)
            for place, each in enumerate(inputs)
        ]
        if name == "ReadVariableOp":
            values.bind(outputs[0], known[0])
            return
        written = list(followed.values()) if writes else []
        types = [type_of(each) for each in outputs] + [(each.shape, each.dtype.name) for each in written]
        if name in ("AssignAddVariableOp", "AssignSubVariableOp"):
            pure = Kernel.of("AddV2" if "Add" in name else "Sub", {"T": inputs[1].dtype}, 1)
            if known[0].literal is not None and known[1].literal is not None:
                (result,) = pure.run([each.literal.tensor(False) for each in known if each.literal])
                self._fold(pure, known, [result])
                made = [values.known(result)]
            else:
                made = self.add_node(pure, known, types, site)
        else:
            made = self.add_node(kernel, known, types, site, variables=list(followed), writes=writes)
        for tensor, each in zip(outputs, made, strict=False):
            values.bind(tensor, each)
        for variable, each in zip(written, made[len(outputs) :], strict=True):
            variable.write(each, site)
            variable.seal = checksum(variable.read())

"""Runs a function's graph op by op, so that the trace holds its loops and branches as they ran."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry, ops, random_seed, tensor_util

from .arrays import array_of
from .capture import ALIASES, Capture, is_draw
from .graphs import OpNote, notes_of
from .kernels import Kernel
from .replicas import peers_of_collectives, run_collective

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_CONTROL_FLOW = {"If", "Case", "While", "StatelessIf", "StatelessCase", "StatelessWhile"}
# The attributes that name the functions of these ops.
_FUNCTIONS = ("f", "then_branch", "else_branch", "branches", "cond", "body")
_VARIABLE_OPS = ("Resource", "Assign", "ReadVariable", "VariableShape", "VarIsInitialized", "Rng", "DisableCopyOnRead")


def _only_reports(op: Any) -> bool:
    return bool(op.type in ("PrintV2", "Assert") or (op.type.endswith(("Summary", "SummaryWriter")) and not op.outputs))


class Program:
    """A function's graph, with what is worked out once."""

    def __init__(self, function: Any) -> None:
        graph = function.graph
        definition = function.cached_definition
        self.notes = notes_of(graph)
        self.inputs = graph.inputs[: len(definition.signature.input_arg)]
        self.outputs = graph.outputs[: len(definition.signature.output_arg)]
        self.is_xla = "_XlaMustCompile" in definition.attr and definition.attr["_XlaMustCompile"].b
        self.peers = peers_of_collectives(graph.get_operations())
        self.ops = self._in_order(graph.get_operations())
        self.callees = {op.name: list(self._callees(graph, op)) for op in self.ops if op.type in _CALLS | _CONTROL_FLOW}
        self.constants: dict[str, Any] = {}
        self.kernels: dict[str, Kernel] = {}
        watched = [each for events in self.notes.events.values() for event in events for each in event.tensors]
        used = [each for op in self.ops for each in self.operands(op)] + self.outputs + watched
        self.uses = Counter(each.name for each in used if getattr(each, "graph", None) is graph)
        self.graph = graph

    @staticmethod
    def of(function: Any) -> Program:
        programs = notes_of(function.graph).programs
        # Taking a gradient changes the graph of a function that has run already.
        key = function.name, function.graph.version
        if key not in programs:
            programs[key] = Program(function)
        program: Program = programs[key]
        return program

    def operands(self, op: Any) -> Sequence[Any]:
        return [peer.inputs[0] for peer in self.peers[op.name]] if op.name in self.peers else list(op.inputs)

    def _in_order(self, made: Sequence[Any]) -> list[Any]:
        """The order of their making, but that a loop's gradient and a collective add inputs that were made later."""
        ordered: dict[str, Any] = {}
        opened: set[str] = set()
        pending = list(reversed(made))
        while pending:
            op = pending[-1]
            if op.name in opened:
                ordered.setdefault(op.name, pending.pop())
            else:
                opened.add(op.name)
                before = [each.op for each in self.operands(op)] + ([] if op.name in self.peers else op.control_inputs)
                pending += [each for each in before if each.name not in opened]
        return list(ordered.values())

    @staticmethod
    def _callees(graph: Any, op: Any) -> Iterator[Program]:
        for attribute in _FUNCTIONS:
            for function in tf.nest.flatten(op.get_attr(attribute)) if attribute in op.node_def.attr else ():
                holder = graph
                while holder._get_function(function.name) is None:
                    holder = holder.outer_graph
                yield Program.of(holder._get_function(function.name))

    def walk(self, in_xla: bool = False) -> Iterator[tuple[Any, bool]]:
        """Every op that may run, and whether XLA compiles it."""
        for op in self.ops:
            if op.name not in self.callees and op.name not in self.peers:
                yield op, in_xla or self.is_xla
            for callee in self.callees.get(op.name, ()):
                yield from callee.walk(in_xla or self.is_xla)

    @cached_property
    def trains(self) -> bool:
        """Whether it takes a loss's gradient or makes an update."""
        own = any(event.trains for events in self.notes.events.values() for event in events)
        return own or any(each.trains for callees in self.callees.values() for each in callees)

    @cached_property
    def draws_its_own(self) -> bool:
        """Whether it draws other numbers than the same code does eagerly."""
        return any(is_draw(op.type) and (op._is_stateful or in_xla) for op, in_xla in self.walk())

    @cached_property
    def runs_only_once(self) -> str:
        """The name of an op, if there is one, whose effect could not be kept from the script."""
        effects = (op for op, _ in self.walk() if op._is_stateful and not _only_reports(op) and not is_draw(op.type))
        return next((op.type for op in effects if not op.type.startswith((*_VARIABLE_OPS, "LookupTableFind"))), "")


class Run:
    """One call of a program. With `rehearsal`, the real function runs too, and does all printing."""

    def __init__(self, capture: Capture, program: Program, outer: OpNote, rehearsal: bool, caller: Run | None) -> None:
        self._capture = capture
        self._program = program
        self._outer = outer
        self._rehearsal = rehearsal
        self._caller = caller
        self._tensors: dict[str, Any] = {}
        self._uses = program.uses.copy()
        self._done: set[str] = set()

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        program = self._program
        self._tensors.update((each.name, argument) for each, argument in zip(program.inputs, arguments, strict=True))
        self._done.update(each.op.name for each in program.inputs)
        self._fire("")
        for op in program.ops:
            try:
                self._run(op)
            except tf.errors.OpError:
                # TensorFlow would not have run an op that nothing needs. If something does, it fails again.
                if op._is_stateful or op.name in program.callees:
                    raise
            self._fire(op.name)
        return self._take(program.outputs)

    def _take(self, tensors: Sequence[Any]) -> list[Any]:
        """Each tensor is freed after its last use."""
        values = [self._find(each) for each in tensors]
        for each in tensors:
            if getattr(each, "graph", None) is self._program.graph:
                self._uses[each.name] -= 1
                if not self._uses[each.name]:
                    del self._tensors[each.name]
        return values

    def _find(self, tensor: Any) -> Any:
        if tensor is None or isinstance(tensor, ops.EagerTensor):
            return tensor
        if tensor.graph is not self._program.graph:
            return self._caller._find(tensor) if self._caller else None
        self._run(tensor.op)
        return self._tensors.get(tensor.name)

    def _fire(self, after: str) -> None:
        for event in self._program.notes.events.get(after, ()):
            event.callback(self._take(event.tensors))

    def _run(self, op: Any) -> None:
        if op.name in self._done:
            return
        operands = self._program.operands(op)
        inputs = [self._find(each) for each in operands]
        note = self._program.notes.ops.get(op.name, self._outer)
        note = note._replace(taped=note.taped or self._outer.taped)
        outputs = self._compute(op, inputs, note)
        self._done.add(op.name)
        self._take(operands)
        self._tensors.update((a.name, b) for a, b in zip(op.outputs, outputs, strict=False) if self._uses[a.name])

    def _compute(self, op: Any, inputs: list[Any], note: OpNote) -> list[Any]:
        program = self._program
        if op.type in ALIASES and not op.type.startswith("CheckNumerics"):
            return inputs
        if op.type == "NoOp" or (self._rehearsal and _only_reports(op)):
            return []
        if op.type == "Const":
            return [self._constant(op)]
        if op.type == "FakeParam":
            return [tf.zeros((), op.outputs[0].dtype if op.outputs[0].dtype.is_numeric else tf.float32)]
        if op.name in program.callees:
            return self._call(op.type.removeprefix("Stateless"), program.callees[op.name], inputs, note)
        self._capture.taped = note.taped
        if op.name in program.peers:
            return [run_collective(self._capture, op, inputs, note.site)]
        if op.name not in program.kernels:
            settings = {each.name: op.get_attr(each.name) for each in op_def_registry.get(op.type).attr}
            program.kernels[op.name] = Kernel.of(op.type, settings, len(op.outputs))
        kernel = program.kernels[op.name]
        if is_draw(op.type) and "seed2" in kernel.settings and note.unseeded:
            # The seeds that the same code gets eagerly.
            kernel = kernel.with_settings(**dict(zip(("seed", "seed2"), random_seed.get_seed(None), strict=True)))
        return self._capture.run(kernel, inputs, note.site)

    def _constant(self, op: Any) -> Any:
        if op.name not in self._program.constants:
            self._program.constants[op.name] = tensor_util.MakeNdarray(op.get_attr("value"))
        return tf.constant(self._program.constants[op.name], op.outputs[0].dtype)

    def _call(self, kind: str, callees: Sequence[Program], inputs: list[Any], note: OpNote) -> list[Any]:
        def call(callee: Program, arguments: Sequence[Any]) -> list[Any]:
            return Run(self._capture, callee, note, self._rehearsal, self)(arguments)

        if kind == "If":
            return call(callees[0 if _is_true(inputs[0]) else 1], inputs[1:])
        if kind == "Case":
            index = int(array_of(inputs[0]))
            return call(callees[index if 0 <= index < len(callees) else -1], inputs[1:])
        if kind != "While":
            return call(callees[0], inputs)
        condition, body = callees
        while _is_true(call(condition, inputs)[0]):
            inputs = call(body, inputs)
        return inputs


def _is_true(tensor: Any) -> bool:
    array = array_of(tensor)
    return bool(array.size if array.ndim else array)

"""Looks inside torch.compile.

The script gets the results of Inductor's real kernels. Beside each call, the graph that Inductor was given runs op by
op, which puts its ops into the trace and shows what the kernels should have returned.
"""

import copy
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor.codecache import FxGraphCache
from torch._inductor.output_code import CompiledFxGraph
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ..backend import CannotRun
from ..trace import Json, Site, Value
from . import audit, devices, stand_ins
from .capture import Capture
from .operators import describe, flatten, named_arguments, schema_of, tensors_in
from .tensors import widen
from .watching import note_op


class _InF64(TorchDispatchMode):
    """Runs a graph's ops as the shadow would."""

    supports_higher_order_operators = True

    def __init__(self, capture: Capture) -> None:
        super().__init__()
        self._backend = capture.backend

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Json | None = None) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            return func(*args, **(kwargs or {}))
        schema = schema_of(func)
        runs_as_it_is = schema.is_random or schema.is_view or schema.written or not schema.fresh
        if runs_as_it_is and str(func) not in stand_ins.OF_ACCELERATORS:
            return func(*args, **(kwargs or {}))
        inputs, attributes, call = describe(func, named_arguments(schema, args, kwargs or {}))
        node = {"op": schema.name, "attributes": attributes, "call": call}
        if schema.name == "local_scalar_dense":
            return func(*args)
        outputs = self._backend.execute(node, inputs, [False] * len(inputs), True)[0]
        listed = "List" in str(func._schema.returns[0].type)
        return outputs if listed else tuple(outputs) if len(schema.fresh) > 1 else outputs[0]


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, module: Any, graph: Any, run: Callable[[Any, Callable[[], Any]], Any]) -> None:
        super().__init__(module, graph=graph)
        self._run = run

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        # Inductor lays out the tensors that it saves as suits it, and the graph's views may not fit those strides.
        is_view = target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
        return args[0].reshape(args[1]) if is_view else super().call_function(target, args, kwargs)

    def run_node(self, node: Any) -> Any:
        return self._run(node, functools.partial(super().run_node, node))


def _is_random(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and schema_of(node.target).is_random


class Region:
    """One forward or backward graph."""

    def __init__(self, capture: Capture, module: Any, owners: dict[str, Any]) -> None:
        self._capture = capture
        # Inductor's passes rewrite the graph that they are given.
        self._graph = copy.deepcopy(module.graph)
        self._module = copy.copy(module)
        self._owners = owners
        nodes = list(self._graph.nodes)
        self._placeholders = [node for node in nodes if node.op == "placeholder"]
        self._results = list(flatten(nodes[-1].args))
        writers = [node for node in nodes if isinstance(node.target, torch._ops.OpOverload)]
        written = {each for node in writers if schema_of(node.target).written for each in flatten(node.args[0])}
        self._written = [index for index, node in enumerate(self._placeholders) if node in written]
        self._draws: dict[Any, Any] = {}

    @staticmethod
    def _module_name(node: Any) -> str:
        modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
        return str(list(modules.values())[-1][0]) if modules else ""

    def _find_owners(self, inputs: list[Any]) -> None:
        """The graph names modules by text. The parameters that their ops use tell which objects they are."""
        holders = self._capture.sites.parameter_owners()
        for placeholder, tensor in zip(self._placeholders, inputs, strict=True):
            for user in placeholder.users if id(tensor) in holders else ():
                self._owners[self._module_name(user)] = holders[id(tensor)]
        self._owners.pop("", None)

    def _site(self, node: Any, outer: Site) -> Site:
        return self._capture.sites.in_graph(node, outer, self._owners.get(self._module_name(node)))

    def _record(self, inputs: list[Any], outer: Site) -> list[Any]:
        def run(node: Any, compute: Callable[[], Any]) -> Any:
            self._capture.sites.thread.fixed = self._site(node, outer)
            result = compute()
            if _is_random(node):
                self._draws[node] = result
            return result

        try:
            return list(flatten(_Interpreter(self._module, self._graph, run).run(*inputs)))
        finally:
            self._capture.sites.thread.fixed = None

    def _in_f64(self, inputs: list[Any], move: Callable[[Any], Any]) -> list[Any]:
        def in_replay(item: Any) -> Any:
            return tree_map_only(torch.Tensor, lambda each: widen(each.to(self._capture.backend.device)), item)

        inputs = [each.clone() if index in self._written else each for index, each in enumerate(in_replay(inputs))]

        def run(node: Any, compute: Callable[[], Any]) -> Any:
            if node not in self._draws or "attention" in str(node.target):
                return compute()
            if node.target is torch.ops.aten.native_dropout.default:
                mask = in_replay(self._draws[node][1])
                return interpreter.env[node.args[0]] * mask / max(1 - node.args[1], 1e-30), mask
            return in_replay(self._draws[node])

        interpreter = _Interpreter(self._module, self._graph, run)
        with _InF64(self._capture):
            return [*flatten(interpreter.run(*inputs)), *(inputs[index] for index in self._written)]

    def call(self, compiled: Callable[[list[Any]], Any], arguments: list[Any]) -> Any:
        capture = self._capture
        with capture.aside():
            outer = capture.sites.here()
            if outer.stage == "forward" and not torch._C._is_fwd_grad_enabled():
                capture.wake()
            if capture.on_forward is not None and outer.stage == "forward":
                capture.on_forward()
            note_op(
                capture.session.digest,
                f"graph of {len(self._graph.nodes)}",
                {},
                tensors_in(arguments),
                outer.stage == "forward",
            )

        def run() -> Any:
            if capture.session.is_tracing:
                return self._call_traced(compiled, arguments, outer)
            with capture.paused():
                return compiled(arguments)

        return capture.predictions.call(run, [], 0) if outer.stage == "forward" else run()

    def _call_traced(self, compiled: Callable[[list[Any]], Any], arguments: list[Any], outer: Site) -> Any:
        capture, inputs = self._capture, list(arguments)
        written = tuple(inputs[index] for index in self._written)
        with capture.aside():
            self._find_owners(inputs)
            # The kernels may overwrite any input that they no longer need.
            before = [each.detach().clone() if isinstance(each, torch.Tensor) else each for each in inputs]
            with devices.forked_generators(tensors_in(inputs)), torch.no_grad(), torch._C._DisableAutocast():
                expected, values = self._rehearse(inputs, before, outer)
        with capture.paused():
            result = compiled(arguments)
        with capture.aside():
            real = [*flatten(result), *written]
            for tensor, rehearsed, value in zip(real, expected, values, strict=True):
                if value is not None and isinstance(tensor, torch.Tensor):
                    self._adopt(tensor, rehearsed, value, outer)
            self._audit(real, expected, before, outer)
            if any("attention" not in str(node.target) for node in self._draws):
                capture.session.note("events", {"what": "shared draws", "site": outer})
            capture.session.note("events", {"what": "compiled", "site": outer})
        self._draws = {}
        return result

    def _rehearse(self, inputs: list[Any], before: list[Any], outer: Site) -> tuple[list[Any], list[Value | None]]:
        """The results, then the inputs that the graph writes, and the value of each. The inputs stay as they were."""
        capture, written = self._capture, tuple(inputs[index] for index in self._written)
        with torch.autograd._unsafe_preserve_version_counter(written):
            with capture.paused(False):
                expected = [*self._record(inputs, outer), *written]
            values = [capture.memory.read(each, outer) if torch.is_tensor(each) else None for each in expected]
            # Some results are views of inputs.
            expected = [each.clone() if torch.is_tensor(each) else each for each in expected]
            for index in self._written:
                inputs[index].copy_(before[index])
        return expected, values

    def _adopt(self, tensor: Any, rehearsed: Any, value: Value, site: Site) -> None:
        """A real result may be a view of an input, or reuse an input's memory."""
        memory = self._capture.memory
        is_known, same_bits = memory.holds(tensor, value), torch.equal(tensor, rehearsed)
        if is_known and same_bits:
            memory.seal(tensor)
        elif same_bits and tensor.stride() == rehearsed.stride():
            memory.write(tensor, value, site)
        else:
            memory.write(tensor, self._capture.session.as_compiled(value, tensor, self._capture.backend), site)

    def _audit(self, real: list[Any], expected: list[Any], inputs: list[Any], outer: Site) -> None:
        auditor, produced = self._capture.auditor, [node.meta.get("val") for node in self._graph.nodes]
        ulp = audit.ulp_of([*real, *inputs, *flatten(produced)])
        with self._capture.backend.replaying():
            if all(auditor.plainly_agree(one, other, ulp) for one, other in zip(real, expected, strict=True)):
                return
            try:
                found = auditor.measure(real, inputs, self._in_f64, max(ulp, audit.ulp_of_products(real)), expected)
            except CannotRun as error:
                self._capture.session.note("events", {"what": "unaudited", "op": str(error), "site": outer})
                return
        makers = self._results + [self._placeholders[index] for index in self._written]
        order = {node: index for index, node in enumerate(self._graph.nodes)}
        for entry in sorted(found, key=lambda entry: order[makers[entry["output"]]]):
            maker = makers[entry["output"]]
            site = self._site(maker, outer)
            self._capture.session.note("audits", {**entry, "op": site.function or maker.name, "site": site})


def install(module: Any, capture: Capture) -> None:
    """`module` is Inductor's compile_fx."""
    # Inductor's own generator would draw other numbers than eager code does.
    torch._inductor.config.fallback_random = True
    # The caches of graphs stay on, since they have faults of their own. They start empty, so that whatever they return
    # was compiled in this process, and its graph is known.
    folder = Path(capture.session.settings.folder, f"graphs-{os.getpid()}")
    for cache in (FxGraphCache, AOTAutogradCache):
        cache._get_tmp_dir = staticmethod(functools.partial(str, folder / cache.__name__))
    regions: dict[str, Region] = {}
    compile_graph, call_graph = module.compile_fx, CompiledFxGraph.__call__

    @functools.wraps(compile_graph)
    def compile_fx(*args: Any, **kwargs: Any) -> Any:
        owners: dict[str, Any] = {}

        def inner_compile(graph_module: Any, *rest: Any, **options: Any) -> Any:
            region = Region(capture, graph_module, owners)
            output = module.compile_fx_inner(graph_module, *rest, **options)
            if isinstance(output, CompiledFxGraph):
                regions[output._fx_graph_cache_key or output.cache_key] = region
            return output

        return compile_graph(*args, **{"inner_compile": inner_compile, **kwargs})

    @torch._dynamo.disable
    def call(graph: Any, inputs: list[Any]) -> Any:
        region = regions.get(graph._fx_graph_cache_key or graph.cache_key)
        if region is None:
            capture.session.fail("it runs a graph that was compiled elsewhere, which the check cannot look into")
        return region.call(functools.partial(call_graph, graph), inputs)

    module.compile_fx, CompiledFxGraph.__call__ = compile_fx, call

"""Watches every op that a script runs, and changes none."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..backend import CannotRun
from ..hooks import around
from ..session import Session
from ..trace import Json, Site, Value
from . import audit, compound, devices
from .backend import TorchBackend
from .collectives import NAMESPACES, Collectives
from .cuda_graphs import Graph
from .draws import Draws, draws
from .memory import Memory, View, has_memory, is_followed, is_plain
from .modules import Modules
from .operators import (
    Schema,
    UnknownArgument,
    describe,
    encode,
    named_arguments,
    new_outputs,
    schema_of,
    spell_out_default_dtype,
    tensors_in,
)
from .predictions import Predictions
from .preparation import Preparation
from .sites import Sites
from .tensors import checksum, has_own_dispatch, held_by, type_of, unwrapped, with_memory
from .watching import note_op

_META = torch.device("meta")
_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# Ops that only fill a tensor, with the value or the argument that holds it.
_FILLS: dict[str, float | str] = {
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), 0.0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1.0),
    **dict.fromkeys(("full", "full_like", "new_full"), "fill_value"),
    "fill": "value",
    "scalar_tensor": "s",
}
_COPIES = {"copy", "to_copy", "clone", "convert_element_type", "lift_fresh_copy", "pin_memory"}
# Views that the layout of their result says all about.
_UNRECORDED = {"detach", "alias", "as_strided", "lift_fresh", "set", "resize", "resize_as", "record_stream"}
# They put a sparse tensor together, or take it apart, without touching its memory.
_UNRECORDED |= {"indices", "values", "coalesced", "sparse_coo_tensor_with_dims_and_tensors"}
# Their results' shapes would change if f64 took a comparison the other way.
_KEPT_AS_DATA = {"nonzero", "unique2", "unique_dim", "unique_consecutive"}
# They only set memory up for cuDNN.
_KEPT_AS_DATA |= {"cudnn_rnn_flatten_weight", "cudnn_init_dropout_state"}
_COMMUTATIVE = {"add", "mul", "maximum", "minimum"}
# Functions that are written in C++ are not on the stack. Their ops tell what the user called.
_FUNCTIONS = {
    **dict.fromkeys(("mm", "bmm", "mv"), "matmul"),
    **{
        f"scaled_dot_product_{kind}": "scaled_dot_product_attention"
        for kind in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
    },
    "addmm": "linear",
    "unsafe_view": "reshape",
}


def _one_by_one(schema: Schema, named: Json) -> list[Json]:
    """A foreach op as one call for each tensor, so that it lines up with a loop over them."""
    count = len(named["self"]) if schema.takes_lists and isinstance(named.get("self"), list | tuple) else 0
    if count < 2 or isinstance(named.get("scalars"), torch.Tensor):
        return [named]
    lists = [name for name, value in named.items() if isinstance(value, list | tuple) and len(value) == count]
    return [{**named, **{name: [named[name][index]] for name in lists}} for index in range(count)]


def _computes_nothing(types: Any) -> bool:
    """Such tensors stand for others while a model is exported, or while sharded results are given their shapes."""
    is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    return is_fake or any(each.__name__ in ("FakeTensor", "FunctionalTensor") for each in types)


def _in_turn(first: Callable[[Any], Any], second: Callable[[Any], None], result: Any) -> None:
    first(result)
    second(result)


class _Thread(threading.local):
    paused = False
    # Inside an op on tensor subclasses: whether each that they hold needs a gradient, by its identity.
    held: dict[int, bool] | None = None
    is_handing_over = False


class Capture(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, session: Session, backend: TorchBackend, modules: Modules) -> None:
        super().__init__()
        self.session = session
        self.backend = backend
        self.memory = Memory(session.trace, backend)
        self.modules = modules
        self.sites = Sites(modules)
        self.preparation = Preparation(self.memory)
        self.predictions = Predictions(self)
        # Whether tracing has paused for a row of calls without gradients, until the script does anything else.
        self.in_lull = False
        # Called before each op of a forward pass that uses a tensor which needs a gradient.
        self.on_forward: Callable[[], None] | None = None
        # For finite differences: the values of the tensors that ops have used, by autograd's node and output.
        self.differentiated: dict[tuple[int, int], Value] = {}
        self.without_differences: set[Value] = set()
        self.collectives = Collectives(self)
        self.draws = Draws(self)
        # Set while a CUDA graph is being recorded, when ops compute nothing and no tensor may be read.
        self.graph: Graph | None = None
        self.auditor = session.auditor(backend)
        self._thread = _Thread()
        # For each kind of call that has been tried in f64: what joins its "call", or None if it cannot be replayed.
        self._tried: dict[Any, Json | None] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Otherwise torch.compile would silently run everything eagerly.
        return True

    def install(self) -> None:
        @around(threading.Thread, "_bootstrap_inner")
        def run_thread(original: Any, thread: Any) -> None:
            _push_mode(self)
            try:
                original(thread)
            finally:
                _pop_mode()

        @around(torch.UntypedStorage, "resize_")
        def resize(original: Any, storage: Any, size: int) -> Any:
            if not size and not self.is_idle:
                with self.aside():
                    self.memory.note_freed(storage, self.sites.here())
            return original(storage, size)

        self.collectives.install()
        self.predictions.install()
        # Slicing a list of layers makes a module too.
        self.modules.on_new = lambda: None if self.predictions.in_call else self.wake()
        self.__enter__()

    def wake(self) -> None:
        if self.in_lull:
            with self.aside():
                self.in_lull, self.session.is_tracing = False, True
                self.memory.catch_up(self.sites.here())

    def read(self, tensor: Any) -> Value:
        site = self.sites.here()
        self.memory.verify(tensor, site, True)
        return self.memory.read(tensor, site)

    @property
    def is_idle(self) -> bool:
        """Whether the present ops are the adapter's own, or a loader's worker's, whose results arrive as data."""
        in_worker = sys.modules["torch.utils.data._utils.worker"]._worker_info is not None
        return self._thread.paused or self.backend.thread.is_replaying or in_worker or self.graph is not None

    @contextmanager
    def paused(self, paused: bool = True) -> Iterator[None]:
        before, self._thread.paused = self._thread.paused, paused
        try:
            yield
        finally:
            self._thread.paused = before

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For the adapter's own work in a hook."""
        with self.session.watching(), self.paused(), torch._C.DisableTorchFunction():
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Json | None = None) -> Any:
        kwargs = kwargs or {}
        if self.graph is not None:
            self.graph.note_op(func, args, kwargs, result := func(*args, **kwargs))
            return result
        if self.is_idle or func.namespace in ("profiler", "prim"):
            return func(*args, **kwargs)
        if func.namespace in NAMESPACES:
            # The other ranks may be tracing, and need what this one gives.
            self.wake()
        if self.predictions.is_passed_over or _computes_nothing(types):
            return func(*args, **kwargs)
        if any(map(has_own_dispatch, types)):
            return self._run_on_subclass(func, args, kwargs)
        if (body := compound.in_plain_ops(func)) is not None:
            with self:
                if (result := body(*args, **kwargs)) is not NotImplemented:
                    return result
        if isinstance(func, torch._ops.HigherOrderOperator):
            return self._run_higher_order(func, args, kwargs)
        with self.session.watching():
            finish = self._begin(func, args, kwargs)
        result = func(*args, **kwargs)
        if finish is None:
            return result
        with self.session.watching():
            replacement = finish(result)
        return result if replacement is None else replacement

    def _run_on_subclass(self, func: Any, args: Sequence[Any], kwargs: Json) -> Any:
        """It turns the op into ops on plain tensors, which come here in turn, and know nothing of gradients."""
        thread = self._thread
        if thread.is_handing_over:
            thread.is_handing_over = False
            return NotImplemented
        wrappers = [each for each in tensors_in([args, list(kwargs.values())]) if has_own_dispatch(type(each))]
        held = {id(part): each.requires_grad for each in wrappers for part in held_by(each).values()}
        for each in wrappers:
            if isinstance(each, torch.nn.Parameter) and has_memory(part := unwrapped(each)):
                self.memory.contents(part).is_weight = True
                self.memory.contents(part).is_parameter |= each.requires_grad
        outer, thread.held, thread.is_handing_over = thread.held, held | (thread.held or {}), True
        try:
            with self:
                return func(*args, **kwargs)
        finally:
            thread.held, thread.is_handing_over = outer, False

    def _needs_gradient(self, tensor: Any) -> bool:
        """What a subclass makes on its way counts as its operands do."""
        held = self._thread.held
        if held is None or tensor.requires_grad:
            return bool(tensor.requires_grad)
        return held.get(id(tensor), tensor.is_floating_point() and any(held.values()))

    def _is_forward(self, schema: Schema, tensors: list[Any]) -> bool:
        if not torch.is_grad_enabled() or schema.written or schema.is_view:
            return False
        return any(map(self._needs_gradient, tensors)) and torch._C._current_autograd_node() is None

    def _run_higher_order(self, func: Any, args: Sequence[Any], kwargs: Json) -> Any:
        result = func(*args, **kwargs)
        with self.session.watching():
            for tensor in tensors_in(tree_leaves(result)) if self.session.is_tracing else ():
                self.memory.overwrite(tensor, {"what": "opaque", "op": func.name()}, self.sites.here())
        return result

    def _begin(self, func: Any, args: Sequence[Any], kwargs: Json) -> Callable[[Any], Any] | None:
        schema = schema_of(func)
        named = named_arguments(schema, args, kwargs)
        tensors = tensors_in(list(named.values()))
        if any(each.is_meta for each in tensors) or named.get("device") == _META:
            return None
        is_forward = self._is_forward(schema, tensors)
        if is_forward:
            self.preparation.is_on = False
            self.wake()
            if self.on_forward is not None:
                self.on_forward()
        if self.sites.thread.fixed is None:
            note_op(self.session.digest, schema.name, named, tensors, is_forward and self._thread.held is None)
        if schema.name == "local_scalar_dense":
            return self._read_number(tensors[0])
        follow = self.predictions.note_op(schema, named, tensors)
        if not self.session.is_tracing:
            if schema.is_random:
                self.draws.note_generator(named)
            return follow
        site = self.sites.here()
        if not site.function and schema.name in _FUNCTIONS:
            site = site._replace(function=_FUNCTIONS[schema.name])
        if not (schema.is_view or schema.name in _EMPTY or schema.name in _UNRECORDED):
            for tensor in tensors:
                self.memory.verify(tensor, site)
        finish = self._prepare(func, schema, named, tensors, site)
        return finish if follow is None else functools.partial(_in_turn, finish, follow)

    def _read_number(self, tensor: Any) -> Callable[[Any], Any] | None:
        changed = self.export(tensor)
        return None if changed is tensor else lambda _: changed.item()

    def export(self, tensor: Any) -> Any:
        """Notes that values go into Python, from where floats may come back rounded. Returns what to hand over."""
        session = self.session
        if has_memory(tensor):
            self.predictions.note_export(tensor)
        if session.settings.scrambles and not self.predictions.is_derived(tensor):
            return tensor
        if not tensor.is_floating_point():
            is_scrambled = session.settings.scrambles and tensor.dtype != torch.bool and session.outputs.calls
            return tensor.eq(0).to(tensor.dtype) if is_scrambled else tensor
        if tensor.numel() == 1 and float(tensor.detach()).is_integer():
            return tensor
        session.has_exported = True
        if tensor.numel() == 1 and session.is_tracing and not self.preparation.is_on:
            session.note("reads", {"value": self.read(tensor), "real": repr(float(tensor.detach()))})
        return tensor if (factor := session.nudge()) == 1 else tensor.detach() * factor

    def _prepare(self, func: Any, schema: Schema, named: Json, tensors: list[Any], site: Site) -> Callable[[Any], Any]:
        """Reads the inputs before the op can overwrite them. Returns a hook for its result, which may replace it."""
        name = schema.name
        if func.namespace in NAMESPACES:
            return self.collectives.prepare(schema, named, site)
        if any(each._is_zerotensor() for each in tensors):
            named = tree_map_only(torch.Tensor, with_memory, named)
            tensors = tensors_in(list(named.values()))
        if not all(map(is_followed, tensors)):
            return self._unknown(schema, named, {"what": "opaque", "op": name}, site)
        if name in _UNRECORDED or torch.Tag.inplace_view in func.tags or func is torch.ops.aten.view.dtype:
            return lambda result: self._note_alias(name, tensors[0], result, site)
        if name in _EMPTY:
            return lambda result: self.memory.note_empty(result, site) if is_plain(result) else None
        if not draws(schema, named) and self.preparation.takes(schema, named, tensors, site):
            return self._unknown(schema, named, {"what": "data"}, site, self.memory.forget_as)
        if any(each.is_sparse for each in tensors):
            return self._operator(func, schema, named, site)
        if name in _FILLS and not schema.takes_lists and not isinstance(named.get("value"), torch.Tensor):
            fill = _FILLS[name]
            return lambda result: self._fill(result, named[fill] if isinstance(fill, str) else fill, site)
        if name in _COPIES and not schema.takes_lists and len(tensors) > (name == "copy"):
            source = self._operand(named.get("src", tensors[0]), site)
            return lambda result: self._copy(result, source, named.get("src", tensors[0]), site)
        if name == "native_dropout" and draws(schema, named):
            source = self._operand(tensors[0], site)
            return lambda result: self._dropout(source, named, result, site)
        if (masked := self.draws.with_mask(func, schema, named, site)) is not None:
            return functools.partial(_in_turn, masked[1], self._operator(func, schema, masked[0], site))
        if name in _KEPT_AS_DATA:
            return self._unknown(schema, named, {"what": "data", "op": name}, site)
        if draws(schema, named):
            return self._unknown(schema, named, self.draws.origin(name, named, site), site)
        if schema.is_view and self.memory.is_foreign(tensors[0]):
            return lambda _: None
        return self._operator(func, schema, named, site)

    def _operator(self, func: Any, schema: Schema, named: Json, site: Site) -> Callable[[Any], None]:
        try:
            calls = [self._call(func, schema, part, site) for part in _one_by_one(schema, named)]
        except UnknownArgument:
            return self._unknown(schema, named, {"what": "opaque", "op": schema.name}, site)

        def finish(result: Any) -> None:
            outputs = new_outputs(schema, result)
            for index, call in enumerate(calls):
                call(outputs if len(calls) == 1 else outputs[index : index + 1])
            # A loss scaler skips an update on its real gradients' overflow, which f64 would not repeat.
            if schema.name == "amp_foreach_non_finite_check_and_unscale":
                self.memory.overwrite(named["found_inf"], {"what": "data"}, site)
                if named["found_inf"].item():
                    self.session.note("events", {"what": "overflow", "site": site})

        return finish

    def _operand(self, tensor: Any, site: Site) -> Value:
        """The tensor's value, behind a `@stop` node where the script keeps the gradient from flowing back to it."""
        value, contents = self.memory.read(tensor, site), self.memory.contents(tensor)
        is_leaf = tensor.requires_grad and not tensor._is_view() and tensor.is_leaf
        # As after `x.detach().requires_grad_()`.
        starts_anew = is_leaf and value.differentiable
        contents.is_parameter = contents.is_parameter or (is_leaf and not starts_anew)
        if tensor.requires_grad and not tensor._is_view() and not tensor.is_leaf:
            self.differentiated[tensor.grad_fn._sequence_nr(), tensor.output_nr] = value
        # Inside an autograd.Function gradients are off as well, and so is forward-mode differentiation.
        if not (value.differentiable or contents.is_parameter) or not torch._C._is_fwd_grad_enabled():
            return value
        flows = self._needs_gradient(tensor) and torch.is_grad_enabled() and not starts_anew
        if flows or site.compiled or site.stage != "forward":
            return value
        detached = None if tensor.requires_grad and not starts_anew else contents.detached
        how, made = {"how": "no_grad" if detached is None else "detach"}, value.node.site
        if made.in_function and not tensor.requires_grad and not site.in_function and detached is None:
            # Autograd gives a function no gradient if none of its inputs needs one, whatever weights it uses.
            how, site = {"how": "a function whose inputs need no gradient"}, Site(made.lines[made.in_function :])
        return self.session.trace.add("@stop", [value], [type_of(tensor)], detached or site, how)[0]

    def _note_alias(self, name: str, source: Any, result: Any, site: Site) -> None:
        if is_plain(source):
            self.memory.is_weight(source)
        if name in ("lift_fresh", "set") and is_plain(result) and not self.memory.contents(result).regions:
            # No gradient can be followed through what an autograd.Function works out elsewhere.
            in_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled() and result.ndim
            origin = {"what": "opaque", "op": "from outside PyTorch"} if in_function else {"what": "data"}
            self.memory.contents(result).origin = origin, site
        elif name == "detach":
            self.memory.contents(result).is_parameter |= isinstance(source, torch.nn.Parameter) and source.requires_grad
            self.memory.contents(result).detached = site

    def _stored_like(self, tensor: Any) -> Json:
        strides = tensor.stride() if View.of(tensor).is_dense else torch.empty(tensor.shape, device="meta").stride()
        return {"dtype": str(tensor.dtype), "strides": list(strides)}

    def _fill(self, result: Any, value: Any, site: Site) -> None:
        if not is_plain(result):
            return
        number = encode(float(value) if result.is_floating_point() else value)
        attributes = {"value": number, "size": list(result.shape)}
        made = self.session.trace.add("full", [], [type_of(result)], site, attributes, self._stored_like(result))
        self._deliver([result], made, False, site)

    def _copy(self, result: Any, source: Value, original: Any, site: Site) -> None:
        if not is_plain(result):
            return
        floats = result.is_floating_point() and original.is_floating_point()
        same = result.shape == original.shape and (floats or result.dtype == original.dtype)
        traits = ["identity"] if same else []
        attributes, call = {"size": list(result.shape)}, self._stored_like(result)
        made = self.session.trace.add("copy", [source], [type_of(result)], site, attributes, call, traits=traits)
        self._deliver([result], made, source.differentiable or self._needs_gradient(original), site)

    def _dropout(self, source: Value, named: Json, result: Any, site: Site) -> None:
        output, mask = result
        self.memory.forget(mask, (self.draws.origin("dropout", named, site), site))
        scale = 0.0 if named["p"] == 1 else 1 / (1 - named["p"])
        # Scaling by a mask is its own gradient.
        operator = torch.ops.aten.native_dropout_backward.default
        _, attributes, call = describe(operator, {"grad_output": output, "mask": mask, "scale": scale})
        inputs = [source, self.memory.read(mask, site)]
        made = self.session.trace.add("dropout", inputs, [type_of(output)], site, attributes, call)
        self._deliver([output], made, source.differentiable, site)

    def _unknown(
        self, schema: Schema, named: Json, origin: Json, site: Site, note: Any = None
    ) -> Callable[[Any], None]:
        """For an op whose results are kept as they came."""
        written = tensors_in([named.get(name) for name in schema.written + schema.outs])

        def finish(result: Any) -> None:
            fresh = [] if schema.is_view else tensors_in(new_outputs(schema, result))
            for tensor in written + fresh:
                (note or self.memory.overwrite)(tensor, origin, site)

        return finish

    def _call(self, func: Any, schema: Schema, named: Json, site: Site) -> Callable[[list[Any]], None]:
        inputs, attributes, call = describe(func, named)
        values = [self.memory.read(each, site) if schema.is_view else self._operand(each, site) for each in inputs]
        written = [inputs[place] for place in call["writes"]] + [named[name] for name in schema.outs]
        kind = (func, *((each.shape, each.is_sparse or each.stride(), each.dtype, each.device) for each in inputs))
        # One call of a recurrence may have dropout where another has none.
        kind += (attributes.get("train"), attributes.get("dropout"))
        # PyTorch's own kernels are tried once for each kind of call. Any other may go wrong at any call.
        is_foreign = func.namespace not in ("aten", "prims")
        is_new = not schema.is_view and (kind not in self._tried or is_foreign)
        # An input may share its memory with one that is written, as in `x -= x`.
        sample = audit.sampler(func, schema.name, attributes, inputs if is_new and not schema.outs else [])
        before = [sample(each, place) for place, each in enumerate(inputs) if is_new]
        before = [each.to(self.backend.device, copy=bool(written)) for each in before]

        def finish(fresh: list[Any]) -> None:
            outputs = [each if isinstance(each, torch.Tensor) else None for each in fresh] + written
            if not any(each is not None for each in outputs):
                return
            all_followed = all(is_followed(each) for each in tensors_in(outputs))
            spell_out_default_dtype(call, inputs, outputs)
            if not schema.is_view and (rounding := devices.rounding_of(schema.name, call, inputs, outputs)):
                call.update(rounding)
                self.session.ulp_elsewhere = max(self.session.ulp_elsewhere, 2**-10 if "tf32" in call else 2**-23)
            if is_foreign and not self._travels(func, call):
                self._tried[kind] = None
            elif is_new and all_followed:
                node = {"op": schema.name, "attributes": attributes, "call": call}
                self._tried[kind] = self._audit(
                    func, node, before, [sample(each, None) for each in outputs], site, is_foreign
                )
            found = self._tried.get(kind, {})
            if not all_followed or found is None:
                for tensor in tensors_in(outputs):
                    self.memory.overwrite(tensor, {"what": "opaque", "op": schema.name}, site)
                return
            call.update(found)
            traits = ["view"] if schema.is_view else []
            if schema.name in _COMMUTATIVE and len(inputs) == 2 and attributes.get("alpha", 1) == 1:
                traits.append("commutes")
            types = [type_of(each) for each in outputs]
            made = self.session.trace.add(schema.name, values, types, site, attributes, call, traits=traits)
            if self.session.repeats is not None and not schema.is_view and outputs[0] is not None:
                made[0].node.extra["bits"] = checksum(outputs[0])
            differentiable = any(value.differentiable for value in values) or any(map(self._needs_gradient, inputs))
            # These leave out or scale gradients on purpose.
            if schema.name == "embedding" and (attributes["padding_idx"] >= 0 or attributes["scale_grad_by_freq"]):
                self.without_differences.add(values[0])
            if not schema.is_view or tensors_in(outputs)[0].is_sparse:
                # Running statistics are written beside the results, and no gradient reaches them.
                count = len(fresh) or len(outputs)
                self._deliver(outputs[:count], made[:count], differentiable, site)
                self._deliver(outputs[count:], made[count:], False, site)
                return
            for tensor, value in zip(outputs, made, strict=True):
                value.differentiable = differentiable
                self.memory.alias(tensor, value)

        return finish

    def _travels(self, func: Any, call: Json) -> bool:
        """Whether the process that replays a library's own op will have a kernel for it."""
        key = self.backend.device.type.upper()
        has_kernel = "results" not in call or torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)
        return bool(has_kernel) and not self.session.settings.is_captured

    def _deliver(self, tensors: Sequence[Any], values: Sequence[Value], differentiable: bool, site: Site) -> None:
        tracked = torch.is_grad_enabled() or not torch._C._is_fwd_grad_enabled()
        for tensor, value in zip(tensors, values, strict=True):
            if tensor is not None:
                value.differentiable = differentiable and tracked and tensor.is_floating_point()
                self.memory.write(tensor, value, site)

    def _audit(
        self, func: Any, node: Json, inputs: list[Any], outputs: list[Any], site: Site, is_foreign: bool
    ) -> Json | None:
        """Holds a call against f64. Returns what its replays need to know, or None if there can be none."""

        def in_f64(wide: list[Any]) -> list[Any]:
            return self.backend.execute(node, wide, [False] * len(wide), True)[0]

        try:
            with self.backend.replaying():
                found = audit.measure_op(self.auditor, func, node["op"], outputs, inputs, in_f64)
                rounds = is_foreign and audit.rounds_inside(inputs, in_f64)
        except CannotRun:
            return None
        for entry in found:
            self.session.note("audits", {**entry, "op": node["op"], "site": site})
        return {"rounds": True} if rounds else {}

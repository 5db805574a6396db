"""Watches every op that a script runs, and changes none."""

import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ..session import Session
from ..trace import Json, Site, Value
from . import audit, ranks
from .backend import TorchBackend
from .memory import Memory, View, is_plain
from .modules import Modules
from .operators import Schema, UnknownArgument, describe, encode, named_arguments, new_outputs, schema_of, tensors_in
from .sites import Sites
from .tensors import type_of, with_memory

_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# Ops that only fill a tensor, with the value or the argument that holds it.
_FILLS: dict[str, float | str] = {
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), 0.0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1.0),
    **dict.fromkeys(("full", "full_like", "new_full"), "fill_value"),
    "fill": "value",
    "scalar_tensor": "s",
}
_COPIES = {"copy", "to_copy", "clone", "convert_element_type", "lift_fresh_copy"}
# Views that the layout of their result says all about.
_UNRECORDED = {"detach", "alias", "as_strided", "lift_fresh", "set", "resize", "resize_as", "record_stream"}
# Their results' shapes would change if f64 took a comparison the other way.
_SHAPED_BY_VALUES = {"nonzero", "unique2", "unique_dim", "unique_consecutive"}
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


def _draws(schema: Schema, named: Json) -> bool:
    """Attention and recurrent kernels count as random even where their dropout is off."""
    off = named.get("dropout_p", named.get("dropout")) == 0 or False in (named.get("train"), named.get("training"))
    return schema.is_random and not off


def _is_forward(schema: Schema, tensors: list[Any]) -> bool:
    if not torch.is_grad_enabled() or schema.written or schema.is_view:
        return False
    return any(each.requires_grad for each in tensors) and torch._C._current_autograd_node() is None


def _one_by_one(schema: Schema, named: Json) -> list[Json]:
    """A foreach op as one call for each tensor, so that it lines up with a loop over them."""
    count = len(named["self"]) if schema.takes_lists and isinstance(named.get("self"), list | tuple) else 0
    if count < 2 or isinstance(named.get("scalars"), torch.Tensor):
        return [named]
    lists = [name for name, value in named.items() if isinstance(value, list | tuple) and len(value) == count]
    return [{**named, **{name: [named[name][index]] for name in lists}} for index in range(count)]


class Capture(TorchDispatchMode):
    def __init__(self, session: Session, backend: TorchBackend, modules: Modules) -> None:
        super().__init__()
        self.session = session
        self.backend = backend
        self.memory = Memory(session.trace, backend)
        self.sites = Sites(modules)
        # Called before each op of a forward pass that uses a tensor which needs a gradient.
        self.on_forward: Callable[[], None] | None = None
        # For finite differences: the values of the tensors that ops have used, by autograd's node and output.
        self.differentiated: dict[tuple[int, int], Value] = {}
        self.without_differences: set[Value] = set()
        self.collectives = 0
        self._paused = False
        # For each kind of call that has been tried in f64, whether it could be replayed.
        self._replayable: dict[Any, bool] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Otherwise torch.compile would silently run everything eagerly.
        return True

    def install(self) -> None:
        original = torch.Tensor.numpy

        @functools.wraps(original)
        def numpy(tensor: Any, **kwargs: Any) -> Any:
            if not self._paused and not self._in_worker() and is_plain(tensor) and not tensor.is_meta:
                self.note_read(tensor)
                with self.paused():
                    self.memory.share_with_numpy(tensor, self.sites.here())
            return original(tensor, **kwargs)

        torch.Tensor.numpy = numpy
        self.__enter__()

    @contextmanager
    def paused(self, paused: bool = True) -> Iterator[None]:
        before, self._paused = self._paused, paused
        try:
            yield
        finally:
            self._paused = before

    def note_read(self, tensor: Any) -> None:
        """A number that goes through Python can come back rounded."""
        if tensor.is_floating_point() and tensor.numel() == 1 and not self.sites.updating:
            with self.paused():
                entry = {"value": self.memory.read(tensor, self.sites.here()), "real": repr(float(tensor.detach()))}
            self.session.note("reads", entry)

    @staticmethod
    def _in_worker() -> bool:
        return sys.modules["torch.utils.data._utils.worker"]._worker_info is not None

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Json | None = None) -> Any:
        kwargs = kwargs or {}
        if self._paused or self._in_worker() or func.namespace in ("profiler", "prim"):
            return func(*args, **kwargs)
        if any(each.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for each in types):
            # A tensor subclass turns the op into ops on plain tensors, which come here in turn.
            return NotImplemented
        schema = schema_of(func)
        named = named_arguments(schema, args, kwargs)
        tensors = tensors_in(list(named.values()))
        if any(each.is_meta for each in tensors) or named.get("device") == torch.device("meta"):
            return func(*args, **kwargs)
        if self.on_forward is not None and _is_forward(schema, tensors):
            self.on_forward()
        try:
            site = self.sites.here()
            if not site.function and schema.name in _FUNCTIONS:
                site = site._replace(function=_FUNCTIONS[schema.name])
            finish = self._prepare(func, schema, named, tensors, site)
        except OSError as error:
            self.session.fail(f"cannot keep the run's tensors in {self.session.settings.folder}: {error}")
        result = func(*args, **kwargs)
        finish(result)
        return result

    def _prepare(self, func: Any, schema: Schema, named: Json, tensors: list[Any], site: Site) -> Callable[[Any], None]:
        """Reads the inputs before the op can overwrite them. Returns what to do with its result."""
        name = schema.name
        if func.namespace in ("c10d", "_c10d_functional"):
            return ranks.prepare_collective(self, schema, named, site)
        if any(each._is_zerotensor() for each in tensors):
            named = tree_map_only(torch.Tensor, with_memory, named)
            tensors = tensors_in(list(named.values()))
        if not all(map(is_plain, tensors)):
            return self._unknown(schema, named, {"what": "opaque", "op": name}, site)
        if name in _UNRECORDED or torch.Tag.inplace_view in func.tags or func is torch.ops.aten.view.dtype:
            return lambda result: self._note_alias(name, tensors[0], result, site)
        if name in _EMPTY:
            return lambda result: setattr(self.memory.contents(result), "uninitialized", is_plain(result))
        if name == "local_scalar_dense":
            return lambda _: self.note_read(tensors[0])
        if name in _FILLS and not schema.takes_lists and not isinstance(named.get("value"), torch.Tensor):
            fill = _FILLS[name]
            return lambda result: self._fill(result, named[fill] if isinstance(fill, str) else fill, site)
        if name in _COPIES and not schema.takes_lists and len(tensors) > (name == "copy"):
            source = self._operand(named.get("src", tensors[0]), site)
            return lambda result: self._copy(result, source, named.get("src", tensors[0]), site)
        if name == "native_dropout" and _draws(schema, named):
            source = self._operand(tensors[0], site)
            return lambda result: self._dropout(source, named, result, site)
        if _draws(schema, named):
            return self._unknown(schema, named, self._draw(name, named, site), site)
        if name in _SHAPED_BY_VALUES:
            return self._unknown(schema, named, {"what": "data", "op": name}, site)
        if schema.is_view and self.memory.is_foreign(tensors[0]):
            return lambda _: None
        try:
            calls = [self._call(func, schema, part, site) for part in _one_by_one(schema, named)]
        except UnknownArgument:
            return self._unknown(schema, named, {"what": "opaque", "op": name}, site)

        def finish(result: Any) -> None:
            outputs = new_outputs(schema, result)
            for index, call in enumerate(calls):
                call(outputs if len(calls) == 1 else outputs[index : index + 1])

        return finish

    def _operand(self, tensor: Any, site: Site) -> Value:
        """The tensor's value, behind a `@stop` node where the script keeps the gradient from flowing back to it."""
        value, contents = self.memory.read(tensor, site), self.memory.contents(tensor)
        is_leaf = tensor.requires_grad and not tensor._is_view() and tensor.is_leaf
        # As after `x.detach().requires_grad_()`.
        starts_anew = is_leaf and value.differentiable
        contents.is_parameter = contents.is_parameter or (is_leaf and not starts_anew)
        if self.session.settings.differences and tensor.requires_grad and not tensor._is_view() and not tensor.is_leaf:
            self.differentiated[tensor.grad_fn._sequence_nr(), tensor.output_nr] = value
        # Inside an autograd.Function gradients are off as well, and so is forward-mode differentiation.
        if not (value.differentiable or contents.is_parameter) or not torch._C._is_fwd_grad_enabled():
            return value
        flows = tensor.requires_grad and torch.is_grad_enabled() and not starts_anew
        if flows or site.compiled or site.stage != "forward":
            return value
        detached = None if tensor.requires_grad and not starts_anew else contents.detached
        how = {"how": "no_grad" if detached is None else "detach"}
        return self.session.trace.add("@stop", [value], [type_of(tensor)], detached or site, how)[0]

    def _note_alias(self, name: str, source: Any, result: Any, site: Site) -> None:
        if name in ("lift_fresh", "set") and is_plain(result) and not self.memory.contents(result).regions:
            self.memory.contents(result).origin = {"what": "data"}, site
        elif name == "detach":
            self.memory.contents(result).is_parameter |= isinstance(source, torch.nn.Parameter) and source.requires_grad
            self.memory.contents(result).detached = site

    def _stored_like(self, tensor: Any) -> Json:
        strides = tensor.stride() if View.of(tensor).is_dense else torch.empty(tensor.shape, device="meta").stride()
        return {"dtype": str(tensor.dtype), "strides": list(strides), "device": str(tensor.device)}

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
        traits = ["identity"] if same and result.device == original.device else []
        attributes, call = {"size": list(result.shape)}, self._stored_like(result)
        made = self.session.trace.add("copy", [source], [type_of(result)], site, attributes, call, traits=traits)
        self._deliver([result], made, source.differentiable or original.requires_grad, site)

    def _draw(self, name: str, named: Json, site: Site) -> Json:
        numbers = {key: repr(value) for key, value in named.items() if type(value) in (int, float)}
        generator = named.get("generator") or torch.default_generator
        origin = {"what": "draw", "op": name, "settings": numbers, "seed": str(generator.initial_seed())}
        shape = next((each.shape for each in tensors_in(list(named.values()))), named.get("size", [named.get("n", 1)]))
        self.session.note("events", {**origin, "count": math.prod(shape), "site": site})
        return origin

    def _dropout(self, source: Value, named: Json, result: Any, site: Site) -> None:
        output, mask = result
        self.memory.forget(mask, (self._draw("dropout", named, site), site))
        scale = 0.0 if named["p"] == 1 else 1 / (1 - named["p"])
        # Scaling by a mask is its own gradient.
        operator = torch.ops.aten.native_dropout_backward.default
        _, attributes, call = describe(operator, {"grad_output": output, "mask": mask, "scale": scale})
        inputs = [source, self.memory.read(mask, site)]
        made = self.session.trace.add("dropout", inputs, [type_of(output)], site, attributes, call)
        self._deliver([output], made, source.differentiable, site)

    def _unknown(self, schema: Schema, named: Json, origin: Json, site: Site) -> Callable[[Any], None]:
        """For an op whose results are kept as they came."""
        written = tensors_in([named.get(name) for name in schema.written + schema.outs])

        def finish(result: Any) -> None:
            fresh = [] if schema.is_view else tensors_in(new_outputs(schema, result))
            for tensor in filter(is_plain, written + fresh):
                self.memory.overwrite(tensor, origin, site)

        return finish

    def _call(self, func: Any, schema: Schema, named: Json, site: Site) -> Callable[[list[Any]], None]:
        inputs, attributes, call = describe(func, named)
        values = [self.memory.read(each, site) if schema.is_view else self._operand(each, site) for each in inputs]
        written = [inputs[place] for place in call["writes"]] + [named[name] for name in schema.outs]
        kind = (func, *((each.shape, each.stride(), each.dtype) for each in inputs))
        is_new = not schema.is_view and kind not in self._replayable
        before = [each.clone() if index in call["writes"] else each for index, each in enumerate(inputs) if is_new]

        def finish(fresh: list[Any]) -> None:
            outputs = [each if isinstance(each, torch.Tensor) else None for each in fresh] + written
            if not any(each is not None for each in outputs):
                return
            all_plain = all(is_plain(each) for each in tensors_in(outputs))
            if is_new and all_plain:
                self._replayable[kind] = self._audit(schema, attributes, call, before, outputs, site)
            if not all_plain or not self._replayable.get(kind, True):
                for tensor in filter(is_plain, tensors_in(outputs)):
                    self.memory.overwrite(tensor, {"what": "opaque", "op": schema.name}, site)
                return
            traits = ["view"] if schema.is_view else []
            if schema.name in _COMMUTATIVE and len(inputs) == 2 and attributes.get("alpha", 1) == 1:
                traits.append("commutes")
            types = [type_of(each) for each in outputs]
            made = self.session.trace.add(schema.name, values, types, site, attributes, call, traits=traits)
            differentiable = any(value.differentiable for value in values) or any(x.requires_grad for x in inputs)
            # These leave out or scale gradients on purpose.
            if schema.name == "embedding" and (attributes["padding_idx"] >= 0 or attributes["scale_grad_by_freq"]):
                self.without_differences.add(values[0])
            if not schema.is_view:
                # Running statistics are written beside the results, and no gradient reaches them.
                count = len(fresh) or len(outputs)
                self._deliver(outputs[:count], made[:count], differentiable, site)
                self._deliver(outputs[count:], made[count:], False, site)
                return
            for tensor, value in zip(outputs, made, strict=True):
                value.differentiable = differentiable
                self.memory.alias(tensor, value)

        return finish

    def _deliver(self, tensors: Sequence[Any], values: Sequence[Value], differentiable: bool, site: Site) -> None:
        tracked = torch.is_grad_enabled() or not torch._C._is_fwd_grad_enabled()
        for tensor, value in zip(tensors, values, strict=True):
            if tensor is not None:
                value.differentiable = differentiable and tracked and tensor.is_floating_point()
                self.memory.write(tensor, value, site)

    def _audit(
        self, schema: Schema, attributes: Json, call: Json, inputs: list[Any], outputs: list[Any], site: Site
    ) -> bool:
        """Holds the first call of each kind against f64. Returns whether it can be replayed at all."""
        node = {"op": schema.name, "attributes": attributes, "call": call}

        def in_f64(wide: list[Any]) -> list[Any]:
            return self.backend.execute(node, wide, [True] * len(wide), True)[0]

        try:
            with self.backend.replaying(True):
                found = audit.measure_op(schema.name, outputs, inputs, in_f64)
        except Exception:
            return False
        for entry in found:
            self.session.note("audits", {**entry, "op": schema.name, "site": site})
        return True

"""Finds a script's losses, gradients and updates."""

import atexit
import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ..hooks import around
from ..session import Session, Snapshot
from ..sources import only_store_of, user_lines
from ..trace import Json, Site, Value
from . import conventions, devices, keras_layers, ranks
from .capture import Capture
from .loaders import Loaders
from .memory import has_memory
from .modules import Modules, names_in_script, plain_settings
from .shards import Piece, flat_pieces
from .tensors import bit_sum, checksum, held_by, unwrapped

# A larger buffer is a table, which no step writes.
_LARGE_BUFFER = 2**20
# Settings of an optimizer that choose its implementation, or that only schedulers read.
_UNSEEN = {"foreach", "fused", "capturable", "differentiable", "initial_lr", "max_lr", "min_lr"}


_WHOLE = Piece()


@dataclass
class _OptimizerHistory:
    made: tuple[str, ...] = ()
    loaded: tuple[str, ...] = ()
    # The lines that made its schedulers, and the line that last stepped one.
    schedulers: tuple[str, ...] = ()
    scheduled: tuple[str, ...] = ()
    # Each group's settings as its maker, a scheduler or the last update left them, and the lines that wrote others.
    settings: list[dict[str, str]] = field(default_factory=list)
    written: dict[str, tuple[str, ...]] = field(default_factory=dict)
    updates: int = 0
    # An optimizer that another one steps is only a part of that one.
    is_inner: bool = False
    # The one that it steps, as ZeroRedundancyOptimizer does for its rank's share.
    inner: Any = None


@dataclass
class _Parameter:
    tensor: Any
    before: Value
    gradient: Value | None
    settings: dict[str, str] = field(default_factory=dict)
    conventions: Json = field(default_factory=dict)
    piece: Piece = _WHOLE


@dataclass
class _Update:
    # None for an update by hand.
    optimizer: Any
    history: _OptimizerHistory
    parameters: list[_Parameter]
    site: Site


def _graph_behind(roots: Sequence[Any]) -> Iterator[Any]:
    pending = [root.grad_fn for root in roots if isinstance(root, torch.Tensor)]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            pending += [following for following, _ in node.next_functions]


def _settings_of(group: Json) -> dict[str, str]:
    # Without the last digits, which schedules fill with their rounding.
    rate = {"lr": float(f"{float(group['lr']):.12g}")} if group.get("lr") is not None else {}
    return plain_settings({name: value for name, value in {**group, **rate}.items() if name not in _UNSEEN})


def _slots(optimizer: Any, parameter: Any) -> Json:
    state = optimizer.state.get(parameter, {}).items()
    return {
        name: each for name, each in state if torch.is_tensor(each) and each.shape == parameter.shape and name != "step"
    }


class Training:
    def __init__(self, session: Session, capture: Capture, modules: Modules) -> None:
        self._session = session
        self._capture = capture
        self._modules = modules
        self._loaders = Loaders()
        self._optimizers: weakref.WeakKeyDictionary[Any, _OptimizerHistory] = weakref.WeakKeyDictionary()
        # Of the backward pass that is running.
        self._gradients: list[Json] = []
        # Hooks may step optimizers inside a backward pass. Those updates end with the pass, which brings their loss.
        self._inside_pass: list[_Update] = []
        self._depth = 0
        self._outermost: Any = None
        self._updating: list[_Parameter] = []
        # Without an optimizer: the leaves that have had a gradient since the last update, by identity.
        self._trained: dict[int, _Parameter] = {}
        self._by_hand = _OptimizerHistory()
        # The same leaves with the sums of their bits, which is all that a watched step knows of them.
        self._by_hand_sums: dict[int, tuple[Any, int]] = {}
        # The last update's sequel is seen at exit, when the script may have let go of its model.
        self._held_modules: list[Any] = []
        self._held_variables: dict[int, tuple[Any, Json]] = {}
        # The loss that GradScaler has just scaled, and what that became.
        self._scaled: tuple[Any, Any] = (None, None)
        self._first_forward: int | None = None
        self._unnamed: dict[int, str] = {}
        # Among several ranks: a checksum of each weight as it was first seen, or 0 if all its elements were equal.
        self._starts: dict[tuple[int, int, str], int] = {}

    def install(self) -> None:
        def after(owner: Any, name: str, note: Callable[[Any], None]) -> None:
            @around(owner, name)
            def noting(original: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
                result = original(target, *args, **kwargs)
                if not torch.compiler.is_compiling():
                    note(target)
                return result

        def note_lines(optimizer: Any, name: str) -> None:
            history = self._history(optimizer)
            setattr(history, name, user_lines())
            with self._capture.aside():
                history.settings = [_settings_of(group) for group in optimizer.param_groups]

        def note_scheduler(scheduler: Any) -> None:
            history = self._history(scheduler.optimizer)
            history.schedulers, history.scheduled = user_lines() + history.schedulers, ()

        def note_call(what: str) -> None:
            self._session.note("events", {"what": what, "site": self._capture.sites.at(user_lines())})

        optimizer, scheduler = torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler
        after(optimizer, "__init__", lambda made: note_lines(made, "made"))
        after(optimizer, "load_state_dict", lambda loaded: note_lines(loaded, "loaded"))
        after(optimizer, "zero_grad", lambda _: note_call("clearing"))
        after(torch.nn.Module, "zero_grad", lambda _: note_call("clearing"))
        after(scheduler, "step", lambda stepped: note_lines(stepped.optimizer, "scheduled"))
        after(scheduler, "__init__", note_scheduler)
        register_optimizer_step_pre_hook(torch._disable_dynamo(functools.partial(self._before_step)))
        register_optimizer_step_post_hook(torch._disable_dynamo(functools.partial(self._after_step)))
        torch.autograd._engine_run_backward = functools.partial(self._backward, torch.autograd._engine_run_backward)

        @around(torch.amp.GradScaler, "scale")
        def scale(original: Any, scaler: Any, outputs: Any) -> Any:
            self._scaled = outputs, original(scaler, outputs)
            return self._scaled[1]

        def look_at_exit() -> None:
            with self._capture.aside():
                self._look_for_update()

        self._loaders.install()
        self._capture.on_forward = self._note_forward
        self._capture.session.outputs.has_optimizer = lambda: bool(self._optimizers or self._by_hand_sums)
        self._session.snapshot, self._session.restart = self._tail, self._restart
        # Registered last, so it runs before the session sends its last turn.
        atexit.register(look_at_exit)

    def _history(self, optimizer: Any) -> _OptimizerHistory:
        # Accelerate hands schedulers a wrapper that never was an optimizer of its own.
        while optimizer not in self._optimizers and isinstance(vars(optimizer).get("optimizer"), torch.optim.Optimizer):
            optimizer = optimizer.optimizer
        return self._optimizers.setdefault(optimizer, _OptimizerHistory())

    def _read(self, tensor: Any) -> Value:
        with self._capture.aside():
            return self._capture.read(unwrapped(tensor))

    def _observe(self, tensor: Any) -> Value:
        with self._capture.aside():
            return self._session.observe(self._read(tensor), unwrapped(tensor), self._capture.backend)

    def _gradient(self, parameter: Any, piece: Piece) -> Value | None:
        return None if parameter.grad is None else self._observe(piece.take(parameter.grad))

    def _start(self, parameter: Any, piece: Piece) -> int:
        """It tells a replica from another stage's or shard's weight of the same name."""
        key = id(parameter), id(piece.module), piece.name
        if key not in self._starts and ranks.position()["ranks"] > 1:
            own = unwrapped(piece.take(parameter)).detach()
            self._starts[key] = checksum(own) if own.numel() and bool((own != own.flatten()[0]).any()) else 0
        return self._starts.get(key, 0)

    def _run_engine(self, run: Any, *args: Any, **kwargs: Any) -> Any:
        sites = self._capture.sites
        outer, sites.starter = sites.starter, sites.starter or sys._getframe()
        try:
            with devices.backward_on_this_thread():
                return run(*args, **kwargs)
        finally:
            sites.starter = outer

    def _backward(
        self, run: Any, roots: Any, seeds: Any, keep: bool, create_graph: bool, *args: Any, **kwargs: Any
    ) -> Any:
        accumulates = kwargs.get("accumulate_grad", True)
        pass_backward = functools.partial(self._run_engine, run, roots, seeds, keep, create_graph, *args, **kwargs)
        is_plain = all(isinstance(root, torch.Tensor) and not torch._is_functional_tensor(root) for root in roots)
        if torch.compiler.is_compiling() or self._capture.is_idle or not is_plain or (create_graph and not accumulates):
            return pass_backward()
        if any(map(torch._C._functorch.is_functorch_wrapped_tensor, roots)):
            return pass_backward()
        is_inner = torch._C._current_autograd_node() is not None
        if not is_inner:
            self._begin_pass(roots)
        if not self._session.is_tracing:
            result = pass_backward()
            if not is_inner:
                self._finish_hooked_updates()
            return result
        graph = list(_graph_behind(roots))
        if is_inner:
            # Reentrant checkpointing runs a backward pass inside another.
            with self._watching(graph if accumulates else []):
                return pass_backward()
        with self._capture.aside():
            entry = self._describe_loss(roots, seeds)
        self._gradients = entry["gradients"]
        with self._watching(graph if accumulates else []):
            result = pass_backward()
        with self._capture.aside():
            leaves = [node.variable for node in graph if hasattr(node, "variable")] if accumulates else list(args[0])
            self._note_pass(entry, leaves, None if accumulates else result)
        self._finish_hooked_updates()
        return result

    def _begin_pass(self, roots: Sequence[Any]) -> None:
        self._capture.wake()
        with self._capture.aside():
            self._capture.predictions.announce(True)
            if len(roots) == 1 and roots[0].numel() == 1:
                loss = self._scaled[0] if roots[0] is self._scaled[1] else roots[0]
                self._session.digest.note_loss(float(unwrapped(loss).detach()))
            if not self._optimizers:
                leaves = [node.variable for node in _graph_behind(roots) if hasattr(node, "variable")]
                self._by_hand_sums |= {id(each): (each, bit_sum(each)) for each in leaves if has_memory(each)}
                self._capture.on_forward = self._note_forward

    def _finish_hooked_updates(self) -> None:
        updates, self._inside_pass = self._inside_pass, []
        if updates:
            with self._capture.aside():
                self._finish_updates(updates)

    def _note_pass(self, entry: Json, leaves: list[Any], returned: Sequence[Any] | None) -> None:
        """`returned` has the leaves' gradients, unless the pass has added them to `grad`."""
        for leaf, gradient in zip(leaves, returned or (), strict=False):
            self._note_gradient(leaf, gradient)
        if not self._optimizers:
            for leaf, gradient in zip(leaves, returned or [leaf.grad for leaf in leaves], strict=True):
                if gradient is not None and isinstance(leaf, torch.Tensor) and leaf.is_leaf:
                    self._trained[id(leaf)] = _Parameter(leaf, self._observe(leaf), self._observe(gradient))
            self._held_modules = self._modules.alive()
            self._capture.on_forward = self._note_forward
        trains = (
            returned is None or not self._optimizers or any(isinstance(each, torch.nn.Parameter) for each in leaves)
        )
        if "value" in entry and trains:
            self._session.note("losses", entry)

    def _describe_loss(self, roots: Sequence[Any], seeds: Sequence[Any]) -> Json:
        (unscaled, scaled), self._scaled = self._scaled, (None, None)
        entry: Json = {"site": self._capture.sites.at(user_lines()), "gradients": []}
        if len(roots) == 1 and roots[0].numel() == 1:
            loss = unscaled if roots[0] is scaled else roots[0]
            entry.update(value=self._read(loss), real=repr(float(unwrapped(loss).detach())))
            entry.update(root=self._read(roots[0]), seed=self._read(seeds[0]))
        return entry

    def _note_gradient(self, leaf: Any, gradient: Any) -> None:
        if not isinstance(leaf, torch.Tensor) or not leaf.is_leaf:
            return
        value = self._read(leaf)
        if not value.differentiable:
            is_exact = not leaf.is_complex() and value not in self._capture.without_differences
            found = None if gradient is None else self._read(gradient)
            self._gradients.append({"of": value, "gradient": found, "leaf": True, "exact": is_exact})

    @contextmanager
    def _watching(self, graph: list[Any]) -> Iterator[None]:
        """Notes the gradient that this pass brings to each leaf, and for finite differences to each other tensor."""

        def note(node: Any, gradients: Sequence[Any]) -> None:
            if hasattr(node, "variable"):
                self._note_gradient(node.variable, gradients[0])
                return
            for output, gradient in enumerate(gradients):
                value = self._capture.differentiated.get((node._sequence_nr(), output))
                if value is not None and gradient is not None and not gradient.is_complex():
                    self._gradients.append({"of": value, "gradient": self._read(gradient), "leaf": False})

        has_rule = any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in graph)
        watched = [
            node for node in graph if self._session.settings.differences or has_rule or hasattr(node, "variable")
        ]
        hooks = [node.register_prehook(functools.partial(note, node)) for node in watched]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def _note_forward(self) -> None:
        self._capture.on_forward = None
        if self._first_forward is None:
            self._first_forward = self._session.trace.count
        self._look_for_update()

    def _look_for_update(self) -> None:
        """An update by hand is over when the next forward pass finds that the parameters have changed."""
        if self._session.is_watched:
            if not self._optimizers and any(bit_sum(each) != known for each, known in self._by_hand_sums.values()):
                self._finish_updates([_Update(None, self._by_hand, [], Site())])
            return
        changed = [each for each in self._trained.values() if self._read(each.tensor) is not each.before]
        if changed and not self._optimizers:
            site = self._read(changed[0].tensor).node.site
            parameters, self._trained = list(self._trained.values()), {}
            self._finish_updates([_Update(None, self._by_hand, parameters, site)])
            # All that follows such an update has been seen with it.
            self._session.before_update(None)

    def _take_gradients(self, optimizer: Any) -> None:
        self._updating = []
        history, groups = self._history(optimizer), optimizer.param_groups
        known, history.settings = history.settings, [_settings_of(group) for group in groups]
        for before, now in zip(known, history.settings, strict=False):
            history.written |= {name: only_store_of(name) for name in now if before.get(name, now[name]) != now[name]}
        if not self._session.is_tracing:
            return
        pieces = flat_pieces(self._modules.alive())
        for group, settings in zip(groups, history.settings, strict=True):
            for tensor in group["params"]:
                for piece in pieces.get(id(tensor), [_WHOLE]):
                    self._start(tensor, piece)
                    values = self._observe(piece.take(tensor)), self._gradient(tensor, piece)
                    shared = conventions.of_optimizer(optimizer, group)
                    self._updating.append(_Parameter(tensor, *values, settings, shared, piece))

    def _before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: Json) -> tuple[tuple[Any, ...], Json] | None:
        self._depth += 1
        if self._capture.graph is not None:
            self._capture.graph.has_update = True
            return None
        if self._depth > 1:
            self._history(optimizer).is_inner = optimizer is not self._outermost
            if optimizer is not self._outermost:
                self._history(self._outermost).inner = optimizer
            return None
        self._outermost = optimizer
        self._capture.wake()
        with self._capture.aside():
            self._session.before_update(id(optimizer))
            self._take_gradients(optimizer)
        self._capture.sites.thread.updating = True
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            return None
        calls = 0

        def watched() -> Any:
            nonlocal calls
            self._capture.sites.thread.updating = False
            loss = closure()
            calls += 1
            if calls == 1:
                with self._capture.aside():
                    self._take_gradients(optimizer)
            self._capture.sites.thread.updating = True
            return loss

        return (
            (args, {**kwargs, "closure": watched}) if "closure" in kwargs else ((args[0], watched, *args[2:]), kwargs)
        )

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._depth -= 1
        if self._depth > 0 or self._capture.graph is not None:
            return
        self._capture.sites.thread.updating = False
        parameters, self._updating, self._outermost = self._updating, [], None
        with self._capture.aside():
            # A fused optimizer takes the loss scale out of the gradients itself, and does nothing if they overflowed.
            if getattr(optimizer, "found_inf", False):
                return
            if getattr(optimizer, "grad_scale", None) is not None:
                for each in parameters:
                    each.gradient = self._gradient(each.tensor, each.piece)
            update = _Update(optimizer, self._history(optimizer), parameters, self._capture.sites.at(user_lines()))
            if torch._C._current_autograd_node() is None:
                self._finish_updates([update])
            else:
                self._inside_pass.append(update)

    def _finish_updates(self, updates: list[_Update]) -> None:
        self._digest(updates)
        if self._session.is_watched:
            for update in updates:
                update.history.updates += 1
                self._session.after_watched_update(id(update.optimizer), len(self._histories()) or 1)
            return
        self._held_variables = {}
        if updates[0].optimizer is not None:
            self._held_modules = []
        layers, variables = self._variables()
        entries = [self._count_and_describe(update, layers, variables) for update in updates]
        snapshot = self._snapshot(layers, variables)
        histories = self._histories() or [updates[0].history]
        snapshot.fields["optimizers"] = [{"made": each.made, "updates": each.updates} for each in histories]
        self._held_modules, self._held_variables = self._modules.alive(), variables
        self._capture.differentiated.clear()
        self._capture.without_differences.clear()
        self._capture.sites.forget_old()
        skipping = self._session.skipping
        for update, entry in zip(updates, entries, strict=True):
            self._session.after_update(id(update.optimizer), entry, snapshot, len(histories))
        if self._session.skipping < skipping:
            self._capture.memory.take_real_values()

    def _histories(self) -> list[_OptimizerHistory]:
        return [each for each in self._optimizers.values() if not each.is_inner and (each.made or each.updates)]

    def _digest(self, updates: list[_Update]) -> None:
        digest, tensors = self._session.digest, [each for each, _ in self._by_hand_sums.values()]
        self._by_hand_sums = {}
        for update in updates:
            digest.note_settings(next(iter(update.history.settings), {}))
            digest.give("groups", update.history.made, map(repr, update.history.settings[1:]))
            groups = [] if update.optimizer is None else update.optimizer.param_groups
            tensors += [each for group in groups for each in group["params"] if each.requires_grad]
        buffers = [each for module in self._modules.alive() for each in vars(module).get("_buffers", {}).values()]
        tensors += [each for each in buffers if isinstance(each, torch.Tensor) and each.numel() < _LARGE_BUFFER]
        digest.note_bits(sum(bit_sum(each) for each in map(unwrapped, tensors) if has_memory(each)))

    def _restart(self, traces: bool) -> None:
        capture = self._capture
        with capture.aside():
            capture.in_lull = False
            capture.memory.forget_all()
            capture.differentiated.clear()
            capture.without_differences.clear()
            self._trained, self._gradients, self._held_variables = {}, [], {}
            if not traces:
                return
            capture.memory.catch_up(Site())
            self._first_forward = self._session.trace.count
            for tensor, entry in self._variables()[1].values():
                self._session.note("held", {"name": entry["name"], "value": self._read(tensor)})
                for optimizer in self._optimizers:
                    for slot, each in _slots(optimizer, tensor).items():
                        self._session.note(
                            "held", {"name": entry["name"], "slot": str(slot), "value": self._read(each)}
                        )

    def _count_and_describe(self, update: _Update, layers: Json, variables: dict[int, tuple[Any, Json]]) -> Json:
        history = update.history
        history.updates += 1
        # One that keeps no state of its own only hands the work on.
        optimizer = history.inner if history.inner is not None and not update.optimizer.state else update.optimizer
        return {
            "class": "" if optimizer is None else type(optimizer).__name__,
            "site": update.site,
            "count": history.updates,
            **{name: getattr(history, name) for name in ("made", "loaded", "schedulers", "scheduled")},
            "written": dict(history.written),
            "parameters": [self._describe(optimizer, each, layers, variables) for each in update.parameters],
        }

    def _snapshot(self, layers: Json, variables: dict[int, tuple[Any, Json]]) -> Snapshot:
        pieces = flat_pieces(self._modules.alive())
        state = [
            self._with_value(tensor, piece, {**entry, **self._owner(piece, layers)})
            for key, (tensor, entry) in variables.items()
            for piece in pieces.get(key, [_WHOLE])
        ]
        alive = [self._session.observe(*each, self._capture.backend) for each in self._capture.memory.alive()]
        return Snapshot({"layers": layers, "variables": state}, alive)

    def _tail(self) -> Snapshot:
        if not self._session.outputs.is_open:
            self._capture.wake()
        with self._capture.aside():
            layers, variables = self._variables()
            loose = {
                key: (each, dict(entry)) for key, (each, entry) in self._held_variables.items() if "layer" not in entry
            }
            if self._session.outputs.is_open:
                optimizers = [{"made": each.made, "updates": 0} for each in self._histories()]
                return Snapshot(
                    {
                        "layers": layers | self._capture.session.outputs.layers,
                        "variables": [],
                        "optimizers": optimizers,
                    },
                    [],
                )
            return self._snapshot(layers, loose | variables)

    def _variables(self) -> tuple[Json, dict[int, tuple[Any, Json]]]:
        layers: Json = dict(self._loaders.described)
        variables: dict[int, tuple[Any, Json]] = {}
        for path, module in self._modules.named():
            number = self._modules.history(module).number
            layers[str(number)] = self._modules.describe(path, module)
            for role, members in zip(("parameter", "buffer"), keras_layers.tensors_of(module), strict=True):
                for name, tensor in members.items():
                    if tensor is None or tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
                        continue
                    for suffix, part in held_by(tensor).items():
                        # A subclass's largest tensor stands for it, and the others, such as scales, are buffers.
                        held, own_role, suffix = (
                            (tensor, role, "") if part is unwrapped(tensor) else (part, "buffer", suffix)
                        )
                        entry = {"name": f"{path}/{name}{suffix}", "role": own_role, "layer": number}
                        variables.setdefault(id(held), (held, {**entry, "axes": conventions.axes_of(module, part)}))
        return layers, variables

    def _owner(self, piece: Piece, layers: Json) -> Json:
        if piece.module is None:
            return {}
        number = self._modules.history(piece.module).number
        return {"name": f"{layers[str(number)]['path']}/{piece.name}", "layer": number}

    def _with_value(self, tensor: Any, piece: Piece, entry: Json) -> Json:
        value = self._observe(piece.take(tensor))
        if (placement := piece.placement(tensor)) is not None:
            entry["placement"] = placement
        if entry["role"] == "parameter" and (start := self._start(tensor, piece)):
            entry["start"] = start
        first = max(self._first_forward or 0, self._session.first_unsent)
        # Data is first saved when it is first read, which is no change unless it was there before.
        is_given = value.node.op == "@data" and (
            value.node.extra["origin"]["what"] != "unseen" or first == self._first_forward
        )
        is_new = value.node.number >= first and not is_given and value.node.op != "part"
        entry.update(value=value, changed=is_new, frozen=entry["role"] == "parameter" and not tensor.requires_grad)
        return entry

    def _describe(
        self, optimizer: Any, parameter: _Parameter, layers: Json, variables: dict[int, tuple[Any, Json]]
    ) -> Json:
        key = id(parameter.tensor)
        if key not in variables:
            if key not in self._unnamed:
                name = names_in_script().get(key, "")
                self._unnamed[key] = (
                    name if name and name not in self._unnamed.values() else f"tensor{len(self._unnamed)}"
                )
            variables[key] = parameter.tensor, {"name": self._unnamed[key], "role": "parameter"}
            variables[key][1]["axes"] = conventions.axes_of(None, parameter.tensor)
        slots = {} if optimizer is None else _slots(optimizer, parameter.tensor)
        piece, gradient = parameter.piece, parameter.tensor.grad
        placed = {"gradient": gradient, **{f"slots/{name}": each for name, each in slots.items()}}
        return {
            "name": {**variables[key][1], **self._owner(piece, layers)}["name"],
            "placements": {name: found for name, each in placed.items() if (found := piece.placement(each))},
            "before": parameter.before,
            "gradient": parameter.gradient,
            "slots": {str(name): self._observe(piece.take(each)) for name, each in slots.items()},
            "settings": parameter.settings,
            "conventions": parameter.conventions,
        }

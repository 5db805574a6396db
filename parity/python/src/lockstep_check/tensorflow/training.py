"""Turns a script's losses and updates into the entries of a turn."""

import atexit
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from ..session import Session, Snapshot
from ..sources import USER, classify
from ..trace import Json, Site, Value
from .arrays import checksum
from .backend import read_variable
from .capture import Capture
from .kernels import Kernel
from .values import Variable


@dataclass
class OptimizerHistory:
    kind: str = ""
    made: tuple[str, ...] = ()
    loaded: tuple[str, ...] = ()
    # The lines that made its schedule, and those that last set its rate.
    schedulers: tuple[str, ...] = ()
    scheduled: tuple[str, ...] = ()
    updates: int = 0
    # One that Keras made from a name, or that another one wraps, counts only once it has updated.
    expected: bool = True


@dataclass
class Parameter:
    variable: Variable
    before: Value
    gradient: Value | None = None
    slots: dict[str, Variable] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    conventions: Json = field(default_factory=dict)


def parts_of(gradient: Any) -> tuple[Any, Any]:
    """A gradient's values, and their rows if it is sparse."""
    return (gradient.values, gradient.indices) if isinstance(gradient, tf.IndexedSlices) else (gradient, None)


def dense(capture: Capture, values: Any, rows: Any, variable: Variable, site: Site) -> Value | None:
    if values is not None and rows is not None:
        kernel = Kernel.of("UnsortedSegmentSum", {"T": values.dtype, "Tindices": rows.dtype}, 1)
        (values,) = capture.run(kernel, [values, rows, tf.constant(variable.shape[0])], site._replace(stage="backward"))
    return None if values is None else capture.observe(capture.value(values, site), values)


def names_in_script() -> dict[int, str]:
    """What the user's frames call each object, by its identity. Outer frames win."""
    scopes, frame = [], sys._getframe(1)
    while frame.f_back is not None:
        frame = frame.f_back
        if classify(frame.f_code.co_filename)[0] == USER:
            scopes.append(frame.f_locals)
    scopes.append(vars(sys.modules["__main__"]))
    return {id(value): name for scope in scopes for name, value in reversed(list(scope.items())) if name != "self"}


class Training:
    def __init__(self, session: Session, capture: Capture) -> None:
        self._session = session
        self._capture = capture
        self.optimizers: weakref.WeakKeyDictionary[Any, OptimizerHistory] = weakref.WeakKeyDictionary()
        # Gives a turn's "layers", and the entries of their variables.
        self.layers: Callable[[], tuple[Json, dict[Variable, Json]]] = lambda: ({}, {})
        self.framework = f"TensorFlow {tf.__version__}"
        # The loss that an optimizer has just scaled, and what that became.
        self.scaled: tuple[Any, Any] = (None, None)
        # Without an optimizer: the variables that have had a gradient since the last update.
        self._trained: dict[Variable, Parameter] = {}
        self._by_hand = OptimizerHistory()
        self._first_forward: int | None = None
        self._unnamed: weakref.WeakKeyDictionary[Variable, str] = weakref.WeakKeyDictionary()
        # What follows the last update is seen at exit, when the script may have let go of its model.
        self._last_state: tuple[Json, dict[Variable, Json], list[Any]] = {}, {}, []
        self._updated: weakref.WeakKeyDictionary[Variable, list[tuple[str, Variable]]] = weakref.WeakKeyDictionary()
        self._holding = False
        self._held: Callable[[], None] | None = None
        # How many nodes the digest has had.
        self._digested = 0
        capture.on_forward = self._note_forward
        capture.session.outputs.has_optimizer = lambda: any(each.expected for each in self.optimizers.values())
        if session.backend is None:
            session.identity, session.snapshot = self._identity, self._tail
        # Registered last, so it runs before the session sends its last turn.
        atexit.register(self._look_for_update)

    def variable_of(self, source: Any) -> Variable | None:
        """Of Keras's or TensorFlow's variable. A mirrored one stands for the present replica's copy, or the first."""
        stored = source if isinstance(source, tf.Variable) else getattr(source, "_value", None)
        if isinstance(stored, tf.distribute.DistributedValues):
            stored = stored._get_on_device_or_primary()
        handle = getattr(stored, "_handle", None)
        return self._capture.values.variable(handle) if hasattr(handle, "_numpy") else None

    def unscaled(self, loss: Any) -> Any:
        (unscaled, scaled), self.scaled = self.scaled, (None, None)
        return unscaled if loss is scaled else loss

    def value(self, variable: Variable) -> Value:
        if variable.trainable:
            self._capture.current(variable, variable.written)
        return self._capture.values.value(variable.known, variable.written)

    def observed(self, variable: Variable) -> Value:
        if not variable.exists or not self._capture.follows_ops:
            return self.value(variable)
        self._capture.values.verify(variable, real := variable.read(), variable.written)
        return self._capture.observe(self.value(variable), real)

    def begin_update(self, history: OptimizerHistory) -> None:
        self._release()
        session = self._session
        session.backend, session.identity, session.snapshot = self._capture.backend, self._identity, self._tail
        session.restart = self._restart
        self._counting_skips(lambda: session.before_update(id(history)))

    def _counting_skips(self, send: Callable[[], None]) -> None:
        skipping = self._session.skipping
        send()
        if skipping and not self._session.skipping:
            self._capture.values.take_real_values()

    def note_loss(self, entry: Json, gradients: Sequence[tuple[Variable, Value | None]]) -> None:
        self._release()
        self._session.note("losses", entry)
        self._session.digest.note_loss(float(entry["real"]))
        if not any(each.expected or each.updates for each in self.optimizers.values()):
            self._trained |= {each: Parameter(each, self.observed(each), value) for each, value in gradients if value}
            self._capture.on_forward = self._note_forward

    @contextmanager
    def holding_last_update(self) -> Iterator[None]:
        """Lets the audit of a function join the turn of the update that the function made."""
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
        self._release()

    def _release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            held()

    def _note_forward(self) -> None:
        self._capture.on_forward = None
        if self._first_forward is None:
            self._first_forward = self._session.trace.count
        self._look_for_update()

    def _look_for_update(self) -> None:
        """An update by hand is over when the next forward pass finds that the parameters have changed."""
        with self._capture.aside():
            changed = [each for each in self._trained.values() if self.value(each.variable) is not each.before]
            if changed:
                parameters, self._trained = list(self._trained.values()), {}
                self.begin_update(self._by_hand)
                self.finish_update(self._by_hand, parameters, changed[0].variable.written)
                # All that follows such an update has been seen with it.
                self.begin_update(self._by_hand)

    def finish_update(self, history: OptimizerHistory, parameters: Sequence[Parameter], site: Site) -> None:
        self._release()
        history.updates += 1
        self._trained = {}
        self._last_state = {}, {}, []
        self._digest_nodes(self._session.trace.count)
        self._session.digest.note_settings(parameters[0].settings if parameters else {})
        layers, variables = self._state()
        update: Json = {"class": history.kind, "site": site, "count": history.updates}
        update |= {name: getattr(history, name) for name in ("made", "loaded", "schedulers", "scheduled")}
        update["parameters"] = [self._describe(each, variables) for each in parameters]
        self._updated.update({each.variable: list(each.slots.items()) for each in parameters})
        snapshot = self._snapshot(layers, variables)
        self._last_state = layers, variables, [each.owner() for each in variables]
        histories = [each for each in self.optimizers.values() if each.expected or each.updates] or [history]
        snapshot.fields["optimizers"] = [{"made": each.made, "updates": each.updates} for each in histories]
        # The script may let go of a variable before the update is sent.
        written = [each for each, entry in variables.items() if entry["changed"]]
        written += [slot for each in parameters for slot in each.slots.values()]
        changed = [(each.handle(), each.dtype) for each in written]

        def send() -> None:
            with self._capture.aside():
                update["checksum"] = sum(checksum(read_variable(*each)) for each in changed)
                self._session.digest.note_bits(update["checksum"])
                if self._session.is_watched:
                    self._session.after_watched_update(id(history), len(histories))
                    # An update by hand shows only in its ops.
                    self._capture.follows_ops = not self._session.wants_only_curves or history is self._by_hand
                    return
                self._counting_skips(lambda: self._session.after_update(id(history), update, snapshot, len(histories)))

        self._held = send
        if not self._holding:
            self._release()

    def _digest_nodes(self, end: int) -> None:
        nodes = self._session.trace.nodes
        for node in nodes[max(len(nodes) - (end - self._digested), 0) :]:
            if "data" not in node.extra:
                given = [each for each in node.attributes.values() if not isinstance(each, list)]
                sources = [each.node.op for each in node.inputs if each.node.number >= self._digested]
                self._session.digest.give(node.op, node.site.lines[:1], given + sources)
            elif node.extra["origin"]["what"] in ("data", "draw"):
                self._session.digest.give(node.op, node.site.lines[:1], [node.extra["data"]["checksum"]])
        self._digested = end

    def _restart(self, traces: bool) -> None:
        """A watched step is traced as any other, so there is nothing to do before one."""
        if not traces:
            return
        with self._capture.aside():
            self._capture.values.take_real_values()
            self._trained = {}
            for variable, entry in self._last_state[1].items():
                self._session.note("held", {"name": entry["name"], "value": self.value(variable)})
                for name, slot in self._updated.get(variable, ()):
                    self._session.note("held", {"name": entry["name"], "slot": name, "value": self.value(slot)})
            self._digested = self._first_forward = self._session.trace.count

    def _state(self) -> tuple[Json, dict[Variable, Json]]:
        layers, variables = self.layers()
        loose = {each: name for each, name in self._unnamed.items() if each.owner() is not None}
        return layers, variables | {each: {"name": name, "role": "parameter"} for each, name in loose.items()}

    def _snapshot(self, layers: Json, variables: dict[Variable, Json]) -> Snapshot:
        state = [self._with_value(variable, entry) for variable, entry in variables.items()]
        for value, tensor in self._capture.values.real_values():
            if self._session.is_unobserved(value) and (real := tensor()) is not None:
                self._capture.observe(value, real)
        return Snapshot({"layers": layers, "variables": state}, self._capture.values.alive(), self._session.trace.count)

    def _tail(self) -> Snapshot:
        with self._capture.aside():
            if self._session.outputs.is_open:
                optimizers = [{"made": each.made, "updates": 0} for each in self.optimizers.values() if each.expected]
                return Snapshot(
                    {
                        "layers": self.layers()[0] | self._capture.session.outputs.layers,
                        "variables": [],
                        "optimizers": optimizers,
                    },
                    [],
                )
            layers, variables, _ = self._last_state
            return self._snapshot(layers, {each: dict(entry) for each, entry in variables.items()})

    def _identity(self) -> Json:
        threads = tf.config.threading.get_intra_op_parallelism_threads()
        return {"framework": self.framework, "threads": threads, "rank": 0, "ranks": 1}

    def _with_value(self, variable: Variable, entry: Json) -> Json:
        value = self.observed(variable)
        first = max(self._first_forward or 0, self._session.first_unsent)
        is_given = value.node.op == "@real" or (
            value.node.op == "@data" and value.node.extra["origin"]["what"] != "unseen"
        )
        is_new = value.node.number >= first and not is_given and not variable.is_initial
        entry.update(value=value, changed=is_new)
        entry.setdefault("frozen", not variable.trainable)
        return entry

    def _describe(self, parameter: Parameter, variables: dict[Variable, Json]) -> Json:
        variable = parameter.variable
        if variable not in variables and variable not in self._unnamed:
            name = names_in_script().get(id(variable.owner()), "")
            taken = name in ("", *self._unnamed.values())
            self._unnamed[variable] = f"variable{len(self._unnamed)}" if taken else name
            variables[variable] = {"name": self._unnamed[variable], "role": "parameter"}
        return {
            "name": variables[variable]["name"],
            "before": parameter.before,
            "gradient": parameter.gradient,
            "slots": {name: self.observed(each) for name, each in parameter.slots.items()},
            "settings": parameter.settings,
            "conventions": parameter.conventions,
        }

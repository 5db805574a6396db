"""Groups a script's updates into turns, sends each to the checker, and replays for it until it says to go on."""

import atexit
import ctypes
import json
import os
import random
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from . import sources
from .arrays import FORMATS
from .audit import Auditor
from .backend import Backend
from .digest import Digest
from .outputs import Limits, Outputs
from .repeats import Repeats, Trial
from .replay import replay
from .seeds import Seeds
from .shared_replay import Peers, replay_together
from .trace import Json, Node, Site, Trace, Value, roles_in

PROTOCOL = 4
_MOST_PREDICTIONS = 8
_FEW_WEIGHTS = 10**7
# In seconds. A shorter one has not taken much memory.
_LONG_REPLAY = 1


@dataclass
class Settings:
    # A private folder, with the checker's socket and the files of tensors.
    folder: str
    # What the seeds are made from that the script gets where it sets none.
    seed: int
    # How many turns to take unwatched.
    skip: int
    # False runs the script with compilation off.
    compile: bool
    # Whether to note what finite differences need.
    differences: bool
    # For this side's ranks to meet at. With 0 they keep their own.
    port: int
    # The fields of an `Auditor`.
    audit: dict[str, float]
    # The folder that the check was started in.
    root: str = "."
    # If not 0, each float that goes into Python is moved by this share, to show what depends on those.
    nudge: float = 0
    # Whether all numbers that go from a model into Python are changed grossly, to show whether any comes back.
    scrambles: bool = False
    # How many turns, after those to skip, are only watched.
    watch: int = 0
    # The fields of `outputs.Limits`.
    outputs: Json = field(default_factory=dict)
    # If the check asks whether the script repeats itself: the fields of `repeats.Trial`.
    repeats: Json | None = None
    # A folder that both sides share, with a second name for each large tensor's file. By default it is `folder`.
    pool: str | None = None
    # The device that replays run on.
    replay_on: str = "cpu"
    # Whether the turns are saved, to be replayed where only the framework's own ops are known.
    is_captured: bool = False


@dataclass
class Snapshot:
    """What an adapter knows at the end of an update."""

    # The fields of the turn that only the latest snapshot gives, such as "variables" and "layers".
    fields: Json
    # The values that the script can still reach, which later turns may use.
    alive: list[Value]
    # How many nodes there were when it was taken, if more have come since.
    end: int | None = None


@dataclass
class _Pending:
    end: int = 0
    snapshot: Snapshot | None = None
    optimizers: set[object] = field(default_factory=set)
    lists: dict[str, list[Json]] = field(default_factory=dict)


def _release_memory() -> None:
    """The C library keeps what has been freed, which the other side needs while this one waits."""
    ctypes.CDLL(None).malloc_trim(0)


def _is_sketch(item: Any) -> bool:
    return isinstance(item, dict) and "squares" in item


def _values_in(item: Any) -> Iterator[Value]:
    if isinstance(item, Value):
        yield item
    elif isinstance(item, dict | list | tuple) and not isinstance(item, Site) and not _is_sketch(item):
        for part in item.values() if isinstance(item, dict) else item:
            yield from _values_in(part)


class Session:
    """A turn ends when every optimizer has updated, or else with the last update before one of them repeats.

    A turn without an update is a *tail*: what the script has done since its last one. It is sent when the script ends,
    or, if the checker has asked for it, in place of the next update. Of a turn that is only *watched*, nothing is sent
    but its digest. A script that never updates has a single turn, with its outputs.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        sources.root = Path(settings.root).resolve()
        self.trace = Trace()
        self.pool = Path(settings.pool or settings.folder)
        # The adapter sets these before its first update.
        self.backend: Backend | None = None
        self.identity: Callable[[], Json] = dict
        self.snapshot: Callable[[], Snapshot] = lambda: Snapshot({}, [])
        # Has all that exists count as data from here on, with `True` because a trace begins.
        self.restart: Callable[[bool], None] = lambda _: None
        # Joins the job's other ranks, given this one's number, their count and a file to meet at.
        self.meet: Callable[[int, int, str], Peers] | None = None
        # If any op has run on kernels that a replay does not have: the relative step in which those round f32.
        self.ulp_elsewhere = FORMATS["float32"].ulp if settings.is_captured else 0.0
        # Each adapter's, whether or not the script trains with it.
        self.backends: dict[str, Backend] = {}
        self.repeats = None if settings.repeats is None else Repeats(Trial(**settings.repeats), settings.folder)
        self.seeds = Seeds(settings.seed, self.repeats)
        self.digest = Digest()
        self.outputs = Outputs(Limits(**settings.outputs))
        self._to_watch = settings.watch
        # An adapter may do without nodes while this is off.
        self.is_tracing = not (settings.watch and not settings.skip)
        # The sides have diverged, so that only their losses and settings still matter.
        self.wants_only_curves = False
        self._noise = random.Random(0)
        # Whether a float has gone into Python, from where it may come back rounded.
        self.has_exported = False
        self._lock = threading.RLock()
        self._wants_tail = False
        self._has_stepped = False
        self.skipping = settings.skip
        self._lists: dict[str, list[Json]] = {}
        self._pending = _Pending()
        self.first_unsent = 0
        self._files = 0
        self._announced = False
        self._channel: Any = None
        self._process = os.getpid()
        atexit.register(self._finish)
        os.register_at_fork(after_in_child=self._start_anew)

    @property
    def is_watched(self) -> bool:
        return self._to_watch > 0 and not self.skipping

    def nudge(self) -> float:
        """The factor for a float that goes into Python."""
        return 1 + (self._noise.uniform(-0.5, 0.5) if self.settings.scrambles else self.settings.nudge)

    def _start_anew(self) -> None:
        self._channel, self._lock = None, threading.RLock()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around all that an adapter does. It keeps other threads out, and our errors from reaching the script."""
        with self._lock:
            try:
                yield
            except Exception as error:
                self.fail(self._reason_for(error))

    def _reason_for(self, error: Exception) -> str:
        first_line = str(error).partition("\n")[0]
        if isinstance(error, MemoryError) or (self.backend is not None and self.backend.is_out_of_memory(error)):
            return f"there is too little memory to replay it in f64, which takes several times its own: {first_line}"
        if isinstance(error, OSError):
            return f"cannot keep the run's tensors in {self.settings.folder}: {error}"
        here = Path(__file__).parent
        ours = [each for each in traceback.extract_tb(error.__traceback__) if here in Path(each.filename).parents]
        place = f"{Path(ours[-1].filename).relative_to(here)}:{ours[-1].lineno}"
        during = "".join(f", while it watched {line}" for line in sources.user_lines()[:1])
        return f"the checker has a fault of its own at {place}{during}: {type(error).__name__}: {first_line}"

    def auditor(self, backend: Backend) -> Auditor:
        return Auditor(backend, **self.settings.audit)

    def is_unobserved(self, value: Value) -> bool:
        node = value.node
        is_new = node.number >= self.first_unsent and value.output not in (node.observed or ())
        return is_new and node.op != "@data" and not self.skipping and not self.is_watched

    def observe(self, value: Value, tensor: Any, backend: Backend) -> Value:
        """Saves what the real run has for a value, so that the checker can hold its replays against that."""
        if self.is_unobserved(value):
            value.node.observed = {**(value.node.observed or {}), value.output: backend.save(tensor)}
        return value

    def as_compiled(self, value: Value, tensor: Any, backend: Backend) -> Value:
        """The value of a compiled graph's result that has other bits than the graph's ops gave one by one."""
        outputs = [value.node.outputs[value.output]]
        (made,) = self.trace.add("@real", [value], outputs, value.node.site, traits=["identity"])
        made.differentiable = value.differentiable
        return self.observe(made, tensor, backend)

    def new_file(self) -> str:
        self._files += 1
        return str(Path(self.settings.folder, f"{os.getpid()}-{self._files}.tensor"))

    def note_framework(self, name: str) -> None:
        """Lets the checker say why a script took no step."""
        Path(self.settings.folder, f"imported-{name}").touch()

    def note(self, field_name: str, entry: Json) -> None:
        """Adds to one of the turn's lists, such as "losses" or "events". An entry may hold `Value`s and a "site"."""
        self._lists.setdefault(field_name, []).append(entry)

    def note_prediction(self, inputs: list[Value], value: Value | None, weights: int, bits: int, site: Site) -> None:
        """Of a call of a model without gradients."""
        if len(self._lists.get("predictions", ())) < _MOST_PREDICTIONS:
            self.note("predictions", {"inputs": inputs, "value": value, "weights": weights, "bits": bits, "site": site})

    def announce(self, weights: int, weight_bytes: int, trained: int) -> None:
        """Tells the checker how large the models are before their tensors are saved, if that can matter."""
        if weights > _FEW_WEIGHTS and self.backend is not None and not self.is_watched:
            self._announced = True
            self._send({"size": {"weights": weights, "bytes": weight_bytes, "trained": trained}})
            self._serve()

    def only_replay(self, framework: str) -> None:
        """For a process that has no script."""
        self.backend = self.backends[framework]
        with self.watching():
            self._send({"turn": {"rank": 0, "ranks": 1}})
            self._serve()

    def fail(self, reason: str) -> NoReturn:
        self._send({"error": reason})
        os._exit(2)

    def before_update(self, optimizer: object) -> None:
        if optimizer in self._pending.optimizers:
            self._end_turn()
        if self._wants_tail:
            self._send_tail(False)

    def after_update(self, optimizer: object, update: Json, snapshot: Snapshot, optimizer_count: int) -> None:
        self.note("updates", update)
        self._add_to_turn(snapshot)
        self._count_update(optimizer, optimizer_count)

    def after_watched_update(self, optimizer: object, optimizer_count: int) -> None:
        self._discard()
        # Any update of the last watched turn may be its last.
        self.is_tracing = self._to_watch == 1
        if self.is_tracing:
            self.restart(True)
        self._count_update(optimizer, optimizer_count)

    def _discard(self) -> None:
        nodes, self.trace.nodes = self.trace.nodes, []
        self._remove(nodes)
        self.first_unsent, self._lists = self.trace.count, {}

    def _remove(self, nodes: list[Node]) -> None:
        for node in nodes:
            node.inputs = ()
            for file in node.files():
                Path(file).unlink()

    def _count_update(self, optimizer: object, optimizer_count: int) -> None:
        self.digest.seal()
        self.outputs.note_update()
        self._pending.optimizers.add(optimizer)
        if len(self._pending.optimizers) >= optimizer_count:
            self._end_turn()

    def _add_to_turn(self, snapshot: Snapshot) -> None:
        pending = self._pending
        pending.end, pending.snapshot = snapshot.end or self.trace.count, snapshot
        for name, entries in self._lists.items():
            pending.lists.setdefault(name, []).extend(entries)
        self._lists = {}

    def _send_tail(self, has_ended: bool) -> None:
        if has_ended:
            self.digest.seal()
        if not self.is_watched:
            # The losses and numbers since the last update are those of a step that is not judged.
            self._lists = {name: each for name, each in self._lists.items() if name in ("events", "predictions")}
            snapshot = self.snapshot()
            snapshot.fields.update(updates=[], optimizers=[])
            self._add_to_turn(snapshot)
        self._end_turn({"ended": has_ended, "tail": True})

    def send_outputs(self, has_ended: bool) -> None:
        """The one turn of a script that has not trained."""
        outputs, snapshot = self.outputs, self.snapshot()
        self._lists = {name: each for name, each in self._lists.items() if name in ("events", "audits", "reads")}
        # The results of ops that cannot be replayed, such as quantized layers, show where a difference grows.
        opaque = [each for each in self.trace.nodes if each.extra.get("origin", {}).get("what") == "opaque"]
        snapshot.fields.update(updates=[], outputs=outputs.entries, opaque=[Value(each, 0) for each in opaque])
        self._add_to_turn(snapshot)
        outputs.is_open = False
        self._end_turn({"ended": has_ended and not outputs.is_cut_short})
        self._has_stepped = False

    def _finish(self) -> None:
        if os.getpid() != self._process:
            return
        with self.watching():
            if self._pending.optimizers:
                self._end_turn()
            if hasattr(sys, "last_value"):
                return
            if self._has_stepped:
                self._send_tail(True)
            elif self.outputs.entries and self.outputs.is_open and not self.skipping and not self.is_watched:
                self.send_outputs(True)

    def _end_turn(self, more: Json | None = None) -> None:
        pending, self._pending = self._pending, _Pending()
        was_watched = self.is_watched
        turn = {**(more or {}), **self.identity(), "protocol": PROTOCOL, "digest": self.digest.take()}
        turn.update({"watched": True} if was_watched else self._take_turn(pending))
        self._has_stepped = not self.skipping
        message = {"skipped": self.identity()} if self.skipping else {"turn": turn}
        self.skipping = max(self.skipping - 1, 0)
        if self._announced and not was_watched:
            _release_memory()
        self._send(message)
        self._serve()
        for file in [] if was_watched else list(self.pool.glob("*.pooled")):
            with suppress(FileNotFoundError):
                if file.stat().st_nlink == 1:
                    file.unlink()
        if self.is_watched and not was_watched:
            self._discard()
            self.is_tracing = False
            self.restart(False)

    def _take_turn(self, pending: _Pending) -> Json:
        assert pending.snapshot is not None
        turn = {**pending.lists, **pending.snapshot.fields, "alive": pending.snapshot.alive}
        needed, unused = self.trace.take(pending.end, _values_in(turn))
        self._remove(unused)
        encoded = {} if self.skipping else self._encode(turn, needed)
        self.first_unsent = pending.end
        # Values that live on must not keep the turn's whole graph alive.
        for node in needed:
            node.inputs = ()
        return encoded

    def _encode(self, turn: Json, nodes: list[Node]) -> Json:
        sites: dict[Site, int] = {}
        for entries in turn.values():
            for entry in entries if isinstance(entries, list) else ():
                if isinstance(entry, dict) and "site" in entry:
                    entry["site"] = sites.setdefault(entry["site"], len(sites))
        turn["nodes"] = [
            {
                "number": node.number,
                "op": node.op,
                "inputs": node.inputs,
                "outputs": node.outputs,
                "site": sites.setdefault(node.site, len(sites)),
                "attributes": node.attributes,
                **({"roles": roles} if (roles := roles_in(node.attributes)) else {}),
                **({"observed": node.observed} if node.observed and node.number >= self.first_unsent else {}),
                **({"carried": True} if node.number < self.first_unsent else {"call": node.call, **node.extra}),
            }
            for node in nodes
        ]
        turn["sites"] = [{**site._asdict(), "text": "".join(map(sources.code_at, site.lines[:1]))} for site in sites]
        turn.update(ulp_elsewhere=self.ulp_elsewhere, exported=self.has_exported, unseeded=self.seeds.used())
        turn["packages"] = sources.package_versions()
        return {**turn, **({} if self.repeats is None else {"repeats": self.repeats.findings()})}

    def _send(self, message: Json) -> None:
        if self._channel is None:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(None)
            # A socket's path may have only about a hundred letters.
            connection.connect(f"/proc/self/fd/{os.open(self.settings.folder, os.O_PATH)}/socket")
            self._channel = connection.makefile("rwb")
        sys.stdout.flush()
        text = json.dumps(message, separators=(",", ":"), allow_nan=False, default=lambda value: value.reference)
        self._channel.write(text.encode() + b"\n")
        self._channel.flush()

    def _serve(self) -> None:
        assert self.backend is not None
        while line := self._channel.readline():
            request = json.loads(line)
            if "replay" not in request:
                self._wants_tail = request.get("tail", self._wants_tail)
                self._to_watch = request.get("watch", self._to_watch)
                self.wants_only_curves = request.get("curves", False)
                return
            start = time.monotonic()
            if "meeting" in request and self.meet is not None:
                peers = self.meet(self.identity()["rank"], self.identity()["ranks"], request["meeting"])
                reply = replay_together(self.backend, request["replay"], peers)
            else:
                reply = replay(self.backend, request["replay"])
            if time.monotonic() - start > _LONG_REPLAY:
                _release_memory()
            self._send(reply)
        # The checker has gone, and the script must not go on to train for days.
        os._exit(2)

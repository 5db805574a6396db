"""Groups a script's updates into turns, sends each to the checker, and replays for it until it says to go on."""

import atexit
import json
import os
import socket
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from . import sources
from .replay import Backend, replay
from .trace import Json, Node, Site, Trace, Value


@dataclass
class Settings:
    # A private folder, with the checker's socket and the files of tensors.
    folder: str
    seed: int
    # How many turns to take unwatched.
    skip: int
    # False runs the script with compilation off.
    compile: bool
    # Whether to note what finite differences need.
    differences: bool
    # For this side's ranks to meet at.
    port: int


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


def _values_in(item: Any) -> Iterator[Value]:
    if isinstance(item, Value):
        yield item
    elif isinstance(item, dict | list | tuple) and not isinstance(item, Site):
        for part in item.values() if isinstance(item, dict) else item:
            yield from _values_in(part)


class Session:
    """A turn ends when every optimizer has updated, or else with the last update before one of them repeats."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.trace = Trace()
        # The adapter sets these before its first update.
        self.backend: Backend | None = None
        self.identity: Callable[[], Json] = dict
        self.skipping = settings.skip
        self._lists: dict[str, list[Json]] = {}
        self._pending = _Pending()
        self.first_unsent = 0
        self._sent_files: set[str] = set()
        self._files = 0
        self._channel: Any = None
        self._process = os.getpid()
        atexit.register(self._finish)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_channel", None))

    def new_file(self) -> str:
        self._files += 1
        return str(Path(self.settings.folder, f"{os.getpid()}-{self._files}.tensor"))

    def note_framework(self, name: str) -> None:
        """Lets the checker say why a script took no step."""
        Path(self.settings.folder, f"imported-{name}").touch()

    def note(self, field_name: str, entry: Json) -> None:
        """Adds to one of the turn's lists, such as "losses" or "events". An entry may hold `Value`s and a "site"."""
        self._lists.setdefault(field_name, []).append(entry)

    def fail(self, reason: str) -> NoReturn:
        self._send({"error": reason})
        os._exit(2)

    def before_update(self, optimizer: object) -> None:
        if optimizer in self._pending.optimizers:
            self._end_turn()

    def after_update(self, optimizer: object, update: Json, snapshot: Snapshot, optimizer_count: int) -> None:
        self.note("updates", update)
        pending = self._pending
        pending.end, pending.snapshot = snapshot.end or self.trace.count, snapshot
        pending.optimizers.add(optimizer)
        for name, entries in self._lists.items():
            pending.lists.setdefault(name, []).extend(entries)
        self._lists = {}
        if len(pending.optimizers) >= optimizer_count:
            self._end_turn()

    def _finish(self) -> None:
        if self._pending.optimizers and os.getpid() == self._process:
            self._end_turn()

    def _end_turn(self) -> None:
        pending, self._pending = self._pending, _Pending()
        assert pending.snapshot is not None
        turn = {**pending.lists, **pending.snapshot.fields, "alive": pending.snapshot.alive}
        needed, unused = self.trace.take(pending.end, _values_in(turn))
        for node in unused:
            if "data" in node.extra:
                Path(node.extra["data"]["file"]).unlink()
        message = {"skipped": self.identity()} if self.skipping else {"turn": self._encode(turn, needed)}
        self.skipping = max(self.skipping - 1, 0)
        self.first_unsent = pending.end
        # Values that live on must not keep the turn's whole graph alive.
        for node in needed:
            node.inputs = ()
        self._send(message)
        self._serve()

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
                **({"carried": True} if node.number < self.first_unsent else {"call": node.call, **node.extra}),
            }
            for node in nodes
        ]
        turn["sites"] = [site._asdict() for site in sites]
        turn["sources"] = {name: sources.outline(name) for name in sources.user_files - self._sent_files}
        self._sent_files.update(turn["sources"])
        return {**turn, **self.identity()}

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
                return
            try:
                self._send(replay(self.backend, request["replay"]))
            except OSError as error:
                self.fail(f"cannot keep the run's tensors in {self.settings.folder}: {error}")
        # The checker has gone, and the script must not go on to train for days.
        os._exit(2)

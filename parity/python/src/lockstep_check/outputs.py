"""What a script's models give: all that there is to judge if it never trains, and its predictions if it does."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .backend import Backend
from .trace import Json, Site, Value

# Calls without gradients stop being traced once they have read so many bytes, or made so many nodes, for no output.
_IDLE_BYTES = 2**25
_IDLE_NODES = 50_000
# A script that has not trained by so many seconds after its last recorded output is taken to only predict.
_PATIENCE = 30
# So many of a call's arguments and results count, and so many of the classes or tokens that an op picks.
MOST_RESULTS = 4
MOST_CHOICES = 1024


@dataclass
class Limits:
    # The first and the last call that is traced, how many more are watched, and for how long. None is no limit.
    first: int = 1
    traced: int = 5
    watched: int | None = 0
    seconds: float | None = None
    # Whether the script is known to train nothing.
    only_predicts: bool = False


@dataclass
class Outputs:
    """A step is an outermost call of a model, or without models an output."""

    limits: Limits
    entries: list[Json] = field(default_factory=list)
    calls: int = 0
    # The adapter sets this.
    has_optimizer: Callable[[], bool] = lambda: False
    # As they were when a model first ran, since a script may have let go of them by its end.
    layers: Json = field(default_factory=dict)
    # Until the first update.
    is_open: bool = True
    # Whether tracing has stopped at some time, and when recording did.
    has_gap: bool = False
    _closed_at: float | None = None
    _watched_since: float | None = None
    # The calls without gradients in a row, and the bytes that had been saved after the first.
    _in_a_row: int = 0
    _saved: int = 0

    @property
    def steps(self) -> int:
        return self.calls or len(self.entries)

    @property
    def is_recording(self) -> bool:
        return self.is_open and self._closed_at is None

    @property
    def is_cut_short(self) -> bool:
        return self._closed_at is not None

    def begin_call(self) -> None:
        if not self.calls:
            # What has left the framework before any model ran is no model's output.
            self.entries, self._closed_at, self._watched_since = [], None, None
        self._count_step()
        self.calls += 1

    def end_call(self, has_gradients: bool, saved: int) -> None:
        self._in_a_row = 0 if has_gradients else self._in_a_row + 1
        self._saved = saved if self._in_a_row <= 1 else self._saved

    def _count_step(self) -> None:
        """Before a further step: stops recording at the limits."""
        limits, now = self.limits, time.monotonic()
        if self.is_recording and self.steps >= limits.traced:
            self._watched_since = self._watched_since or now
            is_late = limits.seconds is not None and now - self._watched_since > limits.seconds
            if is_late or (limits.watched is not None and self.steps >= limits.traced + limits.watched):
                self._closed_at = now

    def takes_export(self) -> bool:
        """Before an export is described. Without models each is a step."""
        if not self.calls:
            self._count_step()
        return self.is_recording

    def is_over(self) -> bool:
        if not self.is_open or self._closed_at is None:
            return False
        waited = time.monotonic() - (self._watched_since or self._closed_at)
        return self.limits.only_predicts or (not self.has_optimizer() and waited > _PATIENCE)

    def may_stop_tracing(self, saved: int, nodes: int) -> bool:
        """After `begin_call`. What may yet feed a loss is traced as long as that is cheap."""
        if self.limits.only_predicts:
            return self.calls > self.limits.traced
        if self._in_a_row < self.limits.traced:
            return False
        if not self.is_open or self.has_optimizer():
            return saved - self._saved > _IDLE_BYTES
        has_output = any(each["role"] in ("export", "decider") and "rows" in each["real"] for each in self.entries)
        return has_output or saved - self._saved > 8 * _IDLE_BYTES or nodes > _IDLE_NODES

    def note_update(self) -> None:
        self.is_open, self.entries, self._in_a_row = False, [], 0

    def describe(self, role: str, tensor: Any, value: Value | None, site: Site, backend: Backend, **more: Any) -> Json:
        """`role` is "export", "decider" (of a class or token), "ranking" (which may decide nothing) or "result"."""
        dtype = backend.format_of(tensor)
        entry = {"role": role, "step": self.calls or len(self.entries) + 1, "site": site, "dtype": dtype, **more}
        entry["real"] = backend.arrays.rows(tensor, "float" in dtype)
        if value is not None and not self.has_gap and max(self.calls, 1) >= self.limits.first:
            entry["value"] = value
        return entry

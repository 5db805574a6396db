"""The recorder: the steps of a run, the window that is kept, and following."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import ArraysBackend
from .backend import Backend, Cell, by_name
from .errors import RecorderError
from .journal import Journal
from .layouts import Array, Flattened, Layout
from .names import Names, nearest, unmatched
from .records import RecordReader, RecordWriter
from .starts import Starts, replacement
from .trees import is_tree, leaves, map_leaves

_DTYPES = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}


class Recorder:
    """Writes a training loop's steps as a record.

        recorder = Recorder("runs/torch", model, optimizer)
        for x, y in loader:
            x, y = recorder.begin(x=x, y=y)
            ...
            recorder.end(loss=loss)

    Args:
        folder: Where the record goes.
        models: A PyTorch module or Keras layer; several by name; or a dictionary of arrays under the keys "param",
            "state" and "opt", which the loop keeps up to date.
        optimizers: One optimizer, or several.
        follow: A record that supplies each step's batch, starting state and applied gradients.
        steps: The steps to record, counted from 1: a number for the first so many, or a range.
        last: Keeps only so many of the latest steps on disk.
        layers: Also records each layer's output, in the order of the calls.
        rename: Replaces the leading parts of paths, as in {"features.0": "conv1"}.
        ignore: Names to leave out; `*` stands for any text.
        layouts: For a tensor's path or "input/NAME", its axes in the record's order; for a layer's path, `Flattened`.
        dtype: What the run computes in, where its weights do not show it: "bfloat16" under `torch.autocast`.
        scenario, options: The Lockstep scenario that this run is a port of, and its options.
        overwrite: Replaces a record that is in the folder.
    """

    def __init__(
        self,
        folder: str | PathLike[str],
        models: Any,
        optimizers: Any = (),
        *,
        follow: str | PathLike[str] | None = None,
        steps: int | range | None = None,
        last: int | None = None,
        layers: bool = False,
        rename: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        layouts: Mapping[str, Sequence[int] | Flattened] | None = None,
        dtype: str | None = None,
        scenario: str = "",
        options: Mapping[str, Any] | None = None,
        overwrite: bool = False,
    ) -> None:
        self._followed = None if follow is None else RecordReader(Path(follow))
        if self._followed and self._followed.folder.resolve() == Path(folder).resolve():
            raise RecorderError(f"{folder} cannot be both followed and written")
        if last is not None and (last < 1 or self._followed):
            raise RecorderError("last must be at least 1, and a run that follows takes steps=range(...) instead")
        if dtype is not None and dtype not in _DTYPES:
            raise RecorderError(f"dtype must be one of {', '.join(map(repr, _DTYPES))}, not {dtype!r}")
        self._dtype = dtype
        self._window = _window(steps, self._followed)
        self._last = last
        self._header = _header(scenario, options, self._followed)
        self._names = Names(rename or {}, ignore, layouts or {})
        self._journal = Journal(self._names, self._followed is not None, self._adopt_new_variables)
        self._step = 0
        self._within_step = False
        self._closed = False
        #: The followed record's state before this step.
        self._before: Mapping[str, Array] = {}
        self._starts = Starts(self._names, self._followed is not None)
        self._backend = _backend(models, optimizers, self._journal, layers)
        if self._followed:
            self._backend.follow(self._followed.header)
        try:
            self._writer = RecordWriter(Path(folder), overwrite)
        except RecorderError:
            self.close()
            raise

    @property
    def done(self) -> bool:
        """Whether the last step to record is over. From then on `begin` and `end` do nothing."""
        return self._closed or (not self._within_step and self._step >= self._window[-1])

    def begin(self, batch: Any = None, /, **inputs: Any) -> Any:
        """Starts a step, and returns the inputs to train on: those given, or the followed record's.

        One keyword gives one value, several a tuple, and a dictionary or another tree one of its kind.
        """
        if batch is not None and (inputs or not is_tree(batch) or type(batch) in (list, tuple)):
            raise RecorderError("begin takes inputs by name, as in begin(x=x, y=y), or one dictionary of them")
        given = inputs if batch is None else batch
        if self._open():
            given = map_leaves(self._input, given, is_leaf=_is_listed_numbers)
        if batch is not None:
            return given if self._journal.active and self._followed else batch
        values = tuple(given.values())
        return values[0] if len(values) == 1 else values

    def batches(self) -> Iterator[dict[str, Any]]:
        """Begins each step of the followed record and yields its inputs, for a loop that has no data of its own."""
        if self._followed is None:
            raise RecorderError("batches() needs a record to follow")
        self._step = max(self._step, self._window[0] - 1)
        while not self.done and self._open():
            names = [name[len("input/") :] for name in self._followed.read(self._step) if name.startswith("input/")]
            yield {name: self._input(name, None) for name in sorted(names)}

    def gradients(self, gradients: Any) -> Any:
        """For plain arrays: records gradients, named as the parameters, and returns those to apply."""
        if not self._journal.active:
            self._journal.stray_update = True
            return gradients

        def exchange(own: str, value: Any) -> Any:
            path = self._names.path(own)
            given = self._journal.gradient(path, self._backend.to_array(value), self._names.layout(path, Layout()))
            return value if given is None else given

        return map_leaves(exchange, gradients)

    def end(self, named: Mapping[str, Any] | None = None, /, **losses: Any) -> None:
        """Ends the step and writes it. Each loss is a scalar, or a list of those that the step computed."""
        if named is not None and not isinstance(named, Mapping):
            raise RecorderError("end takes losses by name, as in end(loss=loss), or one dictionary of them")
        if not self._within_step:
            raise RecorderError("end() without a begin()")
        self._within_step = False
        if not self._journal.active:
            return
        try:
            self._backend.end()
            for name, values in {**(named or {}), **losses}.items():
                for value in values if isinstance(values, list | tuple) else [values]:
                    self._journal.add(f"loss/{name}", self._scalar(name, value), Layout())
            self._write()
        finally:
            self._journal.close()

    def close(self) -> None:
        """Takes the recorder's hooks off the models and optimizers. The record is whole without it."""
        self._closed = True
        self._journal.close()
        self._backend.close()

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> bool:
        if self._within_step:
            raise RecorderError(f"begin() again, but step {self._step} has had no end()")
        self._step += 1
        self._within_step = True
        if self._closed or self._step not in self._window:
            return False
        if self._journal.stray_update and not self._starts.first:
            raise RecorderError(f"an optimizer ran after the end() of step {self._step - 1}; call end() last in a step")
        if self._followed:
            self._before = self._followed.read(self._step - 1)
            self._starts.open(self._backend, self._before)
            if self._starts.first and self._backend.built():
                self._check_names(by_name(self._backend.cells()))
        self._journal.open(self._followed.read(self._step) if self._followed else {})
        self._adopt_new_variables()
        self._backend.begin()
        return True

    def _adopt_new_variables(self) -> None:
        if self._journal.active:
            self._starts.adopt(self._backend)

    def _check_names(self, cells: Mapping[str, Cell]) -> None:
        assert self._followed is not None
        groups = tuple({"param/", "state/"} & {name[: name.find("/") + 1] for name in self._before})

        def wanted(name: str) -> bool:
            return name.startswith(groups) and not self._names.ignored(name)

        left_out = Names({}, self._followed.header.get("ignore", []), {})
        own = {
            name: cell.layout.record_shape(cell.shape)
            for name, cell in cells.items()
            if wanted(name) and not left_out.ignored(name)
        }
        if lines := unmatched(own, {name: array.shape for name, array in self._before.items() if wanted(name)}):
            heading = f"the model does not match {self._followed.folder}; pass rename={{ours: theirs}} or ignore=[...]"
            raise RecorderError("\n  ".join([heading, *lines]))

    def _input(self, name: str, value: Any) -> Any:
        key = f"input/{name}"
        if self._names.ignored(key):
            return value
        own = None if value is None else self._backend.to_array(value)
        if own is not None and own.dtype.kind in "OSU":
            raise RecorderError(f"{key} is a {type(value).__name__}, not numbers; leave it out, or ignore it")
        if self._followed is not None:
            value = self._followed_input(key, value, own)
        elif own is not None:
            self._journal.add(key, own, self._names.layout(key, self._backend.input_layout(own)))
        if self._journal.tensors[key].dtype.kind == "i" and (dtype := self._backend.dtype_of(value)) != "int64":
            self._journal.dtypes[key] = dtype
        return value

    def _followed_input(self, key: str, value: Any, own: Array | None) -> Any:
        assert self._followed is not None
        tensors = self._followed.read(self._step)
        if key not in tensors:
            candidates = nearest(key, [other for other in tensors if other.startswith("input/")])
            raise RecorderError(f"{self._followed.folder} has no {key}; nearest: {candidates}")
        array = self._names.layout(key, self._backend.input_layout(tensors[key])).from_record(tensors[key])
        self._journal.add(key, tensors[key], Layout())
        if own is None:
            dtype = self._followed.dtypes(self._step).get(key, "")
            # Frameworks differ in the integers that they take for labels, but not in their masks and pixels.
            if dtype in ("bool", "uint8") or (dtype and self._followed.header["framework"] == self._backend.framework):
                return self._backend.restore_dtype(array, dtype)
            return self._backend.from_array(array, None)
        if array.ndim != own.ndim:
            raise RecorderError(f"{key} has shape {list(own.shape)} here, {list(array.shape)} in the record")
        self._journal.replaced += replacement(key, Layout().to_record(own), array)
        return self._backend.from_array(array, value)

    def _scalar(self, name: str, value: Any) -> Array:
        array = self._backend.to_array(value)
        if array.size != 1 or array.dtype.kind in "OSU":
            raise RecorderError(f"loss/{name} must be one number, not {array.dtype.name} of shape {list(array.shape)}")
        return array.reshape(()).astype(np.float64 if self._backend.dtype() == "float64" else np.float32)

    def _write(self) -> None:
        cells = by_name(self._backend.cells())
        state = {
            name: cell.layout.to_record(cell.read()) for name, cell in cells.items() if not self._names.ignored(name)
        }
        journal = self._journal
        if self._starts.first:
            self._names.check_all_used()
            if self._followed:
                self._check_names(cells)
            start, replaced = self._starts.before_first_step(cells, state)
            journal.replaced += replaced
            self._write_start(start)
        notes = {
            "layers": [{"output": name} for name in journal.outputs],
            "dtypes": journal.dtypes,
            "replaced": journal.replaced,
            "changed": self._starts.changed,
        }
        self._starts.close(state)
        self._writer.write_step(self._step, state | journal.tensors, notes)
        if self._last is not None:
            self._writer.remove(self._step - self._last - 1)

    def _write_start(self, start: dict[str, Array]) -> None:
        dtype, weight_dtype = self._dtype or self._backend.dtype(), self._backend.weight_dtype()
        self._writer.write_header(
            {
                "producer": f"{self._backend.producer}, {dtype}",
                "framework": self._backend.framework,
                "dtype": _DTYPES.get(dtype, dtype),
                "weight_dtype": _DTYPES.get(weight_dtype, weight_dtype),
                "ignore": self._names.ignore,
                **self._backend.header(),
                **self._header,
            }
        )
        self._writer.write_step(self._step - 1, start, {})


def _is_listed_numbers(value: Any) -> bool:
    """A list of plain numbers is one input, not a tree of them."""
    return type(value) in (list, tuple) and all(np.isscalar(leaf) for _, leaf in leaves(value))


def _window(steps: int | range | None, followed: RecordReader | None) -> range:
    window = range(1, steps + 1) if isinstance(steps, int) else range(1, sys.maxsize) if steps is None else steps
    if not isinstance(window, range) or not window or window.start < 1 or window.step != 1:
        raise RecorderError(f"steps must be a positive number, or a range of consecutive steps from 1 on, not {steps}")
    if followed is None:
        return window
    shared = range(max(window.start, followed.steps.start), min(window.stop, followed.steps.stop))
    if not shared:
        raise RecorderError(f"{followed.folder} holds steps {followed.steps[0]} to {followed.steps[-1]}, not {window}")
    return shared


def _header(scenario: str, options: Mapping[str, Any] | None, followed: RecordReader | None) -> dict[str, Any]:
    inherited = followed.header if followed else {}
    header = {
        "scenario": scenario or inherited.get("scenario", ""),
        "options": inherited.get("options", {}) if options is None else dict(options),
        "follows": followed is not None,
    }
    try:
        json.dumps(header, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise RecorderError(f"options must be plain numbers, lists and text: {error}") from error
    return header


def _backend(models: Any, optimizers: Any, journal: Journal, layers: bool) -> Backend:
    """Chooses by the objects' classes, so that no framework is imported that the user has not imported."""
    optimizers = [optimizer for _, optimizer in leaves(optimizers)]
    given = list(leaves(models))
    packages = {base.__module__.partition(".")[0] for _, model in given for base in type(model).__mro__}
    if "keras" in packages:
        from .keras_backend import KerasBackend

        return KerasBackend(given, optimizers, journal, layers)
    if "torch" in packages:
        from .torch_backend import TorchBackend

        return TorchBackend(given, optimizers, journal, layers)
    if optimizers or layers:
        raise RecorderError("optimizers and layers=True need PyTorch modules or Keras layers as the models")
    return ArraysBackend(models, journal.names)

"""A record's folder: `run.json` and one safetensors file per step."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from .errors import RecorderError
from .layouts import Array

FORMAT = 1


def _step_file(folder: Path, step: int) -> Path:
    return folder / f"step-{step:06}.safetensors"


def _steps_in(folder: Path) -> list[int]:
    matches = (re.fullmatch(r"step-(\d{6,})\.safetensors", file.name) for file in folder.iterdir())
    return sorted(int(match[1]) for match in matches if match)


class RecordReader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.header = json.loads((folder / "run.json").read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise RecorderError(f"{folder} holds no record to follow: {error}") from error
        if not isinstance(self.header, dict) or self.header.get("format") != FORMAT:
            raise RecorderError(f"{folder / 'run.json'} is not of format {FORMAT}")
        files = _steps_in(folder)
        if len(files) < 2:
            raise RecorderError(f"{folder} holds no finished step to follow")
        #: The first file is only the state that these start from.
        self.steps = range(files[0] + 1, files[-1] + 1)
        if len(files) != len(self.steps) + 1:
            raise RecorderError(f"{folder} lacks step {min(set(self.steps) - set(files))}")
        self._latest: tuple[int, dict[str, Array]] | None = None

    def read(self, step: int) -> dict[str, Array]:
        if self._latest is None or self._latest[0] != step:
            file = _step_file(self.folder, step)
            try:
                self._latest = step, load_file(file)
            except (OSError, SafetensorError, TypeError) as error:
                raise RecorderError(f"cannot read {file}: {error}") from error
        return self._latest[1]

    def dtypes(self, step: int) -> dict[str, str]:
        """The dtypes that the run had for those inputs of a step that the file holds as int64."""
        with safe_open(_step_file(self.folder, step), "numpy") as file:
            return dict(json.loads((file.metadata() or {}).get("dtypes", "{}")))


class RecordWriter:
    def __init__(self, folder: Path, overwrite: bool) -> None:
        self.folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            steps = _steps_in(folder)
            if steps and not overwrite:
                raise RecorderError(f"{folder} holds a record already; name another folder, or pass overwrite=True")
            for step in reversed(steps):
                self.remove(step)
        except OSError as error:
            raise RecorderError(f"cannot record into {folder}: {error}") from error

    def write_header(self, header: Mapping[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, **header}, indent=2) + "\n"
        _write_whole(self.folder / "run.json", lambda file: file.write_text(text, encoding="utf-8"))

    def write_step(self, step: int, tensors: dict[str, Array], notes: Mapping[str, Any]) -> None:
        metadata = {key: json.dumps(value, separators=(",", ":")) for key, value in notes.items() if value}
        _write_whole(_step_file(self.folder, step), lambda file: save_file(tensors, file, metadata or None))

    def remove(self, step: int) -> None:
        _step_file(self.folder, step).unlink(missing_ok=True)


def _write_whole(file: Path, write: Callable[[Path], object]) -> None:
    partial = file.with_name(f".{file.name}.partial")
    try:
        write(partial)
        partial.replace(file)
    except (OSError, SafetensorError) as error:
        raise RecorderError(f"cannot write {file}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)

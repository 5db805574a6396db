"""Tells the user's own files from installed libraries, and names them as reports do."""

import ast
import functools
import linecache
import os
import sys
import sysconfig
from pathlib import Path
from types import FrameType

_START = Path.cwd()
_ADAPTER = Path(__file__).resolve().parent
_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "scripts")]

USER, LIBRARY, HIDDEN = range(3)

# Where the check was started. Reports name the user's files from there.
root = _START
# The user's files that have been named so far.
_user_files: dict[str, Path] = {}


@functools.cache
def _packages_in(folder: Path) -> frozenset[str]:
    """What an installer has put into a folder, wherever that is. A project that is installed in place is not listed."""
    try:
        records = [each.read_text("utf-8", "replace") for each in folder.glob("*.dist-info/RECORD")]
    except OSError:
        return frozenset()
    return frozenset(line.partition(",")[0].partition("/")[0] for record in records for line in record.splitlines())


def _is_installed(given: Path, real: Path) -> bool:
    if {"site-packages", "dist-packages"} & {*given.parts, *real.parts} or any(map(real.is_relative_to, _INSTALLED)):
        return True
    folders = {Path(entry).resolve() for entry in sys.path if isinstance(entry, str)} & set(real.parents)
    return any(real.relative_to(folder).parts[0] in _packages_in(folder) for folder in folders)


@functools.cache
def classify(filename: str) -> tuple[int, str]:
    """Whose file it is, and its name in reports. Our own files and generated code are hidden."""
    path = (_START / filename).resolve()
    if path.is_relative_to(_ADAPTER) or not path.is_file() or any("torchinductor" in part for part in path.parts):
        return HIDDEN, ""
    if _is_installed(Path(filename), path):
        return LIBRARY, str(path)
    name = os.path.relpath(path, root)
    name = str(path) if name.startswith("../../..") else name
    _user_files[name] = path
    return USER, name


def user_lines() -> tuple[str, ...]:
    """The user's lines on the stack, the innermost first."""
    lines = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        owner, name = classify(frame.f_code.co_filename)
        if owner == USER:
            lines.append(f"{name}:{frame.f_lineno}")
        frame = frame.f_back
    return tuple(lines)


def is_called_by_user() -> bool:
    """Whether nothing but the standard library lies between here and the user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not _packages_in.__wrapped__.__code__:
        owner, name = classify(frame.f_code.co_filename)
        if owner == USER or (owner == LIBRARY and ("-packages" in name or not name.startswith(str(_INSTALLED[0])))):
            return owner == USER
        frame = frame.f_back
    return False


def user_place() -> tuple[str, int]:
    """A cheap stand-in for the innermost of `user_lines`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and classify(frame.f_code.co_filename)[0] != USER:
        frame = frame.f_back
    return ("", 0) if frame is None else (frame.f_code.co_filename, frame.f_lineno)


@functools.cache
def code_at(line: str) -> str:
    """Without spaces and comments."""
    name, _, number = line.rpartition(":")
    return "".join(linecache.getline(str(_user_files[name]), int(number)).partition("#")[0].split())


@functools.cache
def _stores_in(name: str) -> list[tuple[object, str]]:
    try:
        tree = ast.parse(_user_files[name].read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []
    stores = [each for each in ast.walk(tree) if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store)]
    return [(each.slice.value, f"{name}:{each.lineno}") for each in stores if isinstance(each.slice, ast.Constant)]


def only_store_of(key: str) -> tuple[str, ...]:
    """For an item of a plain dictionary that was seen to change: the user's line that stores it, if only one does."""
    lines = tuple(line for name in list(_user_files) for stored, line in _stores_in(name) if stored == key)
    return lines if len(lines) == 1 else ()


def package_versions() -> dict[str, str]:
    """Of the packages that have been imported."""
    found = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items()) if "." not in name}
    return {name: str(own["__version__"]) for name, own in found.items() if "__version__" in own and "__path__" in own}

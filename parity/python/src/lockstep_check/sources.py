"""Tells the user's own files from installed libraries, and lists what each of their lines reads and assigns."""

import ast
import functools
import io
import sys
import sysconfig
import tokenize
from pathlib import Path
from types import FrameType
from typing import Any

_START = Path.cwd()
_ADAPTER = Path(__file__).resolve().parent
_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "scripts")]

USER, LIBRARY, HIDDEN = range(3)

# The user's files that have been named so far, as reports name them.
user_files: set[str] = set()


@functools.cache
def classify(filename: str) -> tuple[int, str]:
    """Whose file it is, and its name in reports. Our own files and generated code are hidden."""
    path = (_START / filename).resolve()
    if path.is_relative_to(_ADAPTER) or not path.is_file() or any("torchinductor" in part for part in path.parts):
        return HIDDEN, ""
    if {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, _INSTALLED)):
        return LIBRARY, str(path)
    name = str(path.relative_to(_START) if path.is_relative_to(_START) else path)
    user_files.add(name)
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


def _name_of(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
        return node.slice.value
    return None


def _assigned_by(statement: ast.stmt) -> tuple[set[str], int]:
    """The names that a statement gives values, and its last line; of a compound statement, the header alone counts."""
    body = getattr(statement, "body", None)
    last = max(statement.lineno, body[0].lineno - 1) if body else statement.end_lineno or statement.lineno
    names: set[str | None] = set()
    for node in ast.walk(statement):
        if getattr(node, "lineno", last + 1) > last:
            continue
        if isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(_name_of(node) or _name_of(getattr(node, "value", node)))
        elif isinstance(node, ast.arg):
            names.add(node.arg)
    return {name for name in names if name and name != "self"}, last


def outline(name: str) -> list[dict[str, Any]]:
    """For each line with code: its text without spacing and comments, the names that it reads and assigns, and
    the functions and classes that it is inside.

    The checker follows these from the line of an op to the line where a differing value was written down.
    """
    try:
        with tokenize.open(_START / name) as file:
            source = file.read()
        tree = ast.parse(source)
    except (OSError, SyntaxError, ValueError):
        return []
    lines: dict[int, dict[str, Any]] = {}
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type != tokenize.COMMENT and token.string.strip():
            number = token.start[0]
            line = lines.setdefault(number, {"number": number, "text": "", "reads": [], "assigns": [], "inside": []})
            line["text"] += token.string
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            for number in lines.keys() & range(node.lineno, (node.end_lineno or 0) + 1):
                lines[number]["inside"].append(node.name)
        if isinstance(node, ast.stmt):
            names, last = _assigned_by(node)
            for number in lines.keys() & range(node.lineno, last + 1):
                lines[number]["assigns"] += sorted(names)
                lines[number]["statement"] = node.lineno
        elif isinstance(node, ast.keyword) and node.arg and node.lineno in lines:
            lines[node.lineno]["assigns"].append(node.arg)
        elif isinstance(node, ast.expr) and node.lineno in lines and (read := _name_of(node)):
            lines[node.lineno]["reads"] += [read] if isinstance(getattr(node, "ctx", None), ast.Load) else []
    return list(lines.values())

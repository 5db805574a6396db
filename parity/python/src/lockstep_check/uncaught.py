"""Tells the checker of an uncaught exception, which a launcher's last words or a pipe's status would hide."""

import atexit
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from .sources import USER, classify

# Holds the number of the outermost watched Python.
_OUTERMOST = "LOCKSTEP_SCRIPT"


def note_exceptions_in(folder: str) -> None:
    outermost = os.environ.setdefault(_OUTERMOST, str(os.getpid()))
    report = sys.excepthook

    def note(error: BaseException) -> None:
        places = [(*classify(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        lines = [f" ({name}:{line})" for owner, name, line in places if owner == USER]
        # One that only passes another process's on ends with that.
        first_line = str(error).partition("\n")[0] or str(error).strip().rpartition("\n")[2]
        facts = f"{os.getpid()} {outermost != str(os.getpid()):d} {bool(lines):d}"
        with Path(folder, "exceptions").open("a", encoding="utf-8", errors="replace") as notes:
            notes.write(f"{facts} {type(error).__name__}: {first_line}{''.join(lines[-1:])}\n")

    def note_and_report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        # A script may also call the hook to print an exception that it has caught.
        if error is getattr(sys, "last_value", None):
            note(error)
        report(kind, error, trace)

    def note_behind_another_hook() -> None:
        if sys.excepthook is not note_and_report and getattr(sys, "last_value", None) is not None:
            note(sys.last_value)  # type: ignore[arg-type]

    sys.excepthook = note_and_report
    atexit.register(note_behind_another_hook)

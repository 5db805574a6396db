"""Runs a check from a test."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .program import find_program


def assert_agree(*sides: str | os.PathLike[str], cwd: str | os.PathLike[str] | None = None, **flags: Any) -> Any:
    """Runs `parity-test check` on one or two scripts or commands, and fails with the report unless they pass.

    Keywords are the command's flags, such as `steps=3` or `ignore=["opt/*"]`. Scripts run with this interpreter unless
    `python` names another. Returns the report's JSON.
    """
    __tracebackhide__ = True
    arguments = [os.fspath(side) for side in sides]
    for name, values in {"python": sys.executable, **flags}.items():
        for value in values if isinstance(values, list) else [values]:
            arguments += [f"--{name}", str(value)]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [find_program(), "check", *arguments, "--json", str(report)]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode == 1:
            raise AssertionError("the runs diverged\n" + done.stdout.rpartition("\nJSON: ")[0])
        if done.returncode != 0:
            raise RuntimeError(done.stderr.strip())
        return json.loads(report.read_text(encoding="utf-8"))

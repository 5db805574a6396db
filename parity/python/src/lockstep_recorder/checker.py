"""Runs the checker on two records. The verdict is the checker's alone."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import RecorderError

_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Report:
    #: "identical", "rounding" or "diverged".
    verdict: str
    #: The report as the terminal shows it.
    text: str = field(repr=False)
    #: The whole JSON report.
    details: dict[str, Any] = field(repr=False)

    def __bool__(self) -> bool:
        return self.verdict != "diverged"

    def __str__(self) -> str:
        return self.text


def compare(
    left: _Path,
    right: _Path,
    *,
    noise: _Path | None = None,
    ignore: Sequence[str] = (),
    require: Sequence[str] = (),
    html: _Path | None = None,
    program: _Path | None = None,
    strict: bool = False,
) -> Report:
    """Runs `parity-test compare`: `program`, or else $LOCKSTEP_PARITY_TEST, the wheel's, or the one on the PATH."""
    installed = shutil.which("parity-test", path=sysconfig.get_path("scripts"))
    wanted = os.fspath(program or os.environ.get("LOCKSTEP_PARITY_TEST") or installed or "parity-test")
    found = shutil.which(wanted)
    if found is None:
        raise RecorderError(f"cannot run {wanted}; build Lockstep, and set LOCKSTEP_PARITY_TEST to build/parity-test")
    flags = [f"--ignore={pattern}" for pattern in _listed(ignore)]
    flags += [f"--require={','.join(_listed(require))}"] if require else []
    flags += ["--strict"] if strict else []
    flags += [f"--{flag}={os.fspath(path)}" for flag, path in (("noise", noise), ("html", html)) if path is not None]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "report.json")
        command = [found, "compare", str(Path(left).absolute()), str(Path(right).absolute()), f"--json={file}", *flags]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
        if result.returncode not in (0, 1) or not file.exists():
            raise RecorderError(result.stderr.strip() or f"{found} ended with status {result.returncode}")
        details = json.loads(file.read_text(encoding="utf-8"))
    return Report(details["verdict"], result.stdout, details)


def assert_parity(
    left: _Path,
    right: _Path,
    *,
    noise: _Path | None = None,
    ignore: Sequence[str] = (),
    require: Sequence[str] = (),
    html: _Path | None = None,
    program: _Path | None = None,
    strict: bool = False,
) -> Report:
    """As `compare`, for a test: prints the report, or fails with it if the runs diverged."""
    __tracebackhide__ = True
    report = compare(
        left, right, noise=noise, ignore=ignore, require=require, html=html, program=program, strict=strict
    )
    if not report:
        raise AssertionError(f"the runs diverged\n{report}")
    print(report)
    return report


def _listed(texts: Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts

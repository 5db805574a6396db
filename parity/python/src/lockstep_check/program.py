"""Finds the `parity-test` program, which the wheel holds."""

import os
import shutil
import sys
from pathlib import Path

BUNDLED = Path(__file__).resolve().parent / "bin" / "parity-test"


def find_program() -> str:
    """The one that LOCKSTEP_PARITY_TEST names, or else the wheel's, or else the one on the PATH."""
    return os.environ.get("LOCKSTEP_PARITY_TEST") or shutil.which(BUNDLED) or "parity-test"


def main() -> None:
    os.execv(BUNDLED, ["parity-test", *sys.argv[1:]])

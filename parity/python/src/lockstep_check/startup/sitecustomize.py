"""Python runs this before a script's first line, because `parity-test check` puts its folder on PYTHONPATH."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path


def _start() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]

    # By its path, since the folder above may hold another environment's packages.
    spec = importlib.util.spec_from_file_location("lockstep_check", here.parent / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module("lockstep_check.bytecode").redirect(os.environ["LOCKSTEP_VIEW"])
    importlib.import_module("lockstep_check.launch").start()

    # The environment may have a sitecustomize of its own, which this one hides.
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = this
    else:
        importlib.import_module(__name__)


_start()

"""Python runs this before a script's first line, because `parity-test check` puts its folder on PYTHONPATH.

Any Python of the command may come here, so this file keeps to what Python 2.7 can parse.
"""

import importlib
import json
import os
import sys

_here = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _here]

if sys.version_info < (3, 10):
    # The checker stops it if it imports a framework.
    with open(os.path.join(json.loads(os.environ["LOCKSTEP_CHECK"])["folder"], "too-old"), "a") as _notes:
        _notes.write("{} {}.{}\n".format(os.getpid(), *sys.version_info))
else:
    import importlib.util

    # By its path, since the folder above may hold another environment's packages.
    _spec = importlib.util.spec_from_file_location("lockstep_check", os.path.dirname(_here) + "/__init__.py")
    assert _spec is not None and _spec.loader is not None
    sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[_spec.name])
    importlib.import_module("lockstep_check.bytecode").redirect(os.environ["LOCKSTEP_VIEW"])
    importlib.import_module("lockstep_check.launch").start()

# The environment may have a sitecustomize of its own, which this one hides.
_this = sys.modules.pop(__name__)
try:
    importlib.import_module(__name__)
except ImportError as _error:
    sys.modules[__name__] = _this
    if getattr(_error, "name", __name__) != __name__:
        raise

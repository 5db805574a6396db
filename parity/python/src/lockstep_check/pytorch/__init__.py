"""The adapter for PyTorch."""

import functools
import os
from typing import Any

import torch

from ..hooks import around
from ..imports import when_imported
from ..session import Session
from ..sources import user_lines
from . import cuda_graphs, exports, ranks
from .backend import TorchBackend
from .capture import Capture
from .modules import Modules
from .training import Training

OLDEST = (2, 9)


def _device(session: Session) -> Any:
    try:
        device = torch.device(session.settings.replay_on)
        if device.type != "cpu" and not torch.get_device_module(device).is_available():
            raise RuntimeError("PyTorch finds no such device")
    except RuntimeError as error:
        session.fail(f"cannot replay on {session.settings.replay_on}: {error}")
    return device


def install(session: Session) -> None:
    if torch.__version__ < OLDEST:
        session.fail(f"PyTorch {torch.__version__} is too old: the check needs {OLDEST[0]}.{OLDEST[1]} or later")
    if (supplied := session.seeds.supply()) is not None:
        torch.manual_seed(supplied)
    backend = session.backends["torch"] = TorchBackend(
        session.new_file, session.pool, functools.partial(_device, session)
    )
    modules = Modules()
    capture = Capture(session, backend, modules)
    training = Training(session, capture, modules)

    def identity() -> dict[str, Any]:
        return {"framework": f"PyTorch {torch.__version__}", "threads": torch.get_num_threads(), **ranks.position()}

    @around(torch, "manual_seed")
    def manual_seed(original: Any, *args: Any, **kwargs: Any) -> Any:
        generator = original(*args, **kwargs)
        seed = str(generator.initial_seed())
        session.note("events", {"what": "seed", "seed": seed, "site": capture.sites.at(user_lines())})
        return generator

    def watch_compiled(module: Any) -> None:
        # Importing Inductor takes seconds, which only a script that compiles should pay.
        from . import compiled

        compiled.install(module, capture)

    session.backend, session.identity, session.meet = backend, identity, ranks.meet
    cuda_graphs.install(capture)
    exports.install(capture)
    training.install()
    modules.install()
    ranks.install(session.settings.folder, session.settings.port)
    if session.settings.compile:
        when_imported("torch._inductor.compile_fx", watch_compiled)
    else:
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
    capture.install()

import os

import pytest

from checking import report_of
from warm import warm_python

# One thread each, so that the suite behaves the same on any machine. The frameworks read these when they are imported.
for variable in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
    os.environ[variable] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# TensorFlow turns these kernels on by the make of the CPU, and without them some convolutions have no gradient.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ["KERAS_BACKEND"] = "tensorflow"


@pytest.fixture(scope="session")
def warm_torch():
    with warm_python("torch._dynamo") as python:
        yield python


@pytest.fixture(scope="session")
def warm_keras():
    with warm_python("keras") as python:
        yield python


@pytest.fixture
def check(tmp_path, warm_torch):
    """Checks one or two scripts, given as texts, and returns the JSON report."""

    def check_texts(*scripts, flags=()):
        names = ["left.py", "right.py"][: len(scripts)]
        for name, script in zip(names, scripts, strict=True):
            (tmp_path / name).write_text(script)
        return report_of(tmp_path, *names, "--python", warm_torch, *flags)

    return check_texts


@pytest.fixture(scope="session")
def warm_ranks():
    parts = ("fsdp", "optim", "pipelining", "tensor.parallel")
    with warm_python("torch._dynamo", *(f"torch.distributed.{each}" for each in parts)) as python:
        yield python

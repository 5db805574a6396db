"""Scripts on a second device, which has CUDA's ops and computes on the CPU."""

import runpy
from pathlib import Path

import pytest

from checking import CLASSIFIER, assert_cause, assert_passes, edit, run
from on_device import CASES, what_is_wrong

LIBRARY = Path(__file__).parent / "scripts/site-packages"
ON_DEVICE = edit(
    CLASSIFIER,
    *("import copy", "import pretend_gpu"),
    *("optimizer = ", 'model.to("pretend")\noptimizer = '),
    *("model(x), y", 'model(x.to("pretend")), y.to("pretend")'),
)
BACKWARD = "    loss.backward()\n"


@pytest.fixture(scope="module")
def allocator(tmp_path_factory):
    library = tmp_path_factory.mktemp("pretend") / "allocator.so"
    runpy.run_path(str(LIBRARY / "pretend_gpu.py"))["build_allocator"](library)
    return library


@pytest.fixture(autouse=True)
def pretend(allocator, warm_torch, monkeypatch):
    monkeypatch.setenv("PRETEND_ALLOCATOR", str(allocator))
    monkeypatch.setenv("PYTHONPATH", str(LIBRARY))


@pytest.mark.parametrize("case", [each for each in CASES if not each.needs_cuda], ids=lambda each: " | ".join(each[:2]))
def test_the_cases_for_a_gpu(case, warm_torch):
    wrong = what_is_wrong(case, "pretend", warm_torch)
    assert not wrong, wrong


def test_shadows_can_run_on_the_device(check):
    assert_passes(
        check(ON_DEVICE, edit(ON_DEVICE, "lr=0.01", "lr=0.01, foreach=True"), flags=["--replay-on", "pretend"])
    )


def test_a_device_that_is_not_there_is_refused(tmp_path, warm_torch):
    (tmp_path / "a.py").write_text(CLASSIFIER)
    done = run(tmp_path, "a.py", "--python", warm_torch, "--replay-on", "abacus")
    assert done.returncode == 2 and "cannot replay on abacus" in done.stderr


def test_a_kernel_that_writes_the_devices_memory_through_a_pointer_is_seen(check):
    write = "    pretend_gpu.ctypes.memset(model[0].bias.grad.data_ptr(), 0, 64)\n"
    report = check(CLASSIFIER, edit(ON_DEVICE, BACKWARD, BACKWARD + write), flags=["--reruns", 0])
    assert report["first"]["name"] == "grad/model/0/bias"
    assert any("cannot see" in note for note in report["notes"])


def test_first_weights_that_the_device_draws_are_shared_only_for_one_seed_and_distribution(check):
    drawn = edit(ON_DEVICE, 'model.to("pretend")\n', "", "model = ", 'with torch.device("pretend"):\n    model = ')
    report = check(CLASSIFIER, drawn)
    assert_passes(report)
    assert any("other numbers from one seed" in note for note in report["notes"])
    flags = ["--reruns", 0]
    assert check(CLASSIFIER, edit(drawn, "seed(0)", "seed(1)"), flags=flags)["verdict"] == "diverged"
    start = "nn.init.normal_(model[0].weight, std={})\noptimizer = "
    sides = [edit(script, "optimizer = ", start.format(std)) for script, std in ((CLASSIFIER, 0.1), (drawn, 0.2))]
    assert check(*sides, flags=flags)["verdict"] == "diverged"


def test_a_wrong_rule_on_the_device_is_named(check, tmp_path):
    rule = """\
class Halving(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient / 2)  # cause
optimizer = """
    report = check(
        edit(ON_DEVICE, "optimizer = ", rule, 'model(x.to("pretend"))', 'Halving.apply(model(x.to("pretend")))')
    )
    assert_cause(tmp_path, report, 1, "gradient")

"""What `parity-test check` does with scripts that misbehave, and what it leaves behind."""

import itertools
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from apart import trials_apart
from checking import CLASSIFIER, edit, environment, run
from exam import SUBJECTS, trials
from lockstep_check import assert_agree
from lockstep_check.program import find_program

ENDLESS = edit(
    CLASSIFIER, "enumerate(data, 1)", "enumerate(itertools.cycle(data), 1)", "import copy", "import itertools"
)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (
            "print('loading')\nraise ValueError('no such data')\n",
            "failed with status 1; its last output: ValueError: no such data (a.py:2)",
        ),
        ("print('all done')\n", "took no step: it imported neither PyTorch nor TensorFlow"),
        ("import os\nos.abort()\n", "was killed: Aborted"),
        (
            "import time\nprint('waiting', flush=True)\ntime.sleep(600)\n",
            "within 2 seconds, which --timeout can raise; its last output: waiting",
        ),
        ("import jax\n", "uses JAX, which check cannot watch: record it"),
        ("import torch\n", "torch 1.13.0 lacks an interface that the check needs"),
    ],
)
def test_a_script_that_cannot_be_checked_gets_one_line(tmp_path, script, words):
    (tmp_path / "a.py").write_text(script)
    (tmp_path / "jax.py").touch()
    (tmp_path / "torch.py").write_text("__version__ = '1.13.0'\n")
    done = run(tmp_path, "a.py", "--timeout", 2)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_a_missing_script_is_named(tmp_path):
    assert "there is no file nowhere.py" in run(tmp_path, "nowhere.py").stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_process_or_file_outlives_the_check(tmp_path, stop):
    child = "import os, time; print(os.getpid(), file=open('real/child', 'w'), flush=True); time.sleep(600)"
    (tmp_path / "a.py").write_text(
        "import subprocess, sys, tempfile\ntempfile.mkdtemp()\n"
        f"subprocess.run([sys.executable, '-c', {child!r}], start_new_session=True)\n"
    )
    (tmp_path / "tmp").mkdir()
    noted = tmp_path / "real/child"
    variables = {**environment(), "TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen(
        [find_program(), "check", "a.py", "--writable", "real"], cwd=tmp_path, env=variables, stdout=subprocess.PIPE
    ) as checker:
        while checker.poll() is None and not (noted.exists() and noted.read_text()):
            time.sleep(0.05)
        checker.send_signal(stop)
        checker.communicate()
    status = Path(f"/proc/{int(noted.read_text())}/cmdline")
    assert not status.exists() or not status.read_bytes()
    assert not list((tmp_path / "tmp").iterdir())


def test_an_endless_script_is_ended_and_an_idle_optimizer_named(check):
    assert check(ENDLESS, ENDLESS, flags=["--steps", 3])["steps"] == 3
    idle = edit(ENDLESS, "data = ", "spare = torch.optim.SGD(model.parameters())\ndata = ")
    report = check(idle, idle, flags=["--steps", 1])
    assert report["steps"] == 10
    assert any("left.py:9 never updated" in note for note in report["notes"])


def test_watching_changes_no_bit(check, tmp_path, warm_torch):
    for name in ("torch_decoder", "torch_cnn", "torch_gan", "torch_lstm"):
        script = (SUBJECTS / f"{name}.py").read_text()
        script += "nets = [each for each in list(globals().values()) if isinstance(each, nn.Module)]\n"
        script += (
            "print([[each.tolist() for each in net.state_dict().values()] for net in nets], file=open('bits', 'w'))\n"
        )
        check(script, script, flags=["--keep", name])
        watched = (tmp_path / name / "left/bits").read_text()
        subprocess.run([warm_torch, "left.py"], cwd=tmp_path, check=True)
        assert (tmp_path / "bits").read_text() == watched, name


def test_the_helper_fails_with_the_report(tmp_path, warm_torch):
    (tmp_path / "a.py").write_text(CLASSIFIER)
    (tmp_path / "b.py").write_text(edit(CLASSIFIER, "lr=0.01", "lr=0.02"))
    assert assert_agree("a.py", "a.py", cwd=tmp_path, python=warm_torch, steps=2)["steps"] == 2
    with pytest.raises(AssertionError, match=r"0\.01 on the left and 0\.02 on the right"):
        assert_agree("a.py", "b.py", cwd=tmp_path, python=warm_torch)
    with pytest.raises(RuntimeError, match="no file"):
        assert_agree("c.py", cwd=tmp_path, python=sys.executable)


def test_a_quick_part_of_the_exam(warm_torch):
    subjects = sorted(SUBJECTS.glob("torch_*.py"))
    faults = list(itertools.islice(trials(warm_torch, subjects, 0, True), 10))
    assert not [str(each) for each in faults if not each.found]
    # Between scripts written apart a cause is at its op, which a number may reach from another line.
    assert sum(each.is_located(each.report) for each in faults) >= 9
    assert sum(each.is_located(each.replayed) for each in faults) >= 5
    assert not [str(each) for each in itertools.islice(trials(warm_torch, subjects, 0, False), 7) if not each.found]


def test_a_quick_part_of_the_exam_between_programs_written_apart(warm_torch):
    faults = list(itertools.islice(trials_apart(warm_torch, 0, True), 10))
    assert not [str(each) for each in faults if not each.is_located(each.report)]
    assert not [str(each) for each in itertools.islice(trials_apart(warm_torch, 0, False), 7) if not each.found]


def test_pytorchs_own_modules_and_optimizers_are_replayed():
    source = Path(__file__).parents[1]
    variables = {**environment(), "PYTHONPATH": str(source / "src")}
    command = [sys.executable, source / "exam/catalogue.py", "--samples", "1"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr

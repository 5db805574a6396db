"""Which commands `parity-test check` can watch, how it tells that one has failed, and what it keeps quiet."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from checking import CLASSIFIER, edit, report_of, run

PYTHON = shlex.quote(sys.executable)
CRASHING = CLASSIFIER + "    if step == 2:\n        raise RuntimeError('out of patience')\n"
# A script that is not stopped runs into the check's timeout, which has other words.
WAITING = "import time\nimport torch\ntime.sleep(600)\n"


def refusal(folder, *arguments):
    done = run(folder, *arguments, "--timeout", 100)
    assert (done.returncode, done.stdout) == (2, ""), done.stdout
    return done.stderr


@pytest.fixture
def waiting(tmp_path):
    (tmp_path / "a.py").write_text("import os, sys\nsys.path.insert(0, os.getcwd())\n" + WAITING)
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    return tmp_path


def test_a_command_that_sets_the_python_path_or_clears_all_variables_is_watched(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/training.py").write_text(CLASSIFIER)
    (tmp_path / "code/sitecustomize.py").write_text("import builtins\nbuiltins.customized = True\n")
    (tmp_path / "a.py").write_text("assert customized\nimport training\n")
    kept = f"OMP_NUM_THREADS=1 PYTHONPYCACHEPREFIX={shlex.quote(sys.pycache_prefix or '')}"
    sides = f"PYTHONPATH=code {PYTHON} a.py", f"env -i {kept} PYTHONPATH=code {PYTHON} a.py"
    assert report_of(tmp_path, *sides, "--steps", 2)["verdict"] == "identical"


@pytest.mark.parametrize(("options", "named"), [("-I", "-I"), ("-uE", "-E"), ("-W ignore -S", "-S")])
def test_a_python_that_keeps_the_check_out_is_stopped(waiting, options, named):
    assert f"cannot be watched: it runs Python with {named}" in refusal(waiting, f"{PYTHON} {options} a.py")


def test_isolated_helpers_go_on_working(tmp_path, warm_torch):
    (tmp_path / "helper/torch").mkdir(parents=True)
    (tmp_path / "helper/torch/__init__.py").touch()
    (tmp_path / "helper/probe.py").write_text("import time, torch\ntime.sleep(0.3)\n")
    probe = f"subprocess.run([{sys.executable!r}, '-E', 'helper/probe.py'], check=True)"
    (tmp_path / "a.py").write_text(f"import subprocess, torch\n{probe}\n{CLASSIFIER}")
    before = f"(cd helper && {PYTHON} -E -c 'import probe') && {PYTHON} -I -m this"
    assert report_of(tmp_path, f"{before} && {warm_torch} a.py")["verdict"] == "identical"


def test_an_old_python_is_stopped(waiting):
    # The start-up file sees this version, as it would an old Python's.
    pretend = "import sys; sys.version_info = (3, 9); import site; site.main(); exec(open('a.py').read())"
    message = refusal(waiting, f"{PYTHON} -S -c {shlex.quote(pretend)}")
    assert "cannot be watched: it runs Python 3.9, and the check needs 3.10 or later" in message


def old_pythons():
    found = [shutil.which(f"python{version}") for version in ("2.7", "3.6", "3.8", "3.9")]
    found += Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser().glob("versions/[23].[679].*/bin/python")
    return [each for each in found if each and subprocess.run([each, "-V"], capture_output=True).returncode == 0]


@pytest.mark.parametrize("python", old_pythons(), ids=str)
def test_the_old_pythons_of_this_system_are_named_and_can_still_help(waiting, python):
    (waiting / "b.py").write_text(edit(WAITING, "import torch", ""))
    assert "cannot be watched: it runs Python" in refusal(waiting, "b.py", "--python", python)
    assert "cannot be watched: it runs Python" in refusal(waiting, f"{python} a.py | cat")
    message = refusal(waiting, f"{python} -c 'print(42)' 2>&1 | tr -d '\\n'")
    assert "its last output: 42; it runs Python" in message


def test_keras_on_jax_is_stopped(tmp_path):
    (tmp_path / "a.py").write_text("import time\nimport keras\ntime.sleep(600)\n")
    assert "its Keras runs on JAX" in refusal(tmp_path, f"KERAS_BACKEND=jax {PYTHON} a.py")


def test_a_script_named_in_capitals_runs(tmp_path, warm_torch):
    (tmp_path / "TRAIN.PY").write_text(CLASSIFIER)
    assert report_of(tmp_path, "TRAIN.PY", "TRAIN.PY --fast", "--python", warm_torch)["verdict"] == "identical"


@pytest.mark.parametrize("rest", ["2>&1 | tee log", "; true", "; {python} a.py"])
def test_an_exception_fails_the_check_though_its_status_is_hidden(tmp_path, warm_torch, rest):
    (tmp_path / "a.py").write_text(CLASSIFIER)
    (tmp_path / "b.py").write_text(CRASHING)
    message = refusal(tmp_path, f"{warm_torch} a.py", f"{warm_torch} b.py {rest.format(python=warm_torch)}")
    assert "raised an exception; its last output: RuntimeError: out of patience (b.py:16)" in message


def test_an_exception_is_seen_behind_the_scripts_own_hook(tmp_path):
    (tmp_path / "a.py").write_text("import sys\nsys.excepthook = lambda *_: print('oops')\n{}['rate']\n")
    assert "KeyError: 'rate' (a.py:3)" in refusal(tmp_path, f"{PYTHON} a.py | cat")


def test_exceptions_that_the_side_gets_over_do_not_fail_it(tmp_path, warm_torch):
    failing = [sys.executable, "-c", "1 / 0"]
    printed = "try:\n    1 / 0\nexcept ArithmeticError:\n    sys.excepthook(*sys.exc_info())\n"
    (tmp_path / "a.py").write_text(f"import subprocess, sys\n{CLASSIFIER}subprocess.run({failing})\n{printed}")
    assert report_of(tmp_path, f"{shlex.join(failing)}; {warm_torch} a.py")["steps"] == 4


def test_no_report_holds_a_secret(tmp_path, warm_torch):
    script = edit(CLASSIFIER, "lr=0.01)", "lr=0.01); login = dict(api_key='in-source', max_tokens=128)")
    (tmp_path / "a.py").write_text(script)
    (tmp_path / "b.py").write_text(edit(script, "lr=0.01", "lr=0.02"))
    sides = [f"API_TOKEN=in-variable {warm_torch} {name} --key in-flag" for name in ("a.py", "b.py")]
    done = run(tmp_path, *sides, "--json", "report.json", "--html", "report.html")
    assert done.returncode == 1 and "api_key='***', max_tokens=128" in done.stdout
    for report in (done.stdout, (tmp_path / "report.json").read_text(), (tmp_path / "report.html").read_text()):
        assert "API_TOKEN=***" in report
        assert not any(secret in report for secret in ("in-source", "in-variable", "in-flag"))


def test_no_error_holds_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_PASSWORD", "inherited")
    (tmp_path / ".env").write_text("API_KEY=configured\n")
    (tmp_path / "a.py").write_text(
        "import os, sys\nSECRET = 'written'\n"
        "raise OSError(' '.join([SECRET, os.environ['HUB_PASSWORD'], sys.argv[2], open('.env').read()[8:]]))\n"
    )
    assert "OSError: *** *** *** *** (a.py:3)" in refusal(tmp_path, "a.py --key flagged", "--python", sys.executable)
    assert "unquoted" not in refusal(tmp_path, "a.py", "b.py", "--token=unquoted")

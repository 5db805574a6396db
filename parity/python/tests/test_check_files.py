"""A check of real training scripts leaves the user's files alone."""

import os
import signal
import time

import pytest

from checking import CLASSIFIER, edit
from ordinary_user import LANDLOCK, ordinary_user, snapshot

# Each writer overwrites, appends to, renames and removes files in two folders, and reads its writes back.
WRITERS = """\
import os, sqlite3, subprocess, sys, time
from pathlib import Path
import numpy as np

def shell():
    def save(path, value):
        subprocess.run(f"echo {value} >{path}", shell=True, check=True)
    def append(path, value):
        subprocess.run(f"echo {value} >>{path}", shell=True, check=True)
    return "txt", save, append, lambda path: list(map(int, subprocess.check_output(["cat", path]).split()))

def sqlite():
    def change(path, statements):
        with sqlite3.connect(path) as base:
            base.executescript(f"pragma journal_mode=wal; create table if not exists t (x); {statements}")
        base.close()
    def load(path):
        base = sqlite3.connect(path)
        values = [x for (x,) in base.execute("select x from t")]
        base.close()
        return values
    save = lambda path, value: change(path, f"delete from t; insert into t values ({value})")
    return "db", save, lambda path, value: change(path, f"insert into t values ({value})"), load

def hdf5():
    import h5py
    def change(path, value, mode):
        with h5py.File(path, mode) as file:
            file[str(value)] = value
    def load(path):
        with h5py.File(path) as file:
            return [file[name][()] for name in file]
    return "h5", lambda path, value: change(path, value, "w"), lambda path, value: change(path, value, "a"), load

def whole_files(suffix, write, load):
    append = lambda path, value: write(path, [*load(path), value])
    return suffix, lambda path, value: write(path, [value]), append, load

def safetensors():
    from safetensors.numpy import load_file, save_file
    write = lambda path, values: save_file({"x": np.array(values)}, path)
    return whole_files("safetensors", write, lambda path: load_file(path)["x"].tolist())

def pytorch():
    import torch
    write = lambda path, values: torch.save(torch.tensor(values), path)
    return whole_files("pt", write, lambda path: torch.load(path).tolist())

def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras
    def write(path, values):
        model = keras.Sequential([keras.Input([1]), keras.layers.Dense(len(values))])
        model.layers[0].bias.assign(np.float32(values))
        model.save(path)
    return whole_files("keras", write, lambda path: keras.saving.load_model(path).get_weights()[1].tolist())

moment = 0
for writer in (shell, sqlite, hdf5, safetensors, pytorch, keras):
    suffix, save, append, load = writer()
    for folder in (Path(), Path("../outside").resolve()):
        first, second, third, fourth = (folder / f"{name}.{suffix}" for name in "abcd")
        if sys.argv[1] == "plant":
            for path in (first, second, third, fourth):
                save(path, 1)
            continue
        moment += 1
        Path(sys.argv[1], str(moment)).write_text(str(os.getpgid(0)))
        assert [load(path) for path in (first, second, third, fourth)] == [[1]] * 4
        save(first, 2)
        append(second, 3)
        third.rename(folder / f"e.{suffix}")
        subprocess.run(["rm", fourth], check=True)
        assert [load(path) for path in (first, second, folder / f"e.{suffix}")] == [[2], [1, 3], [1]]
        assert sorted(path.stem for path in folder.glob(f"*.{suffix}")) == ["a", "b", "e"]
"""


@pytest.fixture(scope="module")
def planted():
    with ordinary_user() as user:
        user.add_frameworks()
        top = user.new_folder()
        for name in ("project", "outside"):
            (top / name).mkdir()
        (top / "project/train.py").write_text(WRITERS + CLASSIFIER)
        user.give(top)
        assert user.run(["unshare", "--user", "true"], top)[0] != 0
        status, output = user.run([user.python, "train.py", "plant"], top / "project")
        assert status == 0, output
        yield user, top, snapshot(top)


def check_command(user, moments):
    side = f"train.py {moments}"
    return [user.program, "check", side, side, "--python", user.python, "--writable", moments, "--steps", 2]


def test_native_writers_change_no_original(planted):
    user, top, originals = planted
    status, output = user.run(check_command(user, user.new_folder()), top / "project")
    assert status == 0, output
    assert snapshot(top) == originals


@pytest.mark.parametrize("moment", [1, 2, 3, 4, 5, 6, 7, 8, 10, 12])
def test_a_killed_check_changes_no_original(planted, moment):
    user, top, originals = planted
    reached = user.new_folder() / str(moment)
    # Without Landlock, so that the view alone is tried.
    with user.start(check_command(user, reached.parent), top / "project", [LANDLOCK]) as checker:
        while not (reached.exists() and reached.read_text()):
            assert checker.poll() is None, checker.stdout.read()
            time.sleep(0.001)
        if moment % 2 == 0:
            os.killpg(int(reached.read_text()), signal.SIGKILL)
        checker.kill()
        # The output ends when the cleaner has.
        checker.communicate()
    assert snapshot(top) == originals
    assert not list((user.home / "tmp").glob("lockstep-*"))


def test_a_script_that_resumes_gets_the_same_verdict_twice(check, tmp_path):
    resuming = edit(
        CLASSIFIER,
        *("import copy", "import os"),
        *("data = ", "if os.path.exists('last.pt'):\n    model.load_state_dict(torch.load('last.pt'))\ndata = "),
        *("    optimizer.zero_grad()", "    torch.save(model.state_dict(), 'last.pt')\n    optimizer.zero_grad()"),
    )
    assert [check(resuming, resuming)["verdict"] for _ in range(2)] == ["identical"] * 2
    assert not (tmp_path / "last.pt").exists()


@pytest.mark.parametrize(
    "claim",
    [
        "os.mkdir('run')",
        "lock = open('lock', 'x')",
        "fcntl.lockf(lock := open('lock', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)",
        "fcntl.flock(lock := open(__file__), fcntl.LOCK_EX | fcntl.LOCK_NB)",
    ],
)
def test_a_script_that_claims_a_folder_or_a_lock_passes_against_itself(check, claim):
    assert check(f"import fcntl, os\n{claim}\n{CLASSIFIER}")["verdict"] == "identical"


def test_one_side_does_not_read_what_the_other_has_cached(check):
    caching = edit(
        CLASSIFIER,
        *("import copy", "import os"),
        *("for step", "if not os.path.exists('data.pt'):\n    torch.save(data, 'data.pt')\nfor step"),
        *("enumerate(data, 1)", "enumerate(torch.load('data.pt'), 1)"),
    )
    assert check(caching, edit(caching, "torch.save(data,", "torch.save(data[::-1],"))["verdict"] == "diverged"

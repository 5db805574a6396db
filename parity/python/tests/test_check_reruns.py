"""Reruns prove edits, and their patch makes plain runs agree."""

import subprocess

import pytest

from checking import CLASSIFIER, assert_passes, confirmed, edit, report_of, run, summary

PRINTING = CLASSIFIER + "    print([weight.tolist() for weight in model.parameters()])\n"
ZERO, BACKWARD = "    optimizer.zero_grad()\n", "    loss.backward()\n"
CLIP = "    nn.utils.clip_grad_norm_(model.parameters(), 0.1)\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            (folder / name).unlink()
        else:
            (folder / name).write_text(text)


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def plain_run(python, folder):
    return subprocess.run([python, "train.py"], cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def since_revision(tmp_path, warm_torch):
    """Commits the old files and checks the new ones against them. The patch must bring back the old results."""

    def check(old, new):
        write(tmp_path, old)
        git(tmp_path, "init")
        git(tmp_path, "add", ".")
        git(tmp_path, "commit", "-m", "old")
        wanted = plain_run(warm_torch, tmp_path)
        write(tmp_path, new)
        assert plain_run(warm_torch, tmp_path) != wanted
        status = git(tmp_path, "status", "--porcelain")
        report = report_of(tmp_path, "train.py", "--left-rev", "HEAD", "--patch", ".git/fix", "--python", warm_torch)
        assert git(tmp_path, "status", "--porcelain") == status
        git(tmp_path, "apply", ".git/fix")
        assert plain_run(warm_torch, tmp_path) == wanted
        assert report["explained"] and {each["evidence"] for each in report["causes"]} == {"rerun"}, summary(report)
        return report

    return check


def stages(version, faults=()):
    """200 functions that all run on the data, in NumPy, so that no replay has a lead."""
    bodies = ["x * 1.0", "1.0 * x"]
    functions = [f"def stage{n}(x):\n    return {'x * 1.01' if n in faults else bodies[version]}\n" for n in range(202)]
    return "\n\n".join([*functions, f"ALL = [{', '.join(f'stage{n}' for n in range(202))}]\n"])


@pytest.mark.parametrize(("faults", "most"), [([137], 12), ([23, 171], 20)])
def test_faults_are_found_among_200_harmless_hunks(since_revision, tmp_path, faults, most):
    prepare = "    x = torch.from_numpy(functools.reduce(lambda x, stage: stage(x), stages.ALL, x.numpy()))\n"
    script = edit(PRINTING, "import copy", "import functools, stages", ZERO, prepare + ZERO)
    # The two faults must not be one change.
    new = stages(1, faults).replace("x * 1.01", "x + 0.01", len(faults) - 1)
    report = since_revision({"train.py": script, "stages.py": stages(0)}, {"stages.py": new})
    assert [each["source"] for each in confirmed(report)] == [f"stages.py:{4 * n + 2}" for n in faults]
    assert report["reruns"] <= most
    assert (tmp_path / "stages.py").read_text().count("1.0 * x") == 202 - len(faults)


def test_a_moved_line_among_200_hunks_is_one_cause(since_revision):
    script = edit(PRINTING, "import copy", "import stages\n[stage(1) for stage in stages.ALL]")
    old, new = edit(script, BACKWARD, BACKWARD + CLIP), edit(script, ZERO, CLIP + ZERO)
    report = since_revision({"train.py": old, "stages.py": stages(0)}, {"train.py": new, "stages.py": stages(1)})
    (cause,) = report["causes"]
    assert (cause["source"], cause["left_source"], len(cause["edits"])) == ("train.py:12", "train.py:15", 2)
    assert report["reruns"] <= 20


def test_a_second_fault_that_shows_later_is_found_too(since_revision):
    old = PRINTING + "    if step == 2:\n        optimizer.param_groups[0]['lr'] = 0.005\n"
    report = since_revision({"train.py": old}, {"train.py": edit(old, "0.005", "0.002", "ReLU", "Tanh")})
    assert [(each["source"], each["step"]) for each in report["causes"]] == [("train.py:7", 1), ("train.py:17", 3)]
    assert report["causes"][1]["right"] == "0.002"


def test_a_patch_brings_back_a_file_that_it_needs(since_revision):
    old = edit(PRINTING, "import copy", "from sizes import RATE", "lr=0.01", "lr=RATE")
    report = since_revision({"train.py": old, "sizes.py": "RATE = 0.03\n"}, {"train.py": PRINTING, "sizes.py": None})
    assert report["causes"][0]["source"] == "train.py:8"


def test_a_patch_keeps_a_new_line_that_stands_where_a_needed_one_stood(since_revision, tmp_path):
    old = edit(PRINTING, "data = ", "model[1].eps = 0.1\ndata = ")
    report = since_revision({"train.py": old}, {"train.py": edit(old, "model[1].eps = 0.1", "title = 'second try'")})
    assert len(report["causes"]) == 1 and "second try" in (tmp_path / "train.py").read_text()


def test_a_line_that_only_uses_a_faulty_edit_is_not_its_source(since_revision):
    old = edit(PRINTING, BACKWARD, BACKWARD + CLIP)
    new = edit(old, CLIP, "    norm = " + CLIP.lstrip().replace("0.1", "0.2")) + "    assert norm > 0\n"
    assert [each["source"] for each in since_revision({"train.py": old}, {"train.py": new})["causes"]] == [
        "train.py:14"
    ]


def test_a_file_with_windows_line_ends_is_patched(since_revision):
    old = PRINTING.replace("\n", "\r\n").rstrip()
    assert since_revision({"train.py": old}, {"train.py": edit(old, "0.01", "0.02")})["causes"][0]["left"] == "0.01"


def test_arguments_and_variables_are_edits(tmp_path, warm_torch):
    read = "import os, sys\nrate, smooth = float(sys.argv[2]), float(os.environ['SMOOTH'])"
    script = edit(CLASSIFIER, "import copy", read, "lr=0.01", "lr=rate", "(x), y)", "(x), y, label_smoothing=smooth)")
    write(tmp_path, {"a.py": script})
    sides = ["NAME=a SMOOTH=0 a.py --rate 0.01 --name a", "NAME=b SMOOTH=0.1 a.py --rate 0.02 --name b"]
    report = report_of(tmp_path, *sides, "--python", warm_torch, "--patch", "fix.patch")
    assert sorted((each["source"], each["edits"]) for each in confirmed(report)) == [
        ("a.py:13", [{"kind": "variable", "left": "SMOOTH=0", "right": "SMOOTH=0.1"}]),
        ("a.py:9", [{"kind": "argument", "left": "--rate 0.01", "right": "--rate 0.02"}]),
    ]
    assert not (tmp_path / "fix.patch").exists()


def test_reruns_that_run_out_confirm_no_edit(tmp_path, warm_torch):
    prepare = "    x = torch.from_numpy(functools.reduce(lambda x, stage: stage(x), stages.ALL, x.numpy()))\n"
    script = edit(CLASSIFIER, "import copy", "import functools, stages", ZERO, prepare + ZERO)
    write(tmp_path, {"a/t.py": script, "b/t.py": script, "a/stages.py": stages(0), "b/stages.py": stages(1, [0])})
    report = report_of(tmp_path, "a/t.py", "b/t.py", "--python", warm_torch, "--reruns", 2)
    assert not confirmed(report) and report["reruns"] == 2
    assert "b/stages.py:2" in [each["source"] for each in report["causes"] if each["evidence"] == "none"]
    assert any("--reruns" in note for note in report["notes"])


def test_a_script_that_never_repeats_itself_gets_no_edit_confirmed(check):
    script = edit(CLASSIFIER, "manual_seed(0)", "manual_seed(__import__('time').time_ns())")
    report = check(script, edit(script, "import copy", "import math"))
    assert report["verdict"] == "diverged" and not any(each["edits"] for each in report["causes"])


def test_the_verdict_comes_first_and_a_secret_in_an_edit_is_masked(tmp_path, warm_torch):
    line = "lr=0.01); api_key = 'first-secret-value'"
    old = edit(CLASSIFIER, "lr=0.01)", line)
    write(tmp_path, {"a.py": old, "b.py": edit(old, "0.01", "0.02", "first-", "other-")})
    done = run(tmp_path, "a.py", "b.py", "--python", warm_torch, "--json", "a.json", "--html", "a.html")
    assert done.stderr.startswith("Diverged at step 1") and "Rerun 1 of at most 20" in done.stderr
    for text in (done.stdout, (tmp_path / "a.json").read_text(), (tmp_path / "a.html").read_text()):
        assert "lr=0.02" in text and "secret-value" not in text


def test_a_revision_is_quoted_from_itself_and_a_wrong_one_is_named(tmp_path, warm_torch):
    write(tmp_path, {"train.py": CLASSIFIER})
    assert "not a git repository" in run(tmp_path, "train.py", "--left-rev", "v1").stderr
    for command in (["init"], ["add", "."], ["commit", "-m", "old"]):
        git(tmp_path, *command)
    assert "cannot use the revision v1" in run(tmp_path, "train.py", "--left-rev", "v1").stderr
    assert_passes(report_of(tmp_path, "train.py", "--left-rev", "HEAD", "--python", warm_torch))
    write(tmp_path, {"train.py": "# A new first line.\n" + edit(CLASSIFIER, "0.01", "0.02")})
    shown = run(tmp_path, "train.py", "--left-rev", "HEAD", "--reruns", 0, "--python", warm_torch).stdout
    assert "| optimizer = torch.optim.Adam(model.parameters(), lr=0.01)" in shown


def test_a_patch_never_replaces_a_file_that_the_scripts_read(tmp_path, warm_torch):
    write(tmp_path, {"a.py": CLASSIFIER, "b.py": edit(CLASSIFIER, "0.01", "0.02")})
    done = run(tmp_path, "a.py --x", "b.py --x", "--python", warm_torch, "--patch", "b.py")
    assert done.returncode == 2 and "needs that file" in done.stderr
    assert "import torch" in (tmp_path / "b.py").read_text().splitlines()

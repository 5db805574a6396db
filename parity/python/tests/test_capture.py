"""Sides that are saved, and checked later."""

import json
import shutil
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest

from checking import CLASSIFIER, assert_passes, confirmed, edit, environment, report_of, run
from lockstep_check.program import find_program
from test_check_keras import LOOP as KERAS

LONG = edit(CLASSIFIER, "range(4)", "range(12)") + "    print(loss.item())\n"
SLIPPED = edit(LONG, "nn.ReLU()", "nn.LeakyReLU(0.1)")
PREDICTING = CLASSIFIER.partition("for step")[0] + "for x, _ in data:\n    print(model(x).softmax(-1).tolist())\n"


def capturing(folder, *arguments):
    command = [find_program(), "capture", *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=folder, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


@pytest.fixture
def capture(tmp_path, warm_torch):
    def capture_text(script, name="a", *flags, python=warm_torch):
        (tmp_path / f"{name}.py").write_text(script)
        process = capturing(tmp_path, f"{name}.py", "--out", f"{name}.capture", "--python", python, *flags)
        assert process.communicate()[1] == "" and process.returncode == 0
        return tmp_path / f"{name}.capture"

    return capture_text


def without_names(report):
    return {name: value for name, value in report.items() if name not in ("left", "right")}


def moved_away(folder, *names):
    (folder / "elsewhere").mkdir()
    for name in names:
        shutil.move(folder / name, folder / "elsewhere")
    for script in folder.glob("*.py"):
        script.unlink()
    return folder / "elsewhere"


@pytest.mark.parametrize(
    "scripts",
    [
        (LONG, SLIPPED),
        (LONG, edit(LONG, "lr=0.01", "lr=0.01, fused=True")),
        (CLASSIFIER, edit(CLASSIFIER, "range(4)]", "range(4)][:3]")),
        (PREDICTING, edit(PREDICTING, "LayerNorm(16)", "LayerNorm(16, 0.1)")),
        tuple(
            edit(LONG, "    loss.backward()", f"    (loss / {each}.item()).backward()")
            for each in ("loss", "loss.bfloat16()")
        ),
    ],
    ids=["fault", "rounding", "early end", "outputs", "read floats"],
)
def test_two_captures_give_the_report_of_their_scripts(capture, tmp_path, warm_torch, scripts):
    names = [capture(script, name).name for script, name in zip(scripts, "ab", strict=True)]
    live = report_of(tmp_path, "a.py", "b.py", "--python", warm_torch, "--reruns", 0)
    saved = report_of(moved_away(tmp_path, *names), *names, "--python", warm_torch)
    assert without_names(saved) == without_names(live)


def test_a_capture_is_checked_against_a_script_and_quotes_its_own_source(capture, tmp_path, warm_torch):
    capture(SLIPPED, "a", "--steps", 2)
    (tmp_path / "a.py").write_text(LONG)
    done = run(tmp_path, "a.capture", "a.py", "--python", warm_torch)
    assert done.returncode == 1 and "nn.LeakyReLU(0.1)" in done.stdout and "nn.ReLU()" in done.stdout


def test_keras_is_captured_too(capture, tmp_path, warm_keras):
    capture(KERAS, "a", "--steps", 2, python=warm_keras)
    assert report_of(tmp_path, "a.capture", "a.py", "--python", warm_keras)["verdict"] == "identical"


def test_a_step_that_was_only_watched_and_does_something_new_ends_the_check(capture, tmp_path, warm_torch):
    capture(LONG + '    optimizer.param_groups[0]["lr"] /= 1 + (step == 8)\n')
    (tmp_path / "b.py").write_text(LONG)
    report = report_of(tmp_path, "a.capture", "b.py", "--python", warm_torch)
    assert report["cut_short"] and report["judged_steps"] + report["watched_steps"] <= 8
    assert any("a capture has only watched it" in note for note in report["notes"])
    assert "more --steps" in run(tmp_path, "a.capture", "b.py", "--python", warm_torch, "--steps", 9).stderr


def test_captures_of_other_lengths_are_judged_as_far_as_the_shorter_goes(capture, tmp_path, warm_torch):
    capture(LONG, "a", "--steps", 2), capture(LONG, "b", "--steps", 3)
    report = report_of(tmp_path, "a.capture", "b.capture", "--python", warm_torch)
    assert (report["verdict"], report["judged_steps"], report["cut_short"]) == ("identical", 2, True)


def test_a_capture_keeps_the_steps_that_it_skipped(capture, tmp_path, warm_torch):
    capture(LONG, "a", "--steps", 1, "--skip", 2)
    assert report_of(tmp_path, "a.capture", "a.py", "--python", warm_torch, "--skip", "0,2")["verdict"] == "identical"
    refused = run(tmp_path, "a.capture", "a.py", "--python", warm_torch, "--skip", "1,1")
    assert refused.returncode == 2 and "captured with --skip 2, and not 1" in refused.stderr


def test_two_machines_write_one_capture(capture, tmp_path, warm_torch):
    split = "model(x.chunk(2)[torch.distributed.get_rank()]), y.chunk(2)[torch.distributed.get_rank()]"
    wrap = "torch.distributed.init_process_group('gloo')\nmodel = nn.parallel.DistributedDataParallel(model)\n"
    (tmp_path / "b.py").write_text(edit(SLIPPED, "optimizer = ", wrap + "optimizer = ", "model(x), y", split))
    capture(LONG, "a", "--steps", 2)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        nodes = f"torchrun --nnodes 2 --master-port {probe.getsockname()[1]} --node-rank"
    jobs = [capturing(tmp_path, f"{nodes} {node} b.py", "--out", f"node{node}", "--steps", 2) for node in (0, 1)]
    assert all("1 of the 2 ranks" in job.communicate()[0] for job in jobs)
    assert "lacks rank 1 of 2" in run(tmp_path, "a.capture", "node0").stderr
    shutil.copytree(tmp_path / "node1", tmp_path / "node0", dirs_exist_ok=True)
    live = report_of(
        tmp_path, "a.py", "torchrun --nproc-per-node 2 b.py", "--python", warm_torch, "--steps", 2, "--reruns", 0
    )
    saved = report_of(moved_away(tmp_path, "a.capture", "node0"), "a.capture", "node0", "--python", warm_torch)
    assert confirmed(saved) and without_names(saved) == without_names(live)


def test_a_capture_of_format_1_by_the_oldest_pytorch_opens(tmp_path, warm_torch):
    with tarfile.open(Path(__file__).parent / "capture-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "b.py").write_text(CLASSIFIER)
    report = report_of(tmp_path, "a.capture", "b.py", "--python", warm_torch)
    assert_passes(report)
    assert "PyTorch 2.9" in json.dumps(report["left"])
    (tmp_path / "b.py").write_text(edit(CLASSIFIER, "lr=0.01", "lr=0.02"))
    assert [
        each["subject"] for each in confirmed(report_of(tmp_path, "a.capture", "b.py", "--python", warm_torch))
    ] == ["lr"]


def test_damage_and_a_newer_format_are_refused(capture, tmp_path):
    part = capture(CLASSIFIER, "a", "--steps", 1) / "ranks-0-0"

    def refusal(file, change):
        before = file.read_bytes()
        file.write_bytes(change(before))
        done = run(tmp_path, "a.capture", "a.py")
        file.write_bytes(before)
        assert done.returncode == 2
        return done.stderr

    for file in (next(part.glob("tensors/*")), next(part.glob("sources/*")), part / "run.json", part / "capture.json"):
        assert "is damaged" in refusal(file, lambda content: content[:-1])
        assert "is damaged" in refusal(file, lambda content: bytes([content[0] ^ 1]) + content[1:])
    assert "format 2, which is newer" in refusal(
        part / "capture.json", lambda x: x.replace(b'"format": 1', b'"format": 2')
    )
    assert "second side" in run(tmp_path, "a.capture").stderr


def test_nothing_is_overwritten_or_left_half_written(capture, tmp_path, warm_torch):
    capture(CLASSIFIER, "a", "--steps", 1)
    (tmp_path / "b.py").write_text(CLASSIFIER + "    assert step < 2\n")
    before = {each: each.is_dir() or each.read_bytes() for each in tmp_path.rglob("*")}
    for out, words in (("a.capture", "overwrites nothing"), ("b.py", "overwrites nothing"), ("new", "AssertionError")):
        assert words in capturing(tmp_path, "b.py", "--out", out, "--python", warm_torch).communicate()[1]
    assert run(tmp_path, "a.capture", "a.py", "--python", warm_torch).returncode == 0
    assert before == {each: each.is_dir() or each.read_bytes() for each in tmp_path.rglob("*")}


def test_a_capture_holds_no_secret(capture, tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hunter2-of-the-environment")
    script = edit(
        CLASSIFIER,
        *("optimizer = ", 'import os\nmodel.note = os.environ["HUB_TOKEN"]\noptimizer = '),
        *("    loss = ", '    api_key = "hunter2-of-the-source"; loss = '),
    )
    files = [each for each in capture(script, "a", "--steps", 1).rglob("*") if each.is_file()]
    assert not [each for each in files if b"hunter2" in each.read_bytes()]
    assert any(b"api_key" in each.read_bytes() for each in files)

"""The recorder itself, on plain arrays: a line is fitted by gradient descent."""

import json
from collections import namedtuple

import numpy as np
import pytest

from lockstep_recorder import Recorder, RecorderError, assert_parity, compare, records
from support import assert_same_bits, diverged, notes, outcome, read, steps_in


def fit(folder, count=4, *, start=1.0, rate=0.25, data=2.0, name="line", **options):
    """Minimises (w x)^2 / 2, so that each step multiplies w by 1 - rate x^2."""
    state = {"param": {name: {"w": np.array([start], np.float32)}}}
    recorder = Recorder(folder, state, **options)
    for _ in range(count):
        x = recorder.begin(x=np.array([data], np.float32))
        w = state["param"][name]["w"]
        gradients = recorder.gradients({name: {"w": w * x * x}})
        state["param"] = {name: {"w": w - rate * gradients[name]["w"]}}
        recorder.end(loss=(w * x) ** 2 / 2)
    return recorder


def values(folder, step):
    return {name: array.tolist() for name, array in read(folder, step).items()}


def test_a_step_holds_its_inputs_losses_and_gradients_and_the_state_after_it(tmp_path):
    fit(tmp_path, rate=0.125)
    assert values(tmp_path, 0) == {"param/line/w": [1]}
    assert values(tmp_path, 2) == {"input/x": [2], "loss/loss": 0.5, "grad/line/w": [2], "param/line/w": [0.25]}
    header = json.loads((tmp_path / "run.json").read_text())
    assert (header["format"], header["dtype"], header["follows"]) == (1, "f32", False)


def test_a_follower_takes_the_batch_and_starts_each_step_from_the_record(tmp_path):
    fit(tmp_path / "a", rate=0.125)
    fit(tmp_path / "b", start=7, data=9, rate=0.0625, follow=tmp_path / "a")
    assert values(tmp_path / "b", 0) == {"param/line/w": [1]}
    assert values(tmp_path / "b", 2) == {"input/x": [2], "loss/loss": 0.5, "grad/line/w": [2], "param/line/w": [0.375]}


def test_a_follower_records_its_own_gradient_and_applies_the_followed_one(tmp_path):
    fit(tmp_path / "a", 1)
    recorder = Recorder(tmp_path / "b", {"param": {"line": {"w": np.zeros(1)}}}, follow=tmp_path / "a")
    for _ in recorder.batches():
        assert recorder.gradients({"line": {"w": np.array([5.0])}})["line"]["w"] == 4
        recorder.end()
    assert values(tmp_path / "b", 1)["grad/line/w"] == [5]


@pytest.mark.parametrize(
    ("window", "kept"), [({"steps": 2}, [0, 1, 2]), ({"steps": range(4, 6)}, [3, 4, 5]), ({"last": 2}, [6, 7, 8])]
)
def test_a_window_keeps_its_steps_and_the_state_before_them(tmp_path, window, kept):
    fit(tmp_path / "a", 8, rate=0.125, **window)
    assert steps_in(tmp_path / "a") == kept
    assert values(tmp_path / "a", kept[0])["param/line/w"] == [0.5 ** kept[0]]
    assert fit(tmp_path / "b", 10, start=3, rate=0.125, follow=tmp_path / "a").done
    assert steps_in(tmp_path / "b") == kept
    assert outcome(compare(tmp_path / "a", tmp_path / "b")) == ("identical", 2)


def test_repeated_losses_and_updates_are_numbered(tmp_path):
    recorder = Recorder(tmp_path, {"param": {"w": np.zeros(())}})
    recorder.begin()
    recorder.gradients({"w": 1.0})
    recorder.gradients({"w": 2.0})
    recorder.end({"critic": [3, 4]})
    assert values(tmp_path, 1) == {"param/w": 0, "grad/w": 1, "grad/w#2": 2, "loss/critic": 3, "loss/critic#2": 4}


def test_following_keeps_the_containers_of_a_tree(tmp_path):
    Pair = namedtuple("Pair", ["kernel", "bias"])
    for folder, fill, follow in (("a", 1.0, None), ("b", 0.0, tmp_path / "a")):
        state = {"param": [Pair(np.full((2, 3), fill), None)]}
        recorder = Recorder(tmp_path / folder, state, follow=follow, layouts={"0/kernel": (1, 0)})
        recorder.begin()
        recorder.end()
    assert state["param"][0].kernel.tolist() == [[1, 1, 1], [1, 1, 1]]
    assert read(tmp_path / "b", 1)["param/0/kernel"].shape == (3, 2)


def test_unmatched_names_are_listed_with_the_nearest_and_a_rename_map_joins_them(tmp_path):
    fit(tmp_path / "a")
    with pytest.raises(RecorderError, match=r"only here: param/lime/w \[1\]; nearest: param/line/w"):
        fit(tmp_path / "b", name="lime", follow=tmp_path / "a")
    fit(tmp_path / "b", name="lime", follow=tmp_path / "a", rename={"lime": "line"})
    assert_same_bits(read(tmp_path / "a", 4), read(tmp_path / "b", 4))
    fit(tmp_path / "c", name="lime")
    assert {"param/line/w", "param/lime/w"} <= diverged(compare(tmp_path / "a", tmp_path / "c"))


def test_what_one_record_ignores_is_not_missed_by_the_checker(tmp_path):
    for folder, extra, ignore in (("a", {}, []), ("b", {"spare": np.ones(2)}, ["*/spare"]), ("c", {"spare": 1.0}, [])):
        recorder = Recorder(tmp_path / folder, {"param": {"w": np.ones(2), **extra}}, ignore=ignore)
        recorder.begin()
        recorder.end(loss=1)
    assert "param/spare" not in read(tmp_path / "b", 1)
    assert compare(tmp_path / "a", tmp_path / "c").verdict == "diverged"
    assert compare(tmp_path / "b", tmp_path / "c").verdict == "identical"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"lime": "x"}}, "nothing is named 'lime'; nearest: line/w"),
        ({"layouts": {"input/y": (0,)}}, "nothing fits 'input/y'; nearest: input/x"),
        ({"layouts": {"input/x": (1, 0)}}, r"no order of the axes of shape \(1,\)"),
        ({"steps": 0}, "steps must be"),
        ({"steps": range(1, 9, 2)}, "consecutive"),
        ({"last": 0}, "at least 1"),
        ({"follow": "no-such-folder"}, "holds no record"),
        ({"options": {"when": object()}}, "options must be"),
        ({"layers": True}, "need PyTorch modules or Keras layers"),
    ],
)
def test_a_wrong_argument_is_named(tmp_path, options, message):
    with pytest.raises(RecorderError, match=message):
        fit(tmp_path, **options)


def test_calls_out_of_order_are_errors(tmp_path):
    recorder = Recorder(tmp_path, {"param": {"w": np.ones(2)}})
    with pytest.raises(RecorderError, match="without a begin"):
        recorder.end()
    recorder.begin()
    with pytest.raises(RecorderError, match="has had no end"):
        recorder.begin()
    recorder.end()
    recorder.begin()
    with pytest.raises(RecorderError, match=r"loss/each must be one number, not float64 of shape \[2\]"):
        recorder.end(each=np.ones(2))
    recorder.gradients({"w": np.ones(2)})
    with pytest.raises(RecorderError, match=r"call end\(\) last"):
        recorder.begin()


def test_a_record_is_replaced_only_on_request_and_other_files_stay(tmp_path):
    fit(tmp_path, 4)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(RecorderError, match="holds a record already"):
        fit(tmp_path, 2)
    with pytest.raises(RecorderError, match="both followed and written"):
        fit(tmp_path, follow=tmp_path, overwrite=True)
    assert steps_in(tmp_path) == [0, 1, 2, 3, 4]
    fit(tmp_path, 2, overwrite=True)
    assert steps_in(tmp_path) == [0, 1, 2]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_write_that_fails_leaves_no_part_of_its_file(tmp_path, monkeypatch):
    save = records.save_file

    def fill_the_disk(tensors, file, metadata):
        save(tensors, file, metadata)
        if "000003" in file.name:
            raise OSError("No space left on device")

    monkeypatch.setattr(records, "save_file", fill_the_disk)
    with pytest.raises(RecorderError, match="No space left"):
        fit(tmp_path)
    assert steps_in(tmp_path) == [0, 1, 2]
    assert len(list(tmp_path.iterdir())) == 4


def test_a_damaged_record_cannot_be_followed(tmp_path):
    fit(tmp_path / "a")
    (tmp_path / "a/step-000002.safetensors").write_bytes(b"cut")
    with pytest.raises(RecorderError, match=r"cannot read .*step-000002"):
        fit(tmp_path / "b", follow=tmp_path / "a")
    (tmp_path / "a/step-000002.safetensors").unlink()
    with pytest.raises(RecorderError, match="lacks step 2"):
        fit(tmp_path / "c", follow=tmp_path / "a")


def test_assert_parity_prints_the_report_or_fails_with_it(tmp_path, capsys):
    fit(tmp_path / "a")
    fit(tmp_path / "same", follow=tmp_path / "a")
    fit(tmp_path / "other", follow=tmp_path / "a", rate=0.2)
    assert_parity(tmp_path / "a", tmp_path / "same")
    assert "identical" in capsys.readouterr().out.lower()
    with pytest.raises(AssertionError, match="param/line/w"):
        assert_parity(tmp_path / "a", tmp_path / "other")
    with pytest.raises(RecorderError, match="state"):
        assert_parity(tmp_path / "a", tmp_path / "same", require=["state"])
    with pytest.raises(RecorderError, match="set LOCKSTEP_PARITY_TEST"):
        assert_parity(tmp_path / "a", tmp_path / "same", program=tmp_path / "missing")


def test_a_follower_notes_how_far_its_own_batch_and_first_weights_were_from_the_records(tmp_path):
    fit(tmp_path / "a", rate=0.125)
    fit(tmp_path / "b", start=7, data=3, rate=0.125, follow=tmp_path / "a")
    batch = {"name": "input/x", "largest": 1, "relative": 0.5}
    assert notes(tmp_path / "b", 1, "replaced") == [batch, {"name": "param/line/w", "largest": 6, "relative": 6}]
    assert notes(tmp_path / "b", 2, "replaced") == [batch]
    fit(tmp_path / "same", rate=0.125, follow=tmp_path / "a")
    with pytest.raises(KeyError, match="replaced"):
        notes(tmp_path / "same", 1, "replaced")


@pytest.mark.parametrize(
    ("prepare", "verdict"),
    [(lambda x: 2 * x - 1, "diverged"), (np.flip, "identical"), (lambda x: x.astype(np.float16), "identical")],
    ids=["scaled", "other examples", "rounded"],
)
def test_following_does_not_hide_a_batch_that_is_scaled_otherwise(tmp_path, prepare, verdict):
    pixels = np.random.default_rng(0).uniform(0.1, 1, 64).astype(np.float32)
    for name, x, follow in (("a", pixels, None), ("b", prepare(pixels).astype(np.float32), tmp_path / "a")):
        recorder = Recorder(tmp_path / name, {"param": {"w": np.ones(1, np.float32)}}, follow=follow)
        recorder.end(loss=recorder.begin(x=x).sum())
    report = compare(tmp_path / "a", tmp_path / "b")
    assert report.verdict == verdict
    assert [cause["site"] for cause in report.details["causes"]] == (["input/x"] if verdict == "diverged" else [])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "uint64"])
def test_batches_have_the_dtype_of_the_recorded_inputs(tmp_path, dtype):
    recorder = Recorder(tmp_path / "a", {"param": {"w": 1.0}})
    recorder.begin(keep=np.array([1, 0, 1], dtype))
    recorder.end()
    batch = next(Recorder(tmp_path / "b", {"param": {"w": 1.0}}, follow=tmp_path / "a").batches())
    assert (batch["keep"].dtype, batch["keep"].tolist()) == (dtype, [1, 0, 1])

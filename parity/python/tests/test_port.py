"""The way from a PyTorch model to a verified port that docs/recorder.md takes, with the programs in samples/port."""

import json
import os
import subprocess
from collections import OrderedDict
from pathlib import Path

import keras
import pytest
import tensorflow as tf
import torch
from keras import layers
from torch import nn

import train_keras
import train_torch
from lockstep_recorder import Flattened, Recorder, assert_parity, compare
from support import diverged, diverged_groups, onset, outcome

GROUPS = ["loss", "grad", "state", "param", "opt"]
#: The first batch norm averages so many values that n against n - 1 stays within rounding.
VARIANCE = "state/norm2/moving_variance"
ALIGNED = ["--epsilon=1e-5", "--momentum=0.9"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    train_torch.main([str(folder / "short"), "--steps=3"])
    train_torch.main([str(folder / "adam")])
    train_torch.main([str(folder / "sgd"), "--sgd"])
    train_torch.main([str(folder / "f64"), "--sgd", "--f64", f"--follow={folder / 'sgd'}"])
    return folder


def check_keras(original, folder, *flags, **options):
    train_keras.main([str(folder), f"--follow={original}", *flags])
    report = compare(original, folder, **options)
    print(report)
    return report


def test_with_each_frameworks_defaults_the_runs_part_at_the_first_batch_norm(originals, tmp_path):
    assert onset(check_keras(originals / "short", tmp_path)) == (1, "output/norm1")


def test_with_batch_norm_and_adam_set_alike_only_what_keras_cannot_set_is_left(originals, tmp_path):
    report = check_keras(originals / "short", tmp_path, *ALIGNED, "--adam-epsilon=1e-8")
    assert {name for name in diverged(report) if not name.startswith("param/")} == {VARIANCE}
    assert diverged_groups(compare(originals / "short", tmp_path, ignore=["*/moving_variance"])) == {"param"}


def test_with_sgd_and_the_moving_variance_ignored_the_keras_port_passes_fifty_steps(originals, tmp_path):
    assert diverged(check_keras(originals / "sgd", tmp_path, *ALIGNED, "--sgd")) == {VARIANCE}
    for noise in (None, originals / "f64"):
        report = assert_parity(originals / "sgd", tmp_path, ignore=["*/moving_variance"], require=GROUPS, noise=noise)
        assert outcome(report) == ("rounding", 50)


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_the_lockstep_port_passes_fifty_steps_with_nothing_ignored(originals, mode):
    port = Path(os.environ["LOCKSTEP_PARITY_TEST"]).with_name("port")
    flags = [f"--against={originals / 'adam'}", f"--mode={mode}", f"--require={','.join(GROUPS)}", "--threads=1"]
    result = subprocess.run([port, "run", "classifier", *flags, "--json", "-"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert (report["verdict"], report["judged_steps"]) == ("rounding", 50)


def pytorch_and_keras(folder, torch_layers, keras_layers, **options):
    """Two steps of SGD on the mean square of the output."""
    torch.manual_seed(0)
    original = nn.Sequential(OrderedDict(torch_layers))
    optimizer = torch.optim.SGD(original.parameters(), 0.01)
    recorder = Recorder(folder / "torch", original, optimizer, layers=True, **options)
    for _ in range(2):
        optimizer.zero_grad()
        loss = original(recorder.begin(x=torch.randn(4, 2, 6, 6))).square().mean()
        loss.backward()
        optimizer.step()
        recorder.end(loss=loss)

    port, optimizer = keras.Sequential(keras_layers), keras.optimizers.SGD(0.01)
    recorder = Recorder(folder / "keras", port, optimizer, layers=True, follow=folder / "torch")
    for batch in recorder.batches():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(port(batch["x"]) ** 2)
        optimizer.apply(tape.gradient(loss, port.trainable_variables), port.trainable_variables)
        recorder.end(loss=loss)
    return compare(folder / "torch", folder / "keras")


def test_same_padding_at_stride_two_diverges_and_explicit_padding_cures_it(tmp_path):
    def original():
        return {"conv": nn.Conv2d(2, 3, 3, 2, 1), "up": nn.ConvTranspose2d(3, 2, 2, 2)}

    def up():
        return layers.Conv2DTranspose(2, 2, 2, name="up")

    report = pytorch_and_keras(tmp_path / "same", original(), [layers.Conv2D(3, 3, 2, "same", name="conv"), up()])
    assert onset(report) == (1, "output/conv")
    padded = [layers.ZeroPadding2D(1), layers.Conv2D(3, 3, 2, name="conv"), up()]
    assert pytorch_and_keras(tmp_path / "padded", original(), padded)


def test_a_wrong_order_of_flattening_is_traced_to_the_linear_layer(tmp_path):
    original = {"conv": nn.Conv2d(2, 3, 3), "flat": nn.Flatten(), "head": nn.Linear(48, 2)}
    port = [layers.Conv2D(3, 3, name="conv"), layers.Flatten(), layers.Dense(2, name="head")]
    assert onset(pytorch_and_keras(tmp_path, original, port, layouts={"head": Flattened(1)})) == (1, "output/head")

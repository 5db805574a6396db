"""What follows the judged steps."""

import pytest

from checking import assert_cause, assert_passes, confirmed, edit, report_of, run, summary

LONG = """\
import torch
import torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(1, 61):
    x = torch.randn(16, 6)
    y = x[:, :3].argmax(1)
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 25 == 0:
        model.eval()
        with torch.no_grad():
            score = F.cross_entropy(model(x), y).item()
        model.train()
"""
DRIFTING = edit(
    LONG,
    "    loss = F.cross_entropy(model(x), y)\n",
    '    with torch.autocast("cpu"):\n        z = model(x)\n    loss = F.cross_entropy(z.float(), y)\n',
)

# Each first acts at step 40, or in the validation that belongs to step 26.
FAULTS = {
    "weight": (
        40,
        "    optimizer.zero_grad()",
        "    loss = loss * (0.5 if step >= 40 else 1.0)  # cause\n    optimizer.zero_grad()",
    ),
    "rate": (
        40,
        "    optimizer.step()",
        "    optimizer.param_groups[0]['lr'] = 0.01 if step < 40 else 0.02  # cause\n    optimizer.step()",
    ),
    "clearing": (40, "    optimizer.zero_grad()", "    optimizer.zero_grad() if step != 40 else None  # cause"),
    "labels": (40, "argmax(1)\n", "argmax(1).roll(step // 40)  # cause\n"),
    "validation": (26, "        model.eval()", "        model.train()  # cause"),
}


def test_equal_scripts_are_watched_to_their_end_in_one_run(tmp_path, warm_torch):
    (tmp_path / "a.py").write_text(LONG)
    done = run(tmp_path, "a.py", "a.py --unused", "--python", warm_torch)
    assert done.stdout.startswith("IDENTICAL over 5 steps judged and 55 watched, to the scripts' end")
    assert "something new" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "watched", "cut_short"),
    [(["--steps", "5"], 0, True), (["--watch", "10"], 10, True), (["--steps", "2", "--watch", "all"], 58, False)],
)
def test_the_flags_say_how_far_to_watch(check, flags, watched, cut_short):
    report = check(LONG, LONG, flags=flags)
    assert (report["watched_steps"], report["cut_short"]) == (watched, cut_short)
    assert len(report["losses"]["loss"]["left"]) == report["judged_steps"] + watched


def test_drift_alone_is_no_fault(check):
    report = check(LONG, DRIFTING)
    assert report["verdict"] == "rounding" and report["judged_steps"] > 5 and not report["cut_short"], summary(report)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("base", [LONG, DRIFTING], ids=["same bits", "drifting"])
def test_a_late_fault_is_found_at_its_step_and_line(check, tmp_path, base, fault):
    step, *change = FAULTS[fault]
    report = check(LONG, edit(base, *change))
    assert confirmed(report), summary(report)
    assert_cause(tmp_path, report, step, confirmed(report)[0]["kind"])


def test_a_side_that_stops_early_has_diverged_and_one_that_raises_is_an_error(check, tmp_path, warm_torch):
    assert check(LONG, edit(LONG, "61", "41"))["first"]["step"] == 41
    (tmp_path / "right.py").write_text(LONG + "    assert step < 30, 'too far'\n")
    done = run(tmp_path, "left.py", "right.py", "--python", warm_torch)
    assert done.returncode == 2 and "too far" in done.stderr


def test_a_decision_that_rounding_has_flipped_is_not_called_a_fault(check):
    deciding = "    if step > 20 and int(loss.item() * 1e6) % 2:\n        optimizer.param_groups[0]['lr'] *= 0.9\n"
    report = check(LONG + deciding, DRIFTING + deciding)
    assert_passes(report)
    assert report["cut_short"] and any("may be rounding" in note for note in report["notes"])


def test_updates_by_hand_are_watched(check, tmp_path):
    left = """\
import torch
torch.manual_seed(0)
w = torch.randn(4, requires_grad=True)
for step in range(1, 31):
    (torch.randn(8, 4) @ w - 1).square().mean().backward()
    w.data -= 0.05 * w.grad  # cause
    w.grad = None
"""
    assert_cause(tmp_path, check(left, edit(left, "0.05", "(0.05 if step < 20 else 0.1)")), 20, "constant")


def test_a_collapse_is_found_beside_the_cause(check):
    report = check(LONG, edit(LONG, "y = x[:, :3].argmax(1)", "y = x[:, :3].argmax(1) * 0", "0.01", "0.1"))
    assert [(each["kind"], each["side"]) for each in report["health"]] == [("collapse", "right")]
    assert confirmed(report)


def test_a_keras_schedule_is_found_at_the_epoch_where_it_acts(tmp_path, warm_keras):
    left = """\
import keras
import numpy as np
keras.utils.set_random_seed(0)
x = np.random.default_rng(0).normal(size=(32, 4)).astype("float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "mse")
schedule = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * (1 if epoch < 3 else 0.5))  # cause
model.fit(x, x[:, :1], batch_size=8, epochs=5, verbose=0, callbacks=[schedule], validation_data=(x, x[:, :1]))
"""
    (tmp_path / "a.py").write_text(left)
    (tmp_path / "b.py").write_text(edit(left, "0.5))", "0.4))", '"mse")', '"mse", run_eagerly=True)'))
    assert_cause(tmp_path, report_of(tmp_path, "a.py", "b.py", "--python", warm_keras), 13, "attribute")


def test_a_keras_generator_that_is_never_thawed_gets_its_cause_and_a_collapse(tmp_path, warm_keras):
    left = """\
import keras
import numpy as np
import tensorflow as tf
from keras import layers
keras.utils.set_random_seed(0)
def encoder(outputs):
    stack = [layers.Conv2D(8, 4, 2, "same"), layers.BatchNormalization(), layers.LeakyReLU(0.2)]
    return keras.Sequential([keras.Input((8, 8, 1)), *stack, layers.Conv2D(outputs, 4)])
g_encoder, second_encoder, critic = encoder(4), encoder(4), encoder(1)
rebuild = [layers.Conv2DTranspose(8, 4, activation="relu"), layers.Conv2DTranspose(1, 4, 2, "same", activation="tanh")]
g_decoder = keras.Sequential([keras.Input((1, 1, 4)), *rebuild])
d_adam, g_adam = keras.optimizers.Adam(0.01, 0.5), keras.optimizers.Adam(0.01, 0.5)
entropy = keras.losses.BinaryCrossentropy(from_logits=True)
levels = np.random.default_rng(0).uniform(0.3, 0.8, (60, 8, 1, 1, 1))
for x in tf.constant(levels * np.ones((8, 8, 1)), tf.float32):
    with tf.GradientTape(persistent=True) as tape:
        z = g_encoder(x, training=True)
        rebuilt = g_decoder(z)
        on_real, on_fake = tf.split(critic(tf.concat([x, rebuilt], 0), training=True), 2)
        d_loss = entropy(tf.ones_like(on_real), on_real) + entropy(tf.zeros_like(on_fake), on_fake)
        g_loss = entropy(tf.ones_like(on_fake), on_fake) + 50 * tf.reduce_mean(tf.abs(x - rebuilt))
        g_loss += tf.reduce_mean((z - second_encoder(rebuilt, training=True)) ** 2)
    g_encoder.trainable = g_decoder.trainable = False  # cause
    d_adam.apply(tape.gradient(d_loss, critic.trainable_weights), critic.trainable_weights)
    g_encoder.trainable = g_decoder.trainable = True
    weights = g_encoder.trainable_weights + g_decoder.trainable_weights + second_encoder.trainable_weights
    g_adam.apply(tape.gradient(g_loss, weights), weights)
"""
    (tmp_path / "a.py").write_text(left)
    (tmp_path / "b.py").write_text(edit(left, "    g_encoder.trainable = g_decoder.trainable = True\n", ""))
    report = report_of(tmp_path, "a.py", "b.py", "--python", warm_keras, "--watch", "all", "--reruns", "0")
    assert [(each["kind"], each["side"]) for each in report["health"]] == [("collapse", "right")]
    assert [each["source"] for each in confirmed(report)] == ["b.py:23"], summary(report)

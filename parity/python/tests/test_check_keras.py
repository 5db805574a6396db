"""`parity-test check` on Keras and TensorFlow scripts, and on ports from PyTorch."""

import sys
from pathlib import Path

import pytest

from checking import assert_cause, assert_passes, confirmed, edit, report_of, summary

SAMPLES = Path(__file__).parents[3] / "samples"

LOOP = """\
import keras
import numpy as np
import tensorflow as tf
from keras import layers
keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
xs, ys = random.normal(size=(2, 8, 6)).astype("float32"), random.integers(0, 3, (2, 8))
hidden = layers.Dense(5, "tanh")
model = keras.Sequential([keras.Input((6,)), hidden, layers.Dense(3)])
optimizer = keras.optimizers.SGD(0.1)
entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
def step(x, y):
    with tf.GradientTape() as tape:
        logits = model(x, training=True)
        loss = entropy(y, logits)
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
for count, (x, y) in enumerate(zip(xs, ys), 1):
    step(x, y)
"""
FIT = LOOP[: LOOP.index("def step")]
FIT += "model.compile(optimizer, entropy, metrics=['accuracy'])\nmodel.fit(xs[0], ys[0], batch_size=4)\n"
GRAPH = edit(LOOP, "def step", "@tf.function\ndef step")


@pytest.fixture
def check(tmp_path, warm_keras):
    def check_texts(*scripts, flags=()):
        names = ["left.py", "right.py"][: len(scripts)]
        for name, script in zip(names, scripts, strict=True):
            (tmp_path / name).write_text(script)
        return report_of(tmp_path, *names, "--python", warm_keras, *flags)

    return check_texts


def test_clipping_does_not_excuse_a_loss_of_another_size(check, tmp_path):
    gradients = "tape.gradient(loss, model.trainable_weights)"
    clipped = edit(LOOP, gradients, f"tf.clip_by_global_norm({gradients}, 0.01)[0]")
    assert_cause(
        tmp_path, check(clipped, edit(clipped, "entropy(y, logits)", "8 * entropy(y, logits)  # cause")), 1, "structure"
    )


def test_weights_that_are_replaced_by_their_average_at_the_end_differ(check):
    averaged = edit(LOOP, "SGD(0.1)", "SGD(0.1, use_ema=True)")
    report = check(averaged, averaged + "optimizer.finalize_variable_values(model.trainable_weights)\n")
    assert (report["first"] or {}).get("step") == 2, summary(report)


def test_a_saturated_loss_is_no_wrong_kernel(check):
    assert_passes(
        check(edit(LOOP, "entropy(y, logits)", "entropy(y, logits + 20 * tf.one_hot(y, 3) + tf.exp(logits - 200))"))
    )


def test_ganomaly_has_three_causes_which_explain_it(warm_keras):
    sides = [f"ganomaly_{mode}.py --batch 4 --width 2 --steps 1" for mode in ("eager", "graph")]
    report = report_of(SAMPLES / "keras", *sides, "--python", warm_keras)
    found = {(each["subject"], each["left"], each["right"]) for each in confirmed(report)}
    assert found == {("momentum", "0.99", "1.0"), ("phase", "eval", "train"), ("constant", "50", "1")}, summary(report)
    assert report["explained"]


def test_a_gradient_that_tensorflow_drops_is_named_at_its_layer(warm_keras):
    report = report_of(SAMPLES / "keras", "upsampling_penalty.py --interpolation bilinear", "--python", warm_keras)
    assert [(each["kind"], each["site"]) for each in confirmed(report)] == [("gradient", "critic/up_sampling2d")]


def test_a_python_value_that_a_graph_has_frozen_is_named(tmp_path, check):
    script = edit(GRAPH, "entropy(y, logits)", "entropy(y, logits) + count * tf.reduce_mean(logits**2)  # cause")
    assert_cause(tmp_path, check(script), 2, "stale-trace")


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ('"tanh")', '"relu")  # cause', "attribute"),
        ("SGD(0.1)", "SGD(0.11)  # cause", "attribute"),
        ('"tanh")', '"tanh", trainable=False)  # cause', "state-write"),
    ],
)
def test_a_setting_under_fit_is_named_where_it_was_made(tmp_path, check, old, new, kind):
    assert_cause(tmp_path, check(FIT, edit(FIT, old, new)), 1, kind)


def test_a_layer_that_is_frozen_after_tracing_is_named_where_it_was_frozen(tmp_path, check):
    script = edit(GRAPH, "SGD(0.1)", "Adam()") + "    hidden.trainable = False  # cause\n"
    assert_cause(tmp_path, check(script), 2, "state-write")


def test_a_call_without_training_is_one_cause_for_all_its_layers(tmp_path, check):
    script = edit(LOOP, "hidden, layers", "hidden, layers.BatchNormalization(), layers.Dropout(0.2), layers")
    assert_cause(tmp_path, check(script, edit(script, "(x, training=True)", "(x)  # cause")), 1, "phase")


def test_an_average_that_only_the_optimizer_holds_is_compared(tmp_path, check):
    script = edit(LOOP, "SGD(0.1)", "SGD(0.1, use_ema=True, ema_momentum=0.9)")
    assert_cause(tmp_path, check(script, edit(script, "0.9)", "0.5)  # cause")), 2, "attribute")


def test_a_variable_that_an_op_reads_by_itself_keeps_its_gradient(check):
    scale = "gain = hidden.bias\ndef step"
    assert_passes(
        check(
            edit(LOOP, "def step", scale, "entropy(y, logits)", "entropy(y, logits) + tf.reduce_sum(gain * x[0, :5])")
        )
    )


def test_loops_branches_and_draws_in_a_graph_agree_with_eager_code(check):
    body = """\
for _ in tf.range(2):
            x = tf.tanh(x + tf.random.normal((8, 6)))
        logits = model(x, training=True)
        for _ in tf.range(2):
            logits = tf.sin(logits) if tf.reduce_sum(logits) > 0 else logits * logits"""
    report = check(edit(GRAPH, "logits = model(x, training=True)", body))
    assert_passes(report)
    assert any("random draws" in note for note in report["notes"])


def test_xla_passes_where_it_is_right(check):
    assert_passes(check(edit(GRAPH, "@tf.function", "@tf.function(jit_compile=True)")))


def test_a_wrong_result_of_a_compiled_function_is_named(check):
    """No fault of XLA's is at hand, so the real call is made to return other numbers than its graph says."""
    sabotage = """\
from tensorflow.python.eager import context
call = context.Context.call_function
context.Context.call_function = lambda *arguments: [each * 1.01 for each in call(*arguments)]
@tf.function(jit_compile=True)
def prepare(x):
    return tf.tanh(x)
def step"""
    report = check(edit(LOOP, "def step", sabotage, "    step(x, y)", "    step(prepare(x), y)"))
    assert [(each["kind"], each["subject"]) for each in confirmed(report)] == [("kernel", "tanh")], summary(report)


def test_two_replicas_agree_with_one_where_the_batch_norm_is_frozen(warm_keras):
    script = "time_distributed.py --frozen --time loop --frames 2 --batch 4 --image 6"
    report = report_of(SAMPLES / "keras", script, f"{script} --replicas 2", "--steps", 2, "--python", warm_keras)
    assert_passes(report)


def test_batch_norm_over_each_replicas_share_is_named(warm_keras):
    script = "time_distributed.py --time folded --frames 2 --batch 4 --image 6"
    report = report_of(SAMPLES / "keras", script, f"{script} --replicas 2", "--steps", 1, "--python", warm_keras)
    assert [(each["subject"], each["site"]) for each in confirmed(report)] == [
        ("batch", "each_frame/sequential/batch_normalization")
    ], summary(report)


def test_a_port_with_each_frameworks_defaults_has_five_causes():
    sides = "classifier_torch.py", "classifier_keras.py"
    report = report_of(SAMPLES / "port", *sides, "--steps", 1, "--python", sys.executable)
    assert sorted((each["subject"], each["site"]) for each in confirmed(report)) == [
        ("epsilon", "Adam"),
        ("epsilon", "model/norm1"),
        ("momentum", "model/norm1"),
        ("place of epsilon", "Adam"),
        ("stored variance", "model/norm1"),
    ]
    assert report["explained"]


def test_a_port_with_equal_settings_passes_and_says_what_was_shared():
    sides = "classifier_keras.py --sgd --epsilon 1e-5 --momentum 0.9", "classifier_torch.py --sgd"
    report = report_of(SAMPLES / "port", *sides, "--ignore", "*/moving_variance", "--python", sys.executable)
    assert (report["verdict"], report["judged_steps"]) == ("rounding", 5), summary(report)
    assert any("first weights, batches and random masks" in note for note in report["notes"])


SPARSE_LABELS = """\
import keras
import numpy as np
from keras.layers import Dense
keras.utils.set_random_seed(0)
x, y = np.random.normal(size=(24, 6)).astype("float32"), np.random.randint(3, size=24)
model = keras.Sequential([keras.Input((6,)), Dense(8, "tanh"), Dense(3)])
model.compile(keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
"""


def test_sparse_labels_pass_on_both_back_ends(tmp_path, warm_keras):
    (tmp_path / "a.py").write_text(SPARSE_LABELS)
    report = report_of(tmp_path, "a.py", "KERAS_BACKEND=torch python a.py", "--python", warm_keras)
    assert (report["verdict"], report["judged_steps"]) == ("rounding", 3)


def test_mixed_float16_adds_no_cause_of_its_own(check):
    mixed = edit(SPARSE_LABELS, "x, y =", "keras.mixed_precision.set_global_policy('mixed_float16')\nx, y =")
    assert_passes(check(SPARSE_LABELS, mixed))
    report = check(SPARSE_LABELS, edit(mixed, "tanh", "relu"), flags=["--reruns", 0])
    assert [each["source"] for each in report["causes"]] == ["right.py:7"], summary(report)

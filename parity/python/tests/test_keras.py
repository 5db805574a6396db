import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

from lockstep_recorder import KerasCallback, Recorder, RecorderError, compare
from support import assert_close, assert_same_bits, outcome, output_order, read, steps_in

BOTH_MODES = pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "function"])


class Network(keras.Model):
    """Makes its variables at its first call, and its head only then."""

    def __init__(self, seed=0, dropout=0.0):
        keras.utils.set_random_seed(seed)
        super().__init__()
        self.stem = keras.Sequential([layers.Conv2D(3, 3, activation="relu"), layers.Conv2D(3, 1)])
        self.norms = [layers.BatchNormalization()]
        self.drop = layers.Dropout(dropout)

    def build(self, input_shape):
        self.last = layers.Dense(2, name="head")

    def call(self, x, training=False):
        return self.last(self.drop(self.norms[0](self.stem(x), training=training), training=training))


def stepper(model, optimizer):
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x, training=True) ** 2)
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    return step


def train(step, recorder=None, steps=3):
    for x in np.random.default_rng(0).normal(size=(steps, 4, 5, 5, 2)).astype("float32"):
        loss = step(recorder.begin(x=x) if recorder else x)
        if recorder:
            recorder.end(loss=loss)


def record(folder, model, optimizer, wrap=lambda step: step, count=3, **options):
    with Recorder(folder, model, optimizer, **options) as recorder:
        train(wrap(stepper(model, optimizer)), recorder, count)


@BOTH_MODES
def test_lazy_variables_are_recorded_as_they_were_made_under_names_that_do_not_count_up(tmp_path, wrap):
    Network()
    record(tmp_path, Network(), optimizers.SGD(0.5), wrap, layers=True)
    start, step = read(tmp_path, 0), read(tmp_path, 1)
    owners = {name.split("/", 1)[1].rpartition("/")[0] for name in start}
    assert owners == {"stem/conv2d", "stem/conv2d_1", "norms/0", "head"}
    assert start["state/norms/0/moving_variance"].tolist() == [1, 1, 1]
    updated = {name: start[name] - 0.5 * step[f"grad/{name[6:]}"] for name in start if name.startswith("param/")}
    assert_close(updated, {name: step[name] for name in updated})
    assert step["output/stem/conv2d"].min() < 0, "from before the layer's own activation"
    assert output_order(tmp_path, 3) == ["stem/conv2d", "stem/conv2d_1", "norms/0", "drop", "head"]


@pytest.mark.parametrize(
    ("wrap", "layers"), [(lambda step: step, True), (tf.function, False)], ids=["eager", "function"]
)
def test_recording_changes_no_bit(tmp_path, wrap, layers):
    results = []
    for recorded in (False, True):
        model, optimizer = Network(dropout=0.5), optimizers.Adam()
        recorder = Recorder(tmp_path, model, optimizer, layers=layers) if recorded else None
        train(wrap(stepper(model, optimizer)), recorder, steps=10)
        results.append(dict(enumerate(variable.numpy() for variable in model.variables + optimizer.variables)))
    assert_same_bits(*results)


@pytest.mark.parametrize(
    ("make_optimizer", "wrap"),
    [
        (optimizers.Adam, tf.function),
        (optimizers.RMSprop, tf.function(jit_compile=True)),
        (lambda: optimizers.SGD(momentum=0.9), lambda step: step),
        (optimizers.Adagrad, lambda step: step),
    ],
)
def test_an_unbuilt_follower_joins_a_window_of_a_record(tmp_path, make_optimizer, wrap):
    record(tmp_path / "a", Network(), make_optimizer(), count=4, steps=range(3, 5), layers=True)
    model, optimizer = Network(seed=1), make_optimizer()
    recorder = Recorder(tmp_path / "b", model, optimizer, follow=tmp_path / "a", layers=True)
    step = wrap(stepper(model, optimizer))
    for batch in recorder.batches():
        recorder.end(loss=step(batch["x"]))
    for number in (2, 3, 4):
        assert_close(read(tmp_path / "a", number), read(tmp_path / "b", number))


def test_a_name_that_only_looks_made_up_is_kept(tmp_path):
    record(tmp_path, keras.Sequential([layers.Dense(2, name="dense_9000")]), optimizers.SGD())
    assert read(tmp_path, 0).keys() == {"param/dense_9000/kernel", "param/dense_9000/bias"}


def test_a_frozen_batch_norm_keeps_its_names_and_its_statistics(tmp_path):
    model = Network()
    model.norms[0].trainable = False
    record(tmp_path, model, optimizers.SGD(), layers=True)
    assert "param/norms/0/gamma" in read(tmp_path, 1)
    assert "grad/norms/0/gamma" not in read(tmp_path, 1)
    assert read(tmp_path, 3)["state/norms/0/moving_variance"].tolist() == [1, 1, 1]


def test_a_function_that_was_traced_before_the_recorder_is_an_error(tmp_path):
    model, optimizer = Network(), optimizers.SGD()
    step = tf.function(stepper(model, optimizer))
    train(step, steps=1)
    with pytest.raises(RecorderError, match=r"before the tf\.function's first call"):
        train(step, Recorder(tmp_path, model, optimizer))


def test_a_model_can_be_saved_while_it_is_recorded_and_is_left_as_it_was(tmp_path):
    model, optimizer = keras.Sequential([layers.Dense(2, activation="tanh")]), optimizers.SGD()
    with Recorder(tmp_path, model, optimizer, layers=True) as recorder:
        train(stepper(model, optimizer), recorder)
        model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.layers[0].kernel, read(tmp_path, 3)["param/dense/kernel"])
    assert "call" not in vars(model.layers[0])
    assert "apply" not in vars(optimizer)


def halving():
    return optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)


@pytest.mark.parametrize(
    ("make_optimizer", "wrap"),
    [
        (lambda: optimizers.Adam(gradient_accumulation_steps=2), tf.function),
        (lambda: optimizers.SGD(momentum=0.9, gradient_accumulation_steps=2), lambda step: step),
        (lambda: optimizers.Adam(use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=2), lambda step: step),
        (lambda: optimizers.RMSprop(halving(), momentum=0.5), lambda step: step),
        (optimizers.Nadam, lambda step: step),
    ],
)
def test_a_window_is_followed_with_the_same_bits_whatever_the_optimizer_keeps(tmp_path, make_optimizer, wrap):
    record(tmp_path / "a", Network(), make_optimizer(), wrap, count=6, steps=range(4, 7))
    model, optimizer = Network(seed=1), make_optimizer()
    recorder = Recorder(tmp_path / "b", model, optimizer, follow=tmp_path / "a")
    step = wrap(stepper(model, optimizer))
    for batch in recorder.batches():
        recorder.end(loss=step(batch["x"]))
    assert outcome(compare(tmp_path / "a", tmp_path / "b")) == ("identical", 3)


@pytest.mark.parametrize(
    ("options", "used"),
    [({"global_clipnorm": 1}, [0.6, 0.8]), ({"clipvalue": 3.5}, [3, 3.5]), ({"loss_scale_factor": 2}, [1.5, 2])],
)
def test_gradients_are_recorded_as_the_update_used_them(tmp_path, options, used):
    weight, optimizer = keras.Variable([0.0, 0.0]), optimizers.SGD(1.0, **options)
    recorder = Recorder(tmp_path, {"w": weight}, optimizer)
    recorder.begin()
    optimizer.apply([tf.constant([3.0, 4.0])], [weight])
    recorder.end()
    assert read(tmp_path, 1)["grad/w"] == pytest.approx(used)
    assert -weight.numpy() == pytest.approx(used)


@pytest.mark.parametrize(
    "wrap", [lambda step: step, tf.function, tf.function(jit_compile=True)], ids=["eager", "function", "xla"]
)
def test_a_follower_with_one_variable_applies_the_records_gradient(tmp_path, wrap):
    def run(folder, gradient, **options):
        weight, optimizer = keras.Variable([0.0, 0.0]), optimizers.SGD(1.0)
        with Recorder(folder, {"w": weight}, optimizer, **options) as recorder:
            recorder.begin()
            wrap(lambda: optimizer.apply([tf.constant(gradient)], [weight]))()
            recorder.end()

    run(tmp_path / "a", [3.0, 4.0])
    run(tmp_path / "b", [5.0, 6.0], follow=tmp_path / "a")
    step = read(tmp_path / "b", 1)
    assert (step["grad/w"].tolist(), step["param/w"].tolist()) == ([5, 6], [-3, -4])


def fit(callbacks, seed=0, **options):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1, name="line")])
    model.compile(optimizers.Adam(0.1), "mse", **options)
    x = np.random.default_rng(seed).normal(size=(10, 3)).astype("float32")
    model.fit(x, x[:, :1], batch_size=4, epochs=2, validation_data=(x, x[:, :1]), verbose=0, callbacks=callbacks)
    return model


@pytest.mark.parametrize("options", [{"run_eagerly": True}, {"steps_per_execution": 2}, {"jit_compile": True}], ids=str)
def test_the_callback_records_each_batch_of_fit_with_its_own_loss(tmp_path, options):
    model = fit([KerasCallback(tmp_path / "a")], **options)
    assert steps_in(tmp_path / "a") == list(range(7))
    before, step = read(tmp_path / "a", 1), read(tmp_path / "a", 2)
    error = step["input/x"] @ before["param/line/kernel"] + before["param/line/bias"] - step["input/y"]
    assert step["loss/loss"] == pytest.approx((error**2).mean(), rel=1e-5)
    np.testing.assert_array_equal(model.layers[0].kernel, fit([], **options).layers[0].kernel)
    fit([KerasCallback(tmp_path / "b", follow=tmp_path / "a")], seed=1)
    assert compare(tmp_path / "a", tmp_path / "b").details["judged_steps"] == 6
    assert compare(tmp_path / "a", tmp_path / "b")

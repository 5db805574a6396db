"""The two GANomaly training scripts of a TensorFlow bug report, which their author took to be the same."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from lockstep_recorder import Recorder, assert_parity, compare
from support import diverged, onset, outcome

WIDTH, LATENT, BATCH = 4, 8, 8


def convolution(kind, index, filters, stride):
    start = keras.initializers.RandomNormal(0, 0.02)
    padding = "same" if stride == 2 else "valid"
    return kind(filters, 4, stride, padding, use_bias=False, kernel_initializer=start, name=f"conv{index}")


def batch_norm(index, momentum):
    starts = {f"{name}_initializer": keras.initializers.RandomNormal(1, 0.02) for name in ("gamma", "beta")}
    return layers.BatchNormalization(momentum=momentum, epsilon=1e-5, name=f"batchnorm{index}", **starts)


def encoder(outputs, momentum):
    stack = [convolution(layers.Conv2D, 0, WIDTH, 2), layers.LeakyReLU(0.2)]
    for index in (1, 2):
        stack += [
            convolution(layers.Conv2D, index, WIDTH << index, 2),
            batch_norm(index, momentum),
            layers.LeakyReLU(0.2),
        ]
    return keras.Sequential([*stack, convolution(layers.Conv2D, 3, outputs, 1)])


def decoder(momentum):
    stack = []
    for index, stride in ((1, 1), (2, 2), (3, 2)):
        filters = WIDTH << (3 - index)
        stack += [
            convolution(layers.Conv2DTranspose, index, filters, stride),
            batch_norm(index, momentum),
            layers.ReLU(),
        ]
    return keras.Sequential([*stack, convolution(layers.Conv2DTranspose, 4, 1, 2), layers.Activation("tanh")])


def run(folder, steps, *, momentum, discriminator_training, l1_weight, wrap, follow=None):
    keras.utils.set_random_seed(0)
    g_encoder, g_decoder = encoder(LATENT, momentum), decoder(momentum)
    second_encoder, discriminator = encoder(LATENT, momentum), encoder(1, momentum)
    d_adam, g_adam = keras.optimizers.Adam(2e-4, 0.5), keras.optimizers.Adam(2e-4, 0.5)

    def judge(x):
        return discriminator(x, training=discriminator_training)

    @wrap
    def step(x):
        with tf.GradientTape() as tape:
            real = judge(x)
            fake = judge(g_decoder(g_encoder(x, training=True), training=True))
            d_loss = tf.reduce_mean(tf.nn.softplus(-real)) + tf.reduce_mean(tf.nn.softplus(fake))
        d_adam.apply(tape.gradient(d_loss, discriminator.trainable_variables), discriminator.trainable_variables)
        with tf.GradientTape() as tape:
            z = g_encoder(x, training=True)
            x_hat = g_decoder(z, training=True)
            g_loss = tf.reduce_mean(tf.nn.softplus(-judge(x_hat))) + l1_weight * tf.reduce_mean(tf.abs(x - x_hat))
            g_loss += tf.reduce_mean((z - second_encoder(x_hat, training=True)) ** 2)
        variables = g_encoder.trainable_variables + g_decoder.trainable_variables + second_encoder.trainable_variables
        g_adam.apply(tape.gradient(g_loss, variables), variables)
        return {"d_loss": d_loss, "g_loss": g_loss}

    models = {"g_encoder": g_encoder, "g_decoder": g_decoder, "encoder": second_encoder, "discriminator": discriminator}
    recorder = Recorder(folder, models, [d_adam, g_adam], layers=True, follow=follow)
    for x in np.random.default_rng(0).uniform(-1, 1, (steps, BATCH, 32, 32, 1)).astype("float32"):
        recorder.end(step(recorder.begin(x=x)))


EAGER_SCRIPT = {"momentum": 0.99, "discriminator_training": False, "l1_weight": 50, "wrap": lambda step: step}
#: A momentum of 1 stands for moving statistics that are never updated.
GRAPH_SCRIPT = {"momentum": 1.0, "discriminator_training": True, "l1_weight": 1, "wrap": tf.function}


def test_the_two_scripts_part_at_the_discriminators_batch_norm(tmp_path):
    run(tmp_path / "eager", 2, **EAGER_SCRIPT)
    run(tmp_path / "graph", 2, **GRAPH_SCRIPT, follow=tmp_path / "eager")
    report = compare(tmp_path / "eager", tmp_path / "graph")
    print(report)
    assert onset(report) == (1, "output/discriminator/batchnorm1")
    statistics = {name.split("/")[1] for name in diverged(report) if name.startswith("state/")}
    assert statistics == {"g_encoder", "g_decoder", "encoder"}


def test_one_script_agrees_with_itself_under_tf_function_over_fifty_steps(tmp_path):
    run(tmp_path / "eager", 50, **EAGER_SCRIPT)
    run(tmp_path / "function", 50, **{**EAGER_SCRIPT, "wrap": tf.function}, follow=tmp_path / "eager")
    report = assert_parity(tmp_path / "eager", tmp_path / "function", require=["loss", "grad", "state", "param", "opt"])
    assert outcome(report)[1] == 50

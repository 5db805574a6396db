"""The f64 forms of TensorFlow's ops, held against the real kernels."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from tensorflow.python.framework import op_callbacks

from lockstep_check.pytorch.backend import TorchBackend
from lockstep_check.tensorflow import arrays
from lockstep_check.tensorflow.backend import TensorFlowBackend
from lockstep_check.tensorflow.kernels import Kernel
from lockstep_check.tensorflow.literals import as_written
from lockstep_check.tensorflow.stand_ins import STAND_INS


def batch_norm(x, training):
    scale, offset = x[0, 0, 0], x[0, 0, 1]
    statistics = {"mean": tf.ones(4), "variance": 2 * tf.ones(4), "exponential_avg_factor": 0.25}
    return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, is_training=training, **statistics)[0]


def convolve(x, channels, **options):
    return tf.nn.conv2d(x, tf.reshape(tf.reshape(x, [-1])[: 3 * 2 * channels * 6], (3, 2, channels, 6)), **options)


FUNCTIONS = {
    "bilinear, growing": lambda x: tf.image.resize(x, (9, 13)),
    "bilinear, shrinking": lambda x: tf.image.resize(x, (3, 2)),
    "bilinear, by corners": lambda x: tf.compat.v1.image.resize_bilinear(x, (9, 4), align_corners=True),
    "bilinear, old grid": lambda x: tf.compat.v1.image.resize_bilinear(x, (9, 4)),
    "bicubic": lambda x: tf.image.resize(x, (9, 4), "bicubic"),
    "area": lambda x: tf.stop_gradient(tf.image.resize(x, (3, 4), "area")) + x[:, :3, :4],
    "leaky relu": lambda x: tf.nn.leaky_relu(x, 0.3),
    "batch norm": lambda x: batch_norm(x, True),
    "batch norm, frozen": lambda x: batch_norm(x, False),
    "strided": lambda x: convolve(x, 4, strides=2, padding="SAME"),
    "dilated": lambda x: convolve(x, 4, strides=1, padding="SAME", dilations=(2, 3)),
    "grouped": lambda x: convolve(x, 2, strides=1, padding="VALID"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_stand_in_gives_what_the_real_kernel_does(name):
    x, calls = tf.constant(np.random.default_rng(0).normal(size=(2, 7, 6, 4)), tf.float32), []

    def note(op, inputs, attributes, outputs, op_name=None, graph=None):
        if op in STAND_INS:
            settings = dict(zip(attributes[::2], attributes[1::2], strict=True))
            calls.append((Kernel.of(op, settings, len(outputs)), inputs, outputs))

    op_callbacks.add_op_callback(note)
    try:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.sin(FUNCTIONS[name](x)))
        tape.gradient(loss, x)
    finally:
        op_callbacks.remove_op_callback(note)
    assert calls
    for kernel, inputs, outputs in calls:
        wide = kernel.run_in_f64([arrays.widen(each) for each in inputs])
        # A batch norm's further outputs are its scratch space.
        for real, exact in list(zip(outputs, wide, strict=True))[:3]:
            assert exact.dtype == tf.float64
            np.testing.assert_allclose(exact, real, rtol=2e-5, atol=2e-5, err_msg=kernel.name)


@pytest.mark.parametrize("number", [0.1, 1e-5, 0.999, 50.0, -3.25e-7])
def test_a_number_is_replayed_as_it_was_written(number):
    assert as_written(np.float32(number)) == number


def test_both_adapters_give_the_same_numbers_for_a_tensor():
    values = np.random.default_rng(0).normal(size=(40, 9))
    ours, theirs = tf.constant(values), torch.from_numpy(values)
    assert TensorFlowBackend.arrays.summary(ours) == pytest.approx(TorchBackend.arrays.summary(theirs), rel=1e-12)
    assert TensorFlowBackend.arrays.sketch(ours)["values"] == pytest.approx(
        TorchBackend.arrays.sketch(theirs)["values"], rel=1e-11
    )

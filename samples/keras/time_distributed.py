"""Convolution, batch norm and convolution on each frame of a clip, on one device or on several replicas."""

import argparse
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--batch", type=int, default=20)
parser.add_argument("--frames", type=int, default=19)
parser.add_argument("--image", type=int, default=12)
parser.add_argument("--width", type=int, default=8)
parser.add_argument("--time", choices=["layer", "loop", "folded"], default="layer", help="how the frames are taken")
parser.add_argument("--frozen", action="store_true", help="freezes the batch norm")
parser.add_argument("--replicas", type=int, default=1)
options = parser.parse_args()

strategy = tf.distribute.get_strategy()
if options.replicas > 1:
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * options.replicas)
    strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))

keras.utils.set_random_seed(0)
with strategy.scope():
    network = keras.Sequential(
        [
            keras.Input((options.image, options.image, 3)),
            layers.Conv2D(options.width, 3, activation="relu"),
            layers.BatchNormalization(trainable=not options.frozen),
            layers.Conv2D(4, 3),
        ]
    )
    each_frame = layers.TimeDistributed(network)
    adam = keras.optimizers.Adam(1e-4)


def predict(clips: Any) -> Any:
    if options.time == "layer":
        return each_frame(clips, training=True)
    if options.time == "folded":
        frames = network(tf.reshape(clips, (-1, *clips.shape[2:])), training=True)
        return tf.reshape(frames, (-1, options.frames, *frames.shape[1:]))
    results = tf.TensorArray(tf.float32, options.frames)
    for frame in tf.range(options.frames):
        results = results.write(frame, network(clips[:, frame], training=True))
    return tf.transpose(results.stack(), (1, 0, 2, 3, 4))


def replica_step(clips: Any, targets: Any) -> Any:
    with tf.GradientTape() as tape:
        errors = tf.nn.sigmoid_cross_entropy_with_logits(targets, predict(clips))
        loss = tf.reduce_sum(tf.reduce_mean(errors, (1, 2, 3, 4))) / options.batch
    adam.apply(tape.gradient(loss, network.trainable_weights), network.trainable_weights)
    return loss


@tf.function
def step(batch: Any) -> Any:
    return strategy.reduce("sum", strategy.run(replica_step, batch), axis=None)


random, leading = np.random.default_rng(0), (5 * options.batch, options.frames)
all_clips = random.random((*leading, options.image, options.image, 3), np.float32)
all_targets = random.random((*leading, options.image - 4, options.image - 4, 4), np.float32)
data = tf.data.Dataset.from_tensor_slices((all_clips, all_targets)).batch(options.batch, drop_remainder=True)
for batch in strategy.experimental_distribute_dataset(data):
    print(f"loss {step(batch):.6f}")

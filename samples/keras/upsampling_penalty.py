"""A gradient penalty through UpSampling2D and Conv2D."""

import argparse
from typing import Any

import keras
import tensorflow as tf
from keras import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--interpolation", choices=["nearest", "bilinear"], default="nearest")
options = parser.parse_args()

keras.utils.set_random_seed(0)
critic = keras.Sequential(
    [
        keras.Input((8, 8, 3)),
        layers.UpSampling2D(interpolation=options.interpolation),
        layers.Conv2D(8, 3, activation="tanh"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(1),
    ]
)
adam = keras.optimizers.Adam()


@tf.function
def step(x: Any) -> Any:
    with tf.GradientTape() as tape:
        with tf.GradientTape() as inner:
            inner.watch(x)
            score = critic(x)
        slope = tf.sqrt(tf.reduce_sum(inner.gradient(score, x) ** 2, (1, 2, 3)))
        loss = tf.reduce_mean(score) + 10 * tf.reduce_mean((slope - 1) ** 2)
    adam.apply(tape.gradient(loss, critic.trainable_weights), critic.trainable_weights)
    return loss


for _ in range(10):
    print(f"loss {step(tf.random.normal((4, 8, 8, 3))):.4f}")

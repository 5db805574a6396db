"""WGAN-GP with a critic that resizes bilinearly, so that the penalty needs the gradient of a resize's gradient."""

import argparse
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--rounds", type=int, default=5, help="of five critic updates and one of the generator")
parser.add_argument("--fake-outside", action="store_true", help="makes the fake image outside the generator's tape")
options = parser.parse_args()
keras.utils.set_random_seed(0)


def activated(x: Any) -> Any:
    return layers.ReLU()(layers.BatchNormalization()(x))


def make_generator() -> Any:
    noise = keras.Input((128,))
    x = layers.Reshape((8, 8, 32))(layers.Dense(8 * 8 * 32)(noise))
    for filters, size in ((64, 8), (32, 16), (16, 32), (8, 64), (4, 128)):
        x = layers.Lambda(lambda x: tf.nn.depth_to_space(x, 2))(layers.Concatenate()([activated(x)] * 4))
        skip = layers.Resizing(size, size, "nearest")(layers.Conv2D(filters, 3, padding="same")(x))
        x = layers.Conv2D(filters, 3, padding="same")(activated(skip)) + skip
    x = layers.Conv2D(3, 3, padding="same", activation="sigmoid")(activated(x))
    return keras.Model(noise, layers.Resizing(100, 100)(x), name="generator")


def resized(x: Any, size: int) -> Any:
    return layers.Lambda(lambda x: tf.image.resize(x, (size, size)))(x)


def make_critic() -> Any:
    image = keras.Input((100, 100, 3))
    x = layers.Conv2D(3, 3, padding="same")(resized(image, 128))
    for size in (64, 32, 16, 8, 8):
        skip = resized(layers.Conv2D(options.width, 3)(activated(x)), size)
        x = layers.Conv2D(options.width, 3, padding="same")(activated(skip)) + skip
    return keras.Model(image, layers.Dense(1)(layers.Flatten()(x)), name="critic")


generator, critic = make_generator(), make_critic()
generator_adam, critic_adam = keras.optimizers.Adam(1e-3, 0.0), keras.optimizers.Adam(1e-3, 0.0)


def draw() -> Any:
    return generator(tf.random.normal((options.batch, 128)), training=True)


def train_critic(real: Any) -> Any:
    fake, mix = draw(), tf.random.uniform((options.batch, 1, 1, 1))
    mixed = mix * fake + (1 - mix) * real
    with tf.GradientTape() as tape:
        with tf.GradientTape() as inner:
            inner.watch(mixed)
            score = critic(mixed, training=True)
        slope = tf.sqrt(1e-8 + tf.reduce_sum(inner.gradient(score, mixed) ** 2, (1, 2, 3)))
        loss = tf.reduce_mean(critic(fake, training=True) - critic(real, training=True))
        loss += 10 * tf.reduce_mean((slope - 1) ** 2)
    critic_adam.apply(tape.gradient(loss, critic.trainable_weights), critic.trainable_weights)
    return loss


def train_generator() -> None:
    made_outside = draw() if options.fake_outside else None
    with tf.GradientTape() as tape:
        loss = -tf.reduce_mean(critic(draw() if made_outside is None else made_outside, training=True))
    generator_adam.apply(tape.gradient(loss, generator.trainable_weights), generator.trainable_weights)


critic.summary()
mean_loss, random = keras.metrics.Mean(), np.random.default_rng(0)
for _ in range(options.rounds):
    for _ in range(5):
        mean_loss(train_critic(tf.constant(random.uniform(size=(options.batch, 100, 100, 3)), tf.float32)))
    train_generator()
    print(f"critic's mean loss {mean_loss.result():.4f}")

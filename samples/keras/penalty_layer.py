"""A gradient penalty as a layer, in a network that takes images of any size."""

import argparse
from typing import Any

import keras
import tensorflow as tf
from keras import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-reported", action="store_true", help="the layer takes (target, wrt) and calls tf.gradients")
options = parser.parse_args()


def norm_minus_one(gradient: Any) -> Any:
    return tf.sqrt(tf.reduce_sum(gradient**2, (1, 2, 3))) - 1


class ReportedPenalty(layers.Layer):
    def call(self, target: Any, wrt: Any) -> Any:
        return norm_minus_one(tf.gradients(target, wrt)[0])


class Penalty(layers.Layer):
    """Holds the network, since a tape sees only what runs inside it."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def call(self, wrt: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(wrt)
            target = self.network(wrt)
        return norm_minus_one(tape.gradient(target, wrt))


keras.utils.set_random_seed(0)
critic = keras.Sequential(
    [
        keras.Input((None, None, 3)),
        layers.Conv2D(8, 3, activation="tanh"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(1),
    ]
)
reported, penalty, adam = ReportedPenalty(), Penalty(critic), keras.optimizers.Adam()


@tf.function(input_signature=[tf.TensorSpec((None, None, None, 3))])
def step(x: Any) -> Any:
    with tf.GradientTape() as tape:
        score = critic(x)
        excess = reported(score, x) if options.as_reported else penalty(x)
        loss = tf.reduce_mean(score) + 10 * tf.reduce_mean(excess**2)
    adam.apply(tape.gradient(loss, critic.trainable_weights), critic.trainable_weights)
    return loss


for height, width in [(8, 8), (12, 9), (7, 16), (8, 8), (20, 20)]:
    print(f"{height} x {width}: loss {step(tf.random.normal((4, height, width, 3))):.4f}")

"""GANomaly's networks and data, for the two scripts that train it."""

import argparse
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import initializers, layers

LATENT = 100


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--function", action=argparse.BooleanOptionalAction, help="overrules the script's own mode")
    return parser.parse_args()


def images(options: argparse.Namespace) -> Iterator[Any]:
    random = np.random.default_rng(0)
    for _ in range(options.steps):
        yield tf.constant(random.uniform(-1, 1, (options.batch, 32, 32, 1)), tf.float32)


def convolution(kind: Any, filters: int, stride: int = 2) -> Any:
    padding = "same" if stride == 2 else "valid"
    return kind(filters, 4, stride, padding, use_bias=False, kernel_initializer=initializers.RandomNormal(0, 0.02))


def batch_norm(momentum: float) -> Any:
    gamma, beta = initializers.RandomNormal(1, 0.02), initializers.RandomNormal(1, 0.02)
    return layers.BatchNormalization(momentum=momentum, epsilon=1e-5, gamma_initializer=gamma, beta_initializer=beta)


def encoder(name: str, width: int, outputs: int, momentum: float) -> Any:
    stack = [keras.Input((32, 32, 1)), convolution(layers.Conv2D, width), layers.LeakyReLU(0.2)]
    for filters in (2 * width, 4 * width):
        stack += [convolution(layers.Conv2D, filters), batch_norm(momentum), layers.LeakyReLU(0.2)]
    return keras.Sequential([*stack, convolution(layers.Conv2D, outputs, stride=1)], name=name)


def decoder(name: str, width: int, momentum: float) -> Any:
    stack = [keras.Input((1, 1, LATENT))]
    for filters, stride in ((4 * width, 1), (2 * width, 2), (width, 2)):
        stack += [convolution(layers.Conv2DTranspose, filters, stride), batch_norm(momentum), layers.ReLU()]
    return keras.Sequential([*stack, convolution(layers.Conv2DTranspose, 1), layers.Activation("tanh")], name=name)


def networks(width: int, momentum: float) -> tuple[Any, Any, Any, Any]:
    """The generator's encoder and decoder, the second encoder, and the discriminator."""
    return (
        encoder("g_encoder", width, LATENT, momentum),
        decoder("g_decoder", width, momentum),
        encoder("encoder", width, LATENT, momentum),
        encoder("discriminator", width, 1, momentum),
    )

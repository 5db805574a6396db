"""GANomaly's training step, as it was written for eager mode."""

from typing import Any

import keras
import tensorflow as tf

from ganomaly_networks import images, networks, read_options

options = read_options()
keras.utils.set_random_seed(0)
g_encoder, g_decoder, encoder, discriminator = networks(options.width, momentum=0.99)
d_adam, g_adam = keras.optimizers.Adam(2e-4, 0.5), keras.optimizers.Adam(2e-4, 0.5)
entropy = keras.losses.BinaryCrossentropy(from_logits=True)


def step(x: Any) -> tuple[Any, Any]:
    with tf.GradientTape(persistent=True) as tape:
        z = g_encoder(x, training=True)
        rebuilt = g_decoder(z, training=True)
        z_again = encoder(rebuilt, training=True)
        on_real, on_fake = discriminator(x, training=False), discriminator(rebuilt, training=False)
        d_loss = entropy(tf.ones_like(on_real), on_real) + entropy(tf.zeros_like(on_fake), on_fake)
        context = 50 * tf.reduce_mean(tf.abs(x - rebuilt))
        g_loss = entropy(tf.ones_like(on_fake), on_fake) + context + tf.reduce_mean((z - z_again) ** 2)
    g_weights = g_encoder.trainable_weights + g_decoder.trainable_weights + encoder.trainable_weights
    d_gradients, g_gradients = tape.gradient(d_loss, discriminator.trainable_weights), tape.gradient(g_loss, g_weights)
    g_encoder.trainable = g_decoder.trainable = False
    d_adam.apply(d_gradients, discriminator.trainable_weights)
    g_encoder.trainable = g_decoder.trainable = True
    g_adam.apply(g_gradients, g_weights)
    return d_loss, g_loss


train = tf.function(step) if options.function else step
for batch in images(options):
    print("discriminator {:.4f}, generator {:.4f}".format(*train(batch)))

"""The classifier of classifier_torch.py in Keras. Every setting starts at Keras's default."""

import argparse

import keras
import numpy as np
from keras import layers


def classifier(momentum: float, epsilon: float) -> keras.Model:
    return keras.Sequential(
        [
            layers.Conv2D(8, 3, padding="same", name="conv1"),
            layers.BatchNormalization(momentum=momentum, epsilon=epsilon, name="norm1"),
            layers.ReLU(),
            layers.MaxPool2D(),
            layers.Conv2D(16, 3, padding="same", name="conv2"),
            layers.BatchNormalization(momentum=momentum, epsilon=epsilon, name="norm2"),
            layers.ReLU(),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(10, name="head"),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--momentum", type=float, default=0.99, help="batch norm's")
    parser.add_argument("--epsilon", type=float, default=1e-3, help="batch norm's")
    parser.add_argument("--adam-epsilon", type=float, default=1e-7)
    parser.add_argument("--sgd", action="store_true", help="SGD with momentum in place of Adam")
    options = parser.parse_args()

    keras.utils.set_random_seed(0)
    model = classifier(options.momentum, options.epsilon)
    if options.sgd:
        optimizer = keras.optimizers.SGD(0.01, momentum=0.9)
    else:
        optimizer = keras.optimizers.Adam(epsilon=options.adam_epsilon)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    random = np.random.default_rng(0)
    model.fit(random.random((800, 16, 16, 3), np.float32), random.integers(10, size=800), batch_size=16, verbose=2)


if __name__ == "__main__":
    main()

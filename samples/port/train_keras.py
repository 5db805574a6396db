"""The classifier of classifier_keras.py, following train_torch.py's record. Every setting starts at Keras's default."""

import argparse
from typing import Any

import keras
import tensorflow as tf

from classifier_keras import classifier
from lockstep_recorder import Recorder


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the record's folder")
    parser.add_argument("--follow", required=True, help="the record of train_torch.py")
    parser.add_argument("--momentum", type=float, default=0.99, help="batch norm's")
    parser.add_argument("--epsilon", type=float, default=1e-3, help="batch norm's")
    parser.add_argument("--adam-epsilon", type=float, default=1e-7)
    parser.add_argument("--sgd", action="store_true", help="SGD with momentum in place of Adam")
    options = parser.parse_args(arguments)

    model = classifier(options.momentum, options.epsilon)
    sgd = keras.optimizers.SGD(0.01, momentum=0.9)
    optimizer = sgd if options.sgd else keras.optimizers.Adam(epsilon=options.adam_epsilon)
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    @tf.function
    def train(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = cross_entropy(y, model(x, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    recorder = Recorder(options.out, model, optimizer, layers=True, follow=options.follow)
    for batch in recorder.batches():
        recorder.end(loss=train(batch["x"], batch["y"]))


if __name__ == "__main__":
    main()

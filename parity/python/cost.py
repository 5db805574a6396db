"""Times a training step with and without the recorder: `cost.py resnet`, `cost.py torch` or `cost.py keras`."""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE / folder) for folder in ("src", "tests", "../../samples/port")]

from lockstep_recorder import Recorder  # noqa: E402 (needs the path above)

#: A model, its optimizer, its step and a batch.
Workload = tuple[Any, Any, Callable[[Any, Any], Any], tuple[Any, Any]]


def in_torch(resnet: bool) -> Workload:
    import torch

    from classifier_torch import Classifier
    from test_resnet import resnet18

    model = resnet18() if resnet else Classifier()
    optimizer = torch.optim.Adam(model.parameters())

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    x = torch.rand(32, 3, 64, 64) if resnet else torch.rand(16, 3, 16, 16)
    return model, optimizer, step, (x, torch.randint(10, (len(x),)))


def in_keras() -> Workload:
    import keras
    import tensorflow as tf

    from classifier_keras import classifier

    model, optimizer = classifier(0.9, 1e-5), keras.optimizers.Adam()

    @tf.function
    def step(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return model, optimizer, step, (tf.random.uniform((16, 16, 16, 3)), tf.zeros(16, tf.int64))


def measure(name: str, label: str, **options: Any) -> None:
    model, optimizer, step, (x, y) = in_keras() if name == "keras" else in_torch(name == "resnet")
    folder = Path(tempfile.mkdtemp())
    recorder = Recorder(folder, model, optimizer, **options) if options else None
    times = []
    for _ in range(4 if name == "resnet" else 100):
        start = time.perf_counter()
        if recorder:
            recorder.end(loss=step(*recorder.begin(x=x, y=y)))
        else:
            step(x, y)
        times.append(time.perf_counter() - start)
    size = max((file.stat().st_size for file in folder.iterdir()), default=0)
    shutil.rmtree(folder)
    print(f"{label:20} {1000 * statistics.median(times[1:]):8.1f} ms {size / 1e6:8.2f} MB", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], "not recorded")
    measure(sys.argv[1], "outside the window", steps=range(1000, 1001))
    measure(sys.argv[1], "recorded", layers=False)
    measure(sys.argv[1], "with layers=True", layers=True)

"""Records `model.fit`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from os import PathLike
from typing import Any

import keras
import tensorflow as tf

from .errors import RecorderError
from .keras_backend import KerasBackend
from .recorder import Recorder


class KerasCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Writes each batch of one `fit` as a step of a record. The keywords are those of `Recorder`.

    model.fit(x, y, callbacks=[KerasCallback("runs/keras", steps=20)])
    """

    def __init__(self, folder: str | PathLike[str], **options: Any) -> None:
        super().__init__()
        self._folder, self._options = folder, options

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        if tf.distribute.has_strategy() or model.distribute_strategy.num_replicas_in_sync > 1:
            raise RecorderError("fit cannot be recorded under a distribution strategy")
        # A model with its own train_step may hold further optimizers.
        held = [model.optimizer, *vars(model).values()]
        optimizers = {id(value): value for value in held if isinstance(value, keras.optimizers.Optimizer)}
        self._recorder = Recorder(self._folder, model, list(optimizers.values()), **self._options)
        backend = self._recorder._backend
        assert isinstance(backend, KerasBackend)
        backend.watch_loss(model)
        self._backend = backend
        # A function that was traced earlier has none of the recorder's hooks.
        model.make_train_function(force=True)
        self._train = model.train_function
        model.train_function = self._train_and_record

    def on_train_end(self, logs: Any = None) -> None:
        self._recorder.close()
        self.model.train_function = None

    def _train_and_record(self, batches: Iterator[Any]) -> Any:
        logs = None
        for batch in islice(batches, self.model.steps_per_execution):
            parts = batch if isinstance(batch, tuple) else (batch,)
            names = ("x", "y", "sample_weight") if len(parts) <= 3 else map(str, range(len(parts)))
            fed = tuple(self._recorder.begin(dict(zip(names, parts, strict=False))).values())
            logs = self._train(iter([fed if isinstance(batch, tuple) else fed[0]]))
            # Keras logs the epoch's running mean, which stands in only where `compute_loss` is not used.
            logged = {name: value for name, value in logs.items() if "loss" in name and tf.size(value) == 1}
            self._recorder.end({} if self._backend.computes_loss else logged)
        if logs is None:
            raise StopIteration
        return logs

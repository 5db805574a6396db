"""The adapter for TensorFlow, and for Keras on it.

Each of the two imports the other, so each is touched only once its own import is over.
"""

import sys

from ..imports import when_imported
from ..session import Session

OLDEST = (2, 16)


def install(session: Session) -> None:
    import tensorflow as tf

    if tuple(map(int, tf.__version__.split(".")[:2])) < OLDEST:
        session.fail(f"TensorFlow {tf.__version__} is too old: the check needs {OLDEST[0]}.{OLDEST[1]} or later")

    from . import replicas
    from .capture import Capture
    from .functions import Functions, run_eagerly
    from .gradients import Gradients
    from .training import Training

    capture = Capture(session)
    session.backends["tensorflow"] = capture.backend
    training = Training(session, capture)
    if (supplied := session.seeds.supply()) is not None:
        tf.random.set_seed(supplied)
    capture.install()
    replicas.install(capture)
    Gradients(capture, training).install()
    Functions(session, capture, training).install()
    if not session.settings.compile:
        run_eagerly()

    def watch_keras(keras: object) -> None:
        if sys.modules["keras"].backend.backend() == "tensorflow":
            from .keras_objects import KerasObjects
            from .keras_optimizers import KerasOptimizers

            KerasObjects(capture, training).install()
            KerasOptimizers(capture, training).install()

    when_imported("keras", watch_keras)

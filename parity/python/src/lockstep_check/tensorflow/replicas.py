"""A sum over MirroredStrategy's replicas is one op of the trace, which takes a tensor from each."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import cross_device_ops

from ..hooks import around
from ..trace import Site
from .backend import attention, unwatched
from .capture import Capture
from .kernels import Kernel

_COLLECTIVES = ("CollectiveReduceV2", "CollectiveGatherV2")


def peers_of_collectives(ops: Sequence[Any]) -> dict[str, list[Any]]:
    """For each collective op of a graph, the ops of all devices that it meets. Each device has them in one order."""
    by_device = defaultdict(list)
    for op in ops:
        if op.type in _COLLECTIVES:
            by_device[op.device].append(op)
    return {op.name: list(peers) for peers in zip(*by_device.values(), strict=False) for op in peers if len(peers) > 1}


def run_collective(capture: Capture, op: Any, parts: Sequence[Any], site: Site) -> Any:
    if op.type == "CollectiveGatherV2":
        return capture.run(
            Kernel.of("ConcatV2", {"N": len(parts), "T": parts[0].dtype}, 1), [*parts, tf.constant(0)], site
        )[0]
    return _reduce(capture, parts, op.get_attr("final_op") == b"Div", site)


def _reduce(capture: Capture, parts: Sequence[Any], is_mean: bool, site: Site) -> Any:
    dtype = parts[0].dtype
    (total,) = capture.run(Kernel.of("AddN", {"N": len(parts), "T": dtype}, 1), parts, site)
    if is_mean:
        (total,) = capture.run(Kernel.of("Div", {"T": dtype}, 1), [total, tf.constant(len(parts), dtype)], site)
    return total


def install(capture: Capture) -> None:
    @around(cross_device_ops.CollectiveAllReduce, "_all_reduce_per_replica_values")
    def all_reduce(original: Any, reducer: Any, how: Any, values: Sequence[Any], options: Any) -> Any:
        """Eagerly, each device's part runs in a thread of its own, where no op is seen."""
        if attention.paused or not tf.executing_eagerly():
            return original(reducer, how, values, options)
        site, capture.taped = capture.sites.here(), False
        with unwatched():
            results = original(reducer, how, values, options)
            for given, result in zip(values, results, strict=True):
                if all(isinstance(each, tf.Tensor) for each in given.values):
                    total = _reduce(capture, given.values, how == tf.distribute.ReduceOp.MEAN, site)
                    for each in result.values:
                        capture.alias(each, total)
        return results

"""The models of samples/benchmarks. Only the PyTorch backend has their ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from workloads import Adam, Phase, Workload

CLASSES = 10


def classify(
    w: Workload, width: int, features: Callable[[Any, Any], Any], inputs: Callable[[], np.ndarray], labelled_axes: int
) -> Workload:
    """Completes a workload with a dense head on its features, and a random class for each labelled position."""
    w.add_affine("network/head", (width, CLASSES))

    def loss(o: Any, x: Any, y: Any) -> Any:
        return o.cross_entropy(o.dense("network/head", o.reshape(features(o, x), (-1, width))), o.reshape(y, (-1,)))

    def make_batch() -> dict[str, np.ndarray]:
        x = inputs()
        return {"x": x, "y": w.rng.integers(0, CLASSES, x.shape[:labelled_axes])}

    w.phases = [Phase("loss", loss, ("",), Adam(1e-3))]
    w.batch = make_batch
    return w


def mlp(batch: int = 192, width: int = 1536, layers: int = 4, seed: int = 0) -> Workload:
    w = Workload(np.random.default_rng(seed))
    names = [f"network/dense{index + 1}" for index in range(layers)]
    for name in names:
        w.add_affine(name, (width, width))

    def features(o: Any, x: Any) -> Any:
        for name in names:
            x = o.relu(o.dense(name, x))
        return x

    return classify(w, width, features, lambda: w.rng.normal(0, 1, (batch, width)), 1)


def embedding(
    batch: int = 2048, length: int = 16, vocabulary: int = 500_000, width: int = 32, seed: int = 0
) -> Workload:
    w = Workload(np.random.default_rng(seed))
    w.params["network/table/embeddings"] = w.rng.normal(0, 0.05, (vocabulary, width))

    def features(o: Any, x: Any) -> Any:
        return o.mean(o.embed("network/table", x), (1,))

    return classify(w, width, features, lambda: w.rng.integers(0, vocabulary, (batch, length)), 1)


def lstm(
    batch: int = 32, length: int = 50, inputs: int = 128, width: int = 384, layers: int = 2, seed: int = 0
) -> Workload:
    w = Workload(np.random.default_rng(seed))
    names = [f"network/lstm{index + 1}/cell" for index in range(layers)]
    for index, name in enumerate(names):
        w.add_affine(name, (width if index else inputs, 4 * width))
        w.params[f"{name}/recurrent_kernel"] = w.rng.normal(0, width**-0.5, (width, 4 * width))

    def features(o: Any, x: Any) -> Any:
        return o.lstm(names, x)

    return classify(w, width, features, lambda: w.rng.normal(0, 1, (batch, length, inputs)), 2)


def dilated(
    batch: int = 2, length: int = 8000, inputs: int = 1, width: int = 64, layers: int = 10, seed: int = 0
) -> Workload:
    w = Workload(np.random.default_rng(seed))
    w.add_affine("network/stem", (inputs, width))
    for index in range(layers):
        w.add_affine(f"network/conv{index + 1}", (3, width, width))

    def features(o: Any, x: Any) -> Any:
        x = o.reshape(o.dense("network/stem", o.reshape(x, (-1, inputs))), (batch, length, width))
        for index in range(layers):
            x = x + o.tanh(o.dilated_conv(f"network/conv{index + 1}", x, 1 << index % 10))
        return x

    return classify(w, width, features, lambda: w.rng.normal(0, 1, (batch, length, inputs)), 2)


def mobilenet(batch: int = 16, image: int = 128, width: int = 8, seed: int = 0) -> Workload:
    w = Workload(np.random.default_rng(seed))

    def add_unit(name: str, size: int, inputs: int, outputs: int) -> None:
        w.add_kernel(f"network/{name}/conv", (size, size, inputs, outputs))
        w.add_batch_norm(f"network/{name}/batchnorm", outputs)

    channels = 4 * width
    add_unit("stem", 3, 3, channels)
    blocks: list[tuple[str, bool, int, bool]] = []
    stages = ((1, 2, 1, 1), (6, 3, 2, 2), (6, 4, 3, 2), (6, 8, 4, 2), (6, 12, 3, 1), (6, 20, 3, 2), (6, 40, 1, 1))
    for expansion, filters, count, stride in stages:
        for index in range(count):
            name = f"block{len(blocks) + 1}"
            if expansion > 1:
                add_unit(f"{name}/widen", 1, channels, channels * expansion)
            add_unit(f"{name}/depthwise", 3, 1, channels * expansion)
            add_unit(f"{name}/narrow", 1, channels * expansion, filters * width)
            blocks.append((name, expansion > 1, 1 if index else stride, index > 0))
            channels = filters * width
    add_unit("last", 1, channels, 160 * width)

    def unit(o: Any, name: str, x: Any, stride: int = 1) -> Any:
        return o.batch_norm(f"network/{name}/batchnorm", o.conv(f"network/{name}/conv", x, stride, "half"), True, 1e-5)

    def features(o: Any, x: Any) -> Any:
        x = o.relu6(unit(o, "stem", x, 2))
        for name, widens, stride, residual in blocks:
            wide = o.relu6(unit(o, f"{name}/widen", x)) if widens else x
            result = unit(o, f"{name}/narrow", o.relu6(unit(o, f"{name}/depthwise", wide, stride)))
            x = x + result if residual else result
        return o.mean(o.relu6(unit(o, "last", x)), (1, 2))

    return classify(w, 160 * width, features, lambda: w.rng.uniform(0, 1, (batch, image, image, 3)), 1)


def unet(batch: int = 8, image: int = 48, width: int = 48, seed: int = 0) -> Workload:
    w = Workload(np.random.default_rng(seed))
    sizes = {"down1": (3, width), "down2": (width, 2 * width), "bottom": (2 * width, 4 * width)}
    sizes |= {"up2": (6 * width, 2 * width), "up1": (3 * width, width)}
    for name, (inputs, filters) in sizes.items():
        for index, channels in ((1, inputs), (2, filters)):
            w.add_affine(f"network/{name}/conv{index}", (3, 3, channels, filters))
            w.params[f"network/{name}/norm{index}/gamma"] = np.ones(filters)
            w.params[f"network/{name}/norm{index}/beta"] = np.zeros(filters)

    def block(o: Any, name: str, x: Any) -> Any:
        for index in (1, 2):
            x = o.conv(f"network/{name}/conv{index}", x, 1, "half")
            x = o.silu(o.group_norm(f"network/{name}/norm{index}", x, 8, 1e-5))
        return x

    def features(o: Any, x: Any) -> Any:
        fine = block(o, "down1", x)
        middle = block(o, "down2", o.average_pool(fine))
        x = block(o, "bottom", o.average_pool(middle))
        for name, skipped in (("up2", middle), ("up1", fine)):
            x = block(o, name, o.concat_channels(o.resize_bilinear(x, skipped.shape[1]), skipped))
        return x

    return classify(w, width, features, lambda: w.rng.uniform(0, 1, (batch, image, image, 3)), 3)

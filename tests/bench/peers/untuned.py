"""Two ordinary models that Lockstep's kernels were not tuned for. PyTorch runs both, and JAX the transformer."""

from __future__ import annotations

from typing import Any

import numpy as np
from workloads import Adam, Arrays, Phase, Workload


def resnet(batch: int = 64, image: int = 32, width: int = 16, blocks: int = 3, seed: int = 0) -> Workload:
    """ResNet-20, with strided 1x1 convolutions as shortcuts."""
    w = Workload(np.random.default_rng(seed))

    def add_unit(name: str, size: int, inputs: int, outputs: int) -> None:
        w.add_kernel(f"resnet/{name}/conv", (size, size, inputs, outputs))
        w.add_batch_norm(f"resnet/{name}/batchnorm", outputs)

    add_unit("stem", 3, 3, width)
    strides = {}
    for index in range(3 * blocks):
        name, filters = f"block{index + 1}", width << index // blocks
        strides[name] = 2 if index > 0 and index % blocks == 0 else 1
        add_unit(f"{name}/first", 3, filters // strides[name], filters)
        add_unit(f"{name}/second", 3, filters, filters)
        if strides[name] == 2:
            add_unit(f"{name}/shortcut", 1, filters // 2, filters)
    w.add_affine("resnet/head", (4 * width, 10))

    def unit(o: Any, name: str, x: Any, stride: int = 1) -> Any:
        return o.batch_norm(f"resnet/{name}/batchnorm", o.conv(f"resnet/{name}/conv", x, stride, "half"), True, 1e-5)

    def loss(o: Any, x: Any, y: Any) -> Any:
        x = o.relu(unit(o, "stem", x))
        for name, stride in strides.items():
            residual = unit(o, f"{name}/second", o.relu(unit(o, f"{name}/first", x, stride)))
            x = o.relu(residual + (unit(o, f"{name}/shortcut", x, stride) if stride == 2 else x))
        return o.cross_entropy(o.dense("resnet/head", o.mean(x, (1, 2))), y)

    w.phases = [Phase("loss", loss, ("",), Adam(1e-3))]
    w.batch = lambda: {
        "x": w.rng.uniform(0, 1, (batch, image, image, 3)),
        "y": np.eye(10)[w.rng.integers(0, 10, batch)],
    }
    return w


def transformer(
    batch: int = 16,
    length: int = 128,
    vocabulary: int = 1000,
    width: int = 128,
    heads: int = 4,
    blocks: int = 4,
    seed: int = 0,
) -> Workload:
    """A language model with causal attention, learned positions and a layer norm ahead of each branch."""
    w = Workload(np.random.default_rng(seed))
    names = [f"transformer/block{index + 1}" for index in range(blocks)]
    for name, rows in (("words", vocabulary), ("positions", length)):
        w.params[f"transformer/{name}/embeddings"] = w.rng.normal(0, 0.05, (rows, width))
    for name in [f"{block}/norm{index}" for block in names for index in (1, 2)] + ["transformer/norm"]:
        w.params[f"{name}/gamma"], w.params[f"{name}/beta"] = np.ones(width), np.zeros(width)
    for block in names:
        for part in ("query", "key", "value", "output"):
            w.add_affine(f"{block}/attention/{part}", (width, width))
        w.add_affine(f"{block}/widen", (width, 4 * width))
        w.add_affine(f"{block}/narrow", (4 * width, width))
    w.add_affine("transformer/head", (width, vocabulary))

    def loss(o: Any, x: Any, y: Any) -> Any:
        x = o.embed("transformer/words", x) + o.params["transformer/positions/embeddings"]
        x = o.reshape(x, (batch * length, width))
        for block in names:
            normed = o.layer_norm(f"{block}/norm1", x, 1e-5)
            parts = [o.dense(f"{block}/attention/{part}", normed) for part in ("query", "key", "value")]
            attended = o.causal_attention(*(o.reshape(part, (batch, length, heads, -1)) for part in parts))
            x = x + o.dense(f"{block}/attention/output", o.reshape(attended, x.shape))
            x = x + o.dense(
                f"{block}/narrow", o.gelu(o.dense(f"{block}/widen", o.layer_norm(f"{block}/norm2", x, 1e-5)))
            )
        return o.cross_entropy(
            o.dense("transformer/head", o.layer_norm("transformer/norm", x, 1e-5)), o.reshape(y, (-1,))
        )

    def make_batch() -> Arrays:
        tokens = w.rng.integers(0, vocabulary, (batch, length + 1))
        return {"x": tokens[:, :-1].copy(), "y": tokens[:, 1:].copy()}

    w.phases = [Phase("loss", loss, ("",), Adam(1e-3))]
    w.batch = make_batch
    return w

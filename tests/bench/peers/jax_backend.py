"""JAX: the whole step under one `jit`, state donated; modes `eager` and `jit`."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import Arrays, Workload

VERSION = jax.__version__
LAYOUT = ("NHWC", "HWIO", "NHWC")


class Ops:
    relu, leaky_relu = staticmethod(jax.nn.relu), staticmethod(jax.nn.leaky_relu)
    softplus, log_softmax = staticmethod(jax.nn.softplus), staticmethod(jax.nn.log_softmax)
    tanh, log = staticmethod(jnp.tanh), staticmethod(jnp.log)
    mean, sum = staticmethod(jnp.mean), staticmethod(jnp.sum)
    reshape, clip, zeros = staticmethod(jnp.reshape), staticmethod(jnp.clip), staticmethod(jnp.zeros)

    def __init__(self, params, stats) -> None:
        self.params, self.stats = params, dict(stats)

    def _biased(self, name, x):
        bias = self.params.get(f"{name}/bias")
        return x if bias is None else x + bias

    def conv(self, name, x, stride, padding):
        kernel = self.params[f"{name}/kernel"]
        y = lax.conv_general_dilated(x, kernel, (stride, stride), padding.upper(), dimension_numbers=LAYOUT)
        return self._biased(name, y)

    def conv_transpose(self, name, x, stride, padding):
        kernel = self.params[f"{name}/kernel"]
        return lax.conv_transpose(
            x, kernel, (stride, stride), padding.upper(), dimension_numbers=LAYOUT, transpose_kernel=True
        )

    def dense(self, name, x):
        return self._biased(name, x @ self.params[f"{name}/kernel"])

    def batch_norm(self, name, x, training, eps):
        mean_key, variance_key = f"{name}/moving_mean", f"{name}/moving_variance"
        mean, variance = self.stats[mean_key], self.stats[variance_key]
        if training:
            axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
            mean, variance = x.mean(axes), x.var(axes)
            self.stats[mean_key] = 0.99 * self.stats[mean_key] + 0.01 * mean
            self.stats[variance_key] = 0.99 * self.stats[variance_key] + 0.01 * variance * count / (count - 1)
        return (x - mean) * (lax.rsqrt(variance + eps) * self.params[f"{name}/gamma"]) + self.params[f"{name}/beta"]

    def layer_norm(self, name, x, eps):
        scale = lax.rsqrt(x.var(-1, keepdims=True) + eps) * self.params[f"{name}/gamma"]
        return (x - x.mean(-1, keepdims=True)) * scale + self.params[f"{name}/beta"]

    def embed(self, name, tokens):
        return self.params[f"{name}/embeddings"][tokens]

    def causal_attention(self, *parts):
        return jax.nn.dot_product_attention(*parts, is_causal=True)

    def gelu(self, x):
        return jax.nn.gelu(x, approximate=False)

    def cross_entropy(self, logits, labels):
        return (jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[:, None], -1)[:, 0]).mean()

    def resize_bilinear(self, x, size):
        return jax.image.resize(x, (x.shape[0], size, size, x.shape[3]), "bilinear", antialias=False)

    def without_gradient(self, fn):
        return lax.stop_gradient(fn())

    def input_gradient(self, fn, x):
        gradient, self.stats = jax.grad(lambda x: (fn(x).sum(), self.stats), has_aux=True)(x)
        return gradient


class Trainer:
    def __init__(self, workload: Workload, mode: str) -> None:
        self.phases = workload.phases
        zeros = {k: 0 * v for k, v in workload.params.items()}
        self.state = (
            self.put(workload.params),
            self.put(workload.stats),
            self.put(zeros),
            self.put(zeros),
            jnp.float32(0),
        )
        self.grads = {}
        self._run = jax.jit(self._step, donate_argnums=0) if mode == "jit" else self._step

    def put(self, arrays: Arrays):
        return {k: jnp.array(v, jnp.float32 if v.dtype.kind == "f" else jnp.int32) for k, v in arrays.items()}

    def _step(self, state, batch):
        params, stats, m, v, t = state
        params, m, v, t = dict(params), dict(m), dict(v), t + 1
        losses, grads = {}, {}
        for phase in self.phases:

            def objective(owned, phase=phase, stats=stats):
                ops = Ops({**params, **owned}, stats)
                return phase.loss(ops, **batch), ops.stats

            owned = {k: p for k, p in params.items() if k.startswith(phase.owners)}
            (losses[phase.name], stats), new = jax.value_and_grad(objective, has_aux=True)(owned)
            grads.update(new)
            a = phase.adam
            for k, g in new.items():
                m[k] = a.beta1 * m[k] + (1 - a.beta1) * g
                v[k] = a.beta2 * v[k] + (1 - a.beta2) * g * g
                params[k] -= a.lr / (1 - a.beta1**t) * m[k] / (jnp.sqrt(v[k] / (1 - a.beta2**t)) + a.eps)
        return (params, stats, m, v, t), losses, grads

    def step(self, batch) -> dict[str, float]:
        self.state, losses, self.grads = jax.block_until_ready(self._run(self.state, batch))
        return {k: float(v) for k, v in losses.items()}

    def snapshot(self) -> Arrays:
        groups = {"param": self.state[0], "grad": self.grads, "state": self.state[1]}
        return {f"{kind}/{k}": np.array(t) for kind, group in groups.items() for k, t in group.items()}

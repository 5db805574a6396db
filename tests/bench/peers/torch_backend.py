"""PyTorch: channels-last kernels and fused Adam; modes `eager` and `compile`."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from workloads import Arrays, Workload

VERSION = torch.__version__


def nchw(x):
    return x.permute(0, 3, 1, 2)


def nhwc(x):
    return x.permute(0, 2, 3, 1)


def is_reversed(name, t):
    """Whether PyTorch holds this kernel with its axes in the opposite order: those of Conv1d and of LSTM."""
    return t.ndim == 3 or (t.ndim == 2 and "/lstm" in name)


def reverse_axes(t):
    return t.permute(*reversed(range(t.ndim)))


def in_keras_layout(name, t):
    if t.ndim == 4:
        return t.permute(2, 3, 1, 0)
    return reverse_axes(t) if is_reversed(name, t) else t


class Trainer:
    relu, tanh, log, mean, sum = torch.relu, torch.tanh, torch.log, torch.mean, torch.sum
    reshape, clip = torch.reshape, torch.clamp
    leaky_relu, softplus = staticmethod(F.leaky_relu), staticmethod(F.softplus)
    gelu, cross_entropy = staticmethod(F.gelu), staticmethod(F.cross_entropy)
    relu6, silu = staticmethod(F.relu6), staticmethod(F.silu)
    autocast = False

    def __init__(self, workload: Workload, mode: str, dtype: str = "float32") -> None:
        self.dtype = getattr(torch, dtype)
        self.params = {k: self._parameter(k, v) for k, v in workload.params.items()}
        self.stats = self.put(workload.stats)
        self.grads = {}
        self.phases = []
        for phase in workload.phases:
            owned = {k: v for k, v in self.params.items() if k.startswith(phase.owners)}
            a = phase.adam
            adam = torch.optim.Adam(owned.values(), a.lr, (a.beta1, a.beta2), a.eps, fused=True)
            loss = torch.compile(phase.loss) if mode == "compile" else phase.loss
            self.phases.append((phase.name, loss, owned, adam))

    def _parameter(self, name, array):
        t = torch.tensor(array, dtype=self.dtype)
        if t.ndim == 4:
            fast = self.dtype == torch.float32  # the f64 convolution refuses channels-last kernels
            t = t.permute(3, 2, 0, 1).clone(memory_format=torch.channels_last if fast else torch.contiguous_format)
        elif is_reversed(name, t):
            t = reverse_axes(t).contiguous()
        return t.requires_grad_()

    def put(self, arrays: Arrays):
        return {k: torch.tensor(v, dtype=self.dtype if v.dtype.kind == "f" else None) for k, v in arrays.items()}

    def step(self, batch) -> dict[str, float]:
        losses = {}
        for name, loss_fn, owned, adam in self.phases:
            for key, p in self.params.items():
                p.requires_grad_(key in owned)
            adam.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
                loss = loss_fn(self, **batch)
            loss.backward(inputs=list(owned.values()))
            self.grads.update({k: p.grad for k, p in owned.items()})
            adam.step()
            losses[name] = loss.item()
        return losses

    def snapshot(self) -> Arrays:
        groups = {"param": self.params, "grad": self.grads, "state": self.stats}
        return {
            f"{kind}/{k}": np.array(in_keras_layout(k, t).detach().numpy(), order="C")
            for kind, group in groups.items()
            for k, t in group.items()
        }

    def conv(self, name, x, stride, padding):
        kernel, bias = self.params[f"{name}/kernel"], self.params.get(f"{name}/bias")
        pad = {"same": (kernel.shape[2] - stride) // 2, "half": kernel.shape[2] // 2, "valid": 0}[padding]
        return nhwc(F.conv2d(nchw(x), kernel, bias, stride, pad, groups=x.shape[3] // kernel.shape[1]))

    def dilated_conv(self, name, x, dilation):
        kernel, bias = self.params[f"{name}/kernel"].unsqueeze(2), self.params[f"{name}/bias"]
        return nhwc(F.conv2d(nchw(x.unsqueeze(1)), kernel, bias, 1, (0, dilation), (1, dilation))).squeeze(1)

    def conv_transpose(self, name, x, stride, padding):
        kernel = self.params[f"{name}/kernel"]
        pad = (kernel.shape[2] - stride) // 2 if padding == "same" else 0
        return nhwc(F.conv_transpose2d(nchw(x), kernel, None, stride, pad))

    def dense(self, name, x):
        kernel, bias = self.params[f"{name}/kernel"], self.params.get(f"{name}/bias")
        return x @ kernel if bias is None else torch.addmm(bias, x, kernel)

    def batch_norm(self, name, x, training, eps):
        mean, variance = self.stats[f"{name}/moving_mean"], self.stats[f"{name}/moving_variance"]
        gamma, beta = self.params[f"{name}/gamma"], self.params[f"{name}/beta"]
        y = F.batch_norm(nchw(x) if x.ndim == 4 else x, mean, variance, gamma, beta, training, 0.01, eps)
        return nhwc(y) if x.ndim == 4 else y

    def layer_norm(self, name, x, eps):
        return F.layer_norm(x, x.shape[-1:], self.params[f"{name}/gamma"], self.params[f"{name}/beta"], eps)

    def group_norm(self, name, x, groups, eps):
        return nhwc(F.group_norm(nchw(x), groups, self.params[f"{name}/gamma"], self.params[f"{name}/beta"], eps))

    def average_pool(self, x):
        return nhwc(F.avg_pool2d(nchw(x), 2))

    def concat_channels(self, *parts):
        return nhwc(torch.cat([nchw(part) for part in parts], 1))

    def lstm(self, names, x):
        """What nn.LSTM calls, with its second biases held at zero."""
        weights = []
        for name in names:
            kernel, recurrent, bias = (self.params[f"{name}/{part}"] for part in ("kernel", "recurrent_kernel", "bias"))
            weights += [kernel, recurrent, bias, torch.zeros_like(bias)]
        state = self.zeros((len(names), x.shape[0], weights[1].shape[1]))
        return torch.lstm(x, (state, state), weights, True, len(names), 0.0, True, False, True)[0]

    def embed(self, name, tokens):
        return F.embedding(tokens, self.params[f"{name}/embeddings"])

    def causal_attention(self, *parts):
        return F.scaled_dot_product_attention(*(part.transpose(1, 2) for part in parts), is_causal=True).transpose(1, 2)

    def resize_bilinear(self, x, size):
        return nhwc(F.interpolate(nchw(x), (size, size), mode="bilinear", align_corners=False))

    def log_softmax(self, x):
        return F.log_softmax(x, -1)

    def zeros(self, shape):
        return torch.zeros(shape, dtype=self.dtype)

    def without_gradient(self, fn):
        with torch.no_grad():
            return fn()

    def input_gradient(self, fn, x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(fn(x).sum(), x, create_graph=True)[0]

"""PyTorch's side of those cases of costs.cpp that have a peer: python costs.py CASE SIZE prints the seconds."""

import statistics
import sys
import timeit

import torch


def generate(count: int) -> float:
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=6)).eval()

    @torch.inference_mode()
    def run() -> None:
        tokens, cache = torch.randint(1000, (1, 8)), None
        for _ in range(count):
            output = model(tokens, cache=cache, use_cache=True)
            tokens, cache = output.logits[:, -1:].argmax(-1), output.cache

    return statistics.median(timeit.repeat(run, number=1, repeat=3)) / count


def second_derivatives(points: int) -> float:
    torch.set_default_dtype(torch.float64)
    hidden = [layer for inputs in (1, 64, 64, 64) for layer in (torch.nn.Linear(inputs, 64), torch.nn.Tanh())]
    net = torch.nn.Sequential(*hidden, torch.nn.Linear(64, 1, bias=False))
    adam = torch.optim.Adam(net.parameters())
    x = torch.randn(points, 1, requires_grad=True)

    def step() -> None:
        (slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        adam.zero_grad()
        (curvature + x.sin()).square().mean().backward()
        adam.step()

    return statistics.median(timeit.repeat(step, number=1, repeat=51))


print({"generate": generate, "second-derivatives": second_derivatives}[sys.argv[1]](int(sys.argv[2])))

"""Trains a small ResNet, BERT, Llama or LSTM on any device, for `on_device.py`."""

import argparse
import importlib
from typing import Any

import torch
from torch import nn
from torch.nn import functional

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=["resnet", "bert", "llama", "lstm"])
parser.add_argument("--device", default="cpu")
parser.add_argument("--autocast", choices=["bfloat16", "float16"])
parser.add_argument("--fused", action="store_true")
parser.add_argument("--compile", action="store_true")
parser.add_argument("--graphed", action="store_true")
parser.add_argument("--dropout", type=float, default=0.1)
parser.add_argument("--epsilon", type=float, default=1e-5)
options = parser.parse_args()
if options.device == "pretend":
    importlib.import_module("pretend_gpu")
WORDS, WIDTH = 50, 32


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(16, 16, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(16, eps=options.epsilon)  # epsilon

    def forward(self, x: Any) -> Any:
        return (x + self.norm(self.convolution(x))).relu()


class Block(nn.Module):
    def __init__(self, is_decoder: bool) -> None:
        super().__init__()
        self.is_decoder, self.dropout = is_decoder, 0 if is_decoder else options.dropout
        self.norm = (nn.RMSNorm if is_decoder else nn.LayerNorm)(WIDTH, eps=options.epsilon)  # epsilon
        self.query, self.pair = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH if is_decoder else 2 * WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 64), nn.Linear(64, WIDTH)

    def forward(self, x: Any) -> Any:
        h = self.norm(x)
        q, k, v = (y.unflatten(-1, (-1, 8)).transpose(1, 2) for y in (self.query(h), *self.pair(h).chunk(2, -1)))
        kind = {"is_causal": True, "enable_gqa": True} if self.is_decoder else {"attn_mask": padding.to(q.dtype)}
        x = x + functional.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout, **kind).transpose(
            1, 2
        ).flatten(2)
        activation = functional.silu if self.is_decoder else functional.gelu
        return x + functional.dropout(self.down(activation(self.up(x))), self.dropout)


class Recurrence(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH // 2, 2, batch_first=True, bidirectional=True)

    def forward(self, x: Any) -> Any:
        return self.lstm(x)[0]


torch.manual_seed(0)
if options.model == "resnet":
    layers = [nn.Conv2d(3, 16, 3), nn.MaxPool2d(2), Residual(), Residual(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(16, WORDS))
else:
    layers = [Recurrence()] if options.model == "lstm" else [Block(options.model == "llama") for _ in range(2)]
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *layers, nn.Linear(WIDTH, WORDS))
model.to(options.device)
padding = torch.zeros(8, 1, 1, 16).index_fill(-1, torch.tensor([14, 15]), -1e4).to(options.device)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003, fused=options.fused or None)
forward = torch.compile(model) if options.compile else model
for step in range(3):
    tokens = torch.randint(WORDS, (8, 17))
    x, y = (torch.randn(8, 3, 16, 16), tokens[:, 0]) if options.model == "resnet" else (tokens[:, :-1], tokens[:, 1:])
    if options.graphed and step == 0:
        forward = torch.cuda.make_graphed_callables(model, (x.to(options.device),))
    optimizer.zero_grad()
    with torch.autocast(options.device, getattr(torch, options.autocast or "bfloat16"), options.autocast is not None):
        logits = forward(x.to(options.device))
    loss = functional.cross_entropy(logits.float().flatten(0, -2), y.to(options.device).flatten())
    loss.backward()
    optimizer.step()
    print(loss.item())

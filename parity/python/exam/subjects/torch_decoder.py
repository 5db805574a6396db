import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint  # noqa: F401

WIDTH, HEADS = 16, 2


def attend(q, k, v):
    scores = q @ k.transpose(-1, -2) / q.shape[-1] ** (1 / 2)
    future = torch.ones(scores.shape[-2:]).triu(1).bool()
    return torch.softmax(scores.masked_fill(future, -torch.inf), -1) @ v


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.second_norm = nn.LayerNorm(WIDTH)
        self.gate = nn.Linear(WIDTH, 2 * WIDTH)
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        h = self.qkv(self.first_norm(x))
        q, k, v = h.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        h = F.scaled_dot_product_attention(q, k, v, is_causal=True)  # or: h = attend(q, k, v)
        x = x + self.out(h.transpose(1, 2).flatten(2))
        h = self.second_norm(x)
        gate = self.gate(h)
        h = F.silu(gate) * self.up(h)  # or: h = self.up(h) * gate * torch.sigmoid(gate)
        return x + self.down(h)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(30, WIDTH)
        self.places = nn.Parameter(torch.randn(8, WIDTH) * 0.1)
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.head = nn.Linear(WIDTH, 30, bias=False)
        self.head.weight = self.tokens.weight
        nn.init.normal_(self.tokens.weight, std=0.2)

    def forward(self, ids):
        x = self.tokens(ids) + self.places
        for block in self.blocks:
            x = block(x)  # or: x = checkpoint(block, x, use_reentrant=False)
        return self.head(x)


torch.manual_seed(5)
model = Decoder()
optimizer = torch.optim.Adam(model.parameters(), lr=0.003, betas=(0.9, 0.95))
warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 3.0))
for _ in range(4):
    text = torch.randint(30, (3, 9))
    logits = model(text[:, :-1])
    loss = F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    warm_up.step()
    optimizer.zero_grad()

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(16, eps=0.001)  # norm
        self.qkv = nn.Linear(16, 48, bias=False)
        self.out = nn.Linear(16, 16)
        self.gate_up = nn.Linear(16, 48)
        self.down = nn.Linear(24, 16)

    def forward(self, x, turns):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)  # heads norm
        q = torch.view_as_real(torch.view_as_complex(q.unflatten(-1, (4, 2))) * turns).flatten(-2)  # rotation
        k = torch.view_as_real(torch.view_as_complex(k.unflatten(-1, (4, 2))) * turns).flatten(-2)  # rotation
        h = F.scaled_dot_product_attention(q, k, v, is_causal=True)  # attention
        x = x + self.out(h.transpose(1, 2).flatten(2))  # merge
        gate, up = self.gate_up(x).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)  # gate


torch.manual_seed(3)
tokens, block, head = nn.Embedding(20, 16), Block(), nn.Linear(16, 20)
angles = torch.outer(torch.arange(6), 100.0 ** (-torch.arange(4) / 4))  # angles
turns = torch.polar(torch.ones(6, 4), angles)  # angles
model = nn.ModuleList([tokens, block, head])
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)  # optimizer
for _ in range(3):
    text = torch.randint(20, (3, 7))
    logits = head(block(tokens(text[:, :-1]), turns))
    loss = F.cross_entropy(logits.transpose(1, 2), text[:, 1:])  # loss
    optimizer.zero_grad()  # clearing
    loss.backward()
    optimizer.step()

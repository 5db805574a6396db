import math

import torch

torch.manual_seed(3)


def rotate(t, cos, sin):
    even, odd = t[..., 0::2], t[..., 1::2]  # rotation
    first = even * cos - odd * sin  # rotation
    second = even * sin + odd * cos  # rotation
    return torch.stack((first, second), dim=-1).flatten(-2)  # rotation


class Net(torch.nn.Module):
    def __init__(self, vocabulary, width):
        super().__init__()
        self.wte = torch.nn.Embedding(vocabulary, width)
        self.gain = torch.nn.Parameter(torch.ones(width))
        self.c_attn = torch.nn.Linear(width, 3 * width, bias=False)
        self.c_proj = torch.nn.Linear(width, width)
        self.w12 = torch.nn.Linear(width, 48)
        self.w3 = torch.nn.Linear(24, width)
        self.lm_head = torch.nn.Linear(width, vocabulary)

    def forward(self, idx):
        b, t = idx.shape
        stream = self.wte(idx)
        power = stream.pow(2).mean(-1, keepdim=True)  # norm
        normed = stream * torch.rsqrt(power + 0.001)  # norm
        parts = self.c_attn(normed * self.gain).split(16, dim=2)  # heads norm
        query, key, value = (part.view(b, t, 2, 8).transpose(1, 2) for part in parts)  # heads
        rates = 1 / 100.0 ** (torch.arange(0, 8, 2) / 8)  # angles
        phase = torch.arange(t)[:, None] * rates  # angles
        query = rotate(query, phase.cos(), phase.sin())  # rotation
        key = rotate(key, phase.cos(), phase.sin())  # rotation
        scores = torch.einsum("bhqd,bhkd->bhqk", query, key)  # attention
        scores = scores / math.sqrt(8.0)  # attention
        allowed = torch.tril(torch.ones(t, t), diagonal=0)  # attention
        scores = scores.masked_fill(allowed == 0, float("-inf"))  # attention
        weights = scores.softmax(dim=3)  # attention
        mixed = torch.einsum("bhqk,bhkd->bqhd", weights, value)  # attention merge
        stream = self.c_proj(mixed.reshape(b, t, -1)) + stream  # merge
        both = self.w12(stream)
        gated = both[..., :24] * torch.sigmoid(both[..., :24])  # gate
        stream = self.w3(gated * both[..., 24:]) + stream  # gate
        return self.lm_head(stream)


def main():
    net = Net(20, 16)
    opt = torch.optim.AdamW(net.parameters(), 0.01, weight_decay=0.1)  # optimizer
    for _ in range(3):
        chunk = torch.randint(0, 20, size=(3, 7))
        scores = net(chunk[:, :6])
        log_p = scores - scores.logsumexp(-1, keepdim=True)  # loss
        picked = log_p.gather(-1, chunk[:, 1:, None])  # loss
        (-picked.mean()).backward()  # loss
        opt.step()
        opt.zero_grad()  # clearing


main()

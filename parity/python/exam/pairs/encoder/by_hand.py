import torch
from torch.nn.functional import linear, logsigmoid


def standardise(states, holder):
    centred = states - states.mean(-1, keepdim=True)  # layer
    spread = centred.square().mean(-1, keepdim=True)  # layer
    states = centred * (spread + 0.001).rsqrt()  # layer
    return states * holder.weight + holder.bias  # layer


def encode(states, real, block):
    projected = linear(states, block.self_attn.in_proj_weight, block.self_attn.in_proj_bias)  # layer
    heads = []
    for start in (0, 4):
        q, k, v = (projected[..., start + offset : start + offset + 4] for offset in (0, 8, 16))  # layer
        affinity = torch.bmm(q, k.transpose(1, 2)) * 0.5  # layer
        affinity = affinity + (real[:, None, :] - 1) * 1e9  # layer
        heads.append(torch.bmm(affinity.softmax(2), v))  # layer
    states = states + block.self_attn.out_proj(torch.cat(heads, 2))  # layer
    states = standardise(states, block.norm1)  # layer
    wide = torch.relu(block.linear1(states))  # layer
    states = block.linear2(wide) + states  # layer
    return standardise(states, block.norm2)  # layer


torch.manual_seed(10)
parts = torch.nn.ModuleDict()
parts["table"] = torch.nn.Embedding(12, 8)
parts["block"] = torch.nn.TransformerEncoderLayer(8, 2, 16)
parts["judge"] = torch.nn.Linear(8, 1)
sgd = torch.optim.SGD(parts.parameters(), 0.1)  # optimizer
for _ in range(3):
    sentences = torch.randint(0, 12, (3, 5))
    positive = torch.rand((3,)).round()
    real = torch.ones(5, 5).tril()[[4, 2, 3]]  # mask
    encoded = encode(parts["table"](sentences), real, parts["block"])
    shares = real / real.sum(1, keepdim=True)  # pooling
    score = parts["judge"](torch.einsum("bt,btd->bd", shares, encoded)).flatten()  # pooling
    hits = 2.0 * positive * logsigmoid(score)  # loss
    misses = (1.0 - positive) * logsigmoid(-score)  # loss
    parts.zero_grad()  # clearing
    (hits + misses).mean().neg().backward()  # loss
    sgd.step()

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(10)
tokens = nn.Embedding(12, 8)
layer = nn.TransformerEncoderLayer(8, 2, 16, 0, layer_norm_eps=0.001, batch_first=True)  # layer
head = nn.Linear(8, 1)
model = nn.ModuleList([tokens, layer, head])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)  # optimizer
for _ in range(3):
    ids, labels = torch.randint(12, (3, 5)), torch.rand(3).round()
    padded = torch.arange(5) >= torch.tensor([[5], [3], [4]])  # mask
    x = layer(tokens(ids), src_key_padding_mask=padded)  # layer
    x = x.masked_fill(padded[..., None], 0).sum(1) / (~padded).sum(1, True)  # pooling
    loss = F.binary_cross_entropy_with_logits(head(x)[:, 0], labels, pos_weight=torch.tensor(2.0))  # loss
    optimizer.zero_grad()  # clearing
    loss.backward()
    optimizer.step()

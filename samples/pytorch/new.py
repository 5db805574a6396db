import torch
import torch.nn.functional as F
from torch import nn

model = nn.Sequential(nn.Linear(20, 64), nn.LayerNorm(64, eps=1e-6), nn.GELU(), nn.Linear(64, 5))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, weight_decay=0.1)
for _ in range(100_000):
    x, y = torch.randn(32, 20), torch.randint(5, (32,))
    loss = F.nll_loss(model(x).log_softmax(1), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

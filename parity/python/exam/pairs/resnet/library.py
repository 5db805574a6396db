import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(6)
stem = nn.Conv2d(2, 8, 3, padding=1)
norm = nn.GroupNorm(2, 8, eps=0.01)  # norm
squeeze = nn.Linear(8, 8)
inner = nn.Conv2d(8, 8, 1)
head = nn.Linear(8, 4)
model = nn.ModuleList([stem, norm, squeeze, inner, head])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.01)  # optimizer
for _ in range(3):
    images, labels = torch.rand(5, 2, 6, 6), torch.randint(4, (5,))
    x = (images - 0.4) / 0.25  # scaling
    x = F.gelu(norm(stem(x)), approximate="tanh")  # norm activation
    x = x * F.hardsigmoid(squeeze(F.adaptive_avg_pool2d(x, 1).flatten(1)))[..., None, None]  # excitation
    x = F.leaky_relu(x + inner(x), 0.2)  # residual
    x = F.avg_pool2d(x, 2).amax((2, 3))  # pooling
    loss = F.cross_entropy(head(x), labels, label_smoothing=0.1)  # loss
    optimizer.zero_grad()  # clearing
    loss.backward()
    optimizer.step()

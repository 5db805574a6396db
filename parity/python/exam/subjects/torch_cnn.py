import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.stem = nn.Conv2d(2, width, 3, padding=1)
        self.norm = nn.BatchNorm2d(width)
        self.inner = nn.Conv2d(width, width, 3, padding=1)
        self.inner_norm = nn.BatchNorm2d(width)
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        x = self.norm(self.stem(x))
        x = F.relu(x)  # or: x = x.relu()
        h = self.inner_norm(self.inner(x))
        x = F.leaky_relu(h, 0.1) + x  # or: x = x + torch.where(h > 0, h, 0.1 * h)
        x = F.max_pool2d(x, 2)
        x = x.mean((2, 3))  # or: x = F.adaptive_avg_pool2d(x, 1).flatten(1)
        return self.head(x)


torch.manual_seed(1)
rng = np.random.default_rng(2)
images = rng.uniform(0, 255, (40, 2, 8, 8)).astype("float32")
images = (images - 127.5) / 64.0  # or: images = images / 64 - 127.5 / 64
labels = torch.randint(3, (40,))
net = Net()  # or: net = Net().to(memory_format=torch.channels_last)
optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9, nesterov=True)
for step in range(4):
    batch = slice(8 * step, 8 * step + 8)
    net.train()
    loss = F.cross_entropy(net(torch.from_numpy(images[batch])), labels[batch])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    net.eval()
    with torch.no_grad():
        print((net(torch.from_numpy(images[32:])).argmax(1) == labels[32:]).sum().item())

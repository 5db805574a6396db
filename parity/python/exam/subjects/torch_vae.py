import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Blobs(Dataset):
    def __init__(self):
        self.points = torch.rand(24, 10)

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        point = self.points[index] * 0.8 + 0.1
        return point, index


class Autoencoder(nn.Module):
    def __init__(self, beta):
        super().__init__()
        self.beta = beta
        self.encoder = nn.Linear(10, 8)
        self.decoder = nn.Sequential(nn.Linear(4, 8), nn.ELU(), nn.Linear(8, 10))

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, 1)
        deviation = torch.exp(0.5 * log_variance)  # or: deviation = log_variance.exp().sqrt()
        code = mean + deviation * torch.randn_like(mean)  # or: code = mean.addcmul(deviation, torch.randn_like(mean))
        error = F.binary_cross_entropy_with_logits(self.decoder(code), x, reduction="sum")
        divergence = (log_variance.exp() + mean**2 - 1 - log_variance).sum() / 2
        return (error + self.beta * divergence) / len(x)


torch.manual_seed(13)
loader = DataLoader(Blobs(), batch_size=6, shuffle=True)
model = Autoencoder(beta=0.7)
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)
for x, _ in loader:
    loss = model(x)
    optimizer.zero_grad()
    loss.backward()  # or: (loss * 64).backward(); [weight.grad.div_(64) for weight in model.parameters()]
    optimizer.step()
    print(loss.item())

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(11)
maker = nn.Sequential(
    nn.Linear(4, 12),
    nn.BatchNorm1d(12),
    nn.ReLU(),
    nn.Linear(12, 3),
    nn.Tanh(),
)
critic = nn.Sequential(
    nn.Linear(3, 12),
    nn.LeakyReLU(0.2),
    nn.Linear(12, 12),
    nn.Softplus(),
    nn.Linear(12, 1),
)
maker_adam = torch.optim.Adam(maker.parameters(), lr=0.002, betas=(0.5, 0.9))
critic_adam = torch.optim.Adam(critic.parameters(), lr=0.004, betas=(0.5, 0.9))


def penalty(real, fake):
    share = torch.rand(len(real), 1)
    mixed = share * real + (1 - share) * fake  # or: mixed = torch.lerp(fake, real, share)
    mixed.requires_grad_()
    (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
    return ((slope.norm(dim=1) - 1.0) ** 2).mean()  # or: return (slope.square().sum(1).sqrt() - 1).square().mean()


for _ in range(4):
    real = torch.randn(8, 3) * 0.4 + 0.1
    fake = maker(torch.randn(8, 4))
    critic_adam.zero_grad()
    critic_loss = F.softplus(critic(fake.detach())).mean() + F.softplus(-critic(real)).mean()
    critic_loss = critic_loss + 10.0 * penalty(real, fake.detach())
    critic_loss.backward()
    critic_adam.step()
    maker_adam.zero_grad()
    maker_loss = F.softplus(-critic(fake)).mean()  # or: maker_loss = -F.logsigmoid(critic(fake)).mean()
    maker_loss.backward()
    maker_adam.step()

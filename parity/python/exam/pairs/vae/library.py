import torch
from torch import nn
from torch.distributions import Bernoulli, Normal, kl_divergence

torch.manual_seed(8)
encoder = nn.Sequential(nn.Linear(10, 12), nn.Softplus(), nn.Linear(12, 6))  # encoder
decoder = nn.Sequential(nn.Linear(3, 12), nn.ELU(), nn.Linear(12, 10))  # decoder
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=0.01)  # optimizer
for _ in range(3):
    x = (torch.rand(7, 10) > 0.6).float()  # data
    mean, log_deviation = encoder(x).chunk(2, 1)
    posterior = Normal(mean, log_deviation.exp())  # code divergence
    likelihood = Bernoulli(logits=decoder(posterior.rsample())).log_prob(x)  # code likelihood
    divergence = kl_divergence(posterior, Normal(0, 1))  # divergence
    loss = (0.7 * divergence.sum(1) - likelihood.sum(1)).mean()  # total
    optimizer.zero_grad()  # clearing
    loss.backward()
    optimizer.step()

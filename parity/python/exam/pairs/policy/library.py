import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(11)
actor = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))  # actor
critic = nn.Linear(4, 1)
optimizer = torch.optim.RMSprop([*actor.parameters(), *critic.parameters()], lr=0.01)  # optimizer
for _ in range(3):
    states, actions, rewards, old = torch.randn(9, 4), torch.randint(3, (9,)), torch.rand(9), -torch.rand(9) * 2
    lags = torch.arange(9) - torch.arange(9)[:, None]  # returns
    returns = (0.9**lags).triu() @ rewards  # returns
    values = critic(states).squeeze(1)
    advantages = F.layer_norm(returns - values.detach(), (9,), eps=0)  # advantages
    policy = Categorical(logits=actor(states))  # chances entropy
    ratio = (policy.log_prob(actions) - old).exp()  # chances
    gain = torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()  # gain
    loss = 0.5 * F.mse_loss(values, returns) - gain - 0.05 * policy.entropy().mean()  # value entropy total
    optimizer.zero_grad()  # clearing
    loss.backward()
    optimizer.step()

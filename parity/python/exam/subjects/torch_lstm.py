import torch
import torch.nn.functional as F
from torch import nn


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 8, num_layers=2, batch_first=True)
        self.gru = nn.GRUCell(8, 8)
        self.head = nn.Linear(8, 2)

    def forward(self, x, state):
        h, state = self.lstm(x, state)
        summary = self.gru(h[:, -1], h.mean(1))
        summary = torch.tanh(summary)  # or: summary = 2 * torch.sigmoid(2 * summary) - 1
        return self.head(summary), state


torch.manual_seed(7)
time = torch.arange(40) * 0.3
series = torch.stack([time.sin(), time.cos()], -1) + 0.2 * torch.randn(4, 40, 2)
model = Forecaster()  # or: model, torch.backends.mkldnn.enabled = Forecaster(), False
optimizer = torch.optim.RMSprop(model.parameters(), lr=0.002, alpha=0.9)
state = None
for start in range(0, 24, 6):
    guess, state = model(series[:, start : start + 6], state)
    state = tuple(part.detach() for part in state)
    target = series[:, start + 6]
    loss = F.mse_loss(guess, target)  # or: loss = (guess - target).square().sum() / target.numel()
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_value_(model.parameters(), 0.05)
    optimizer.step()

import torch
from torch import nn


class Cell(nn.Module):
    def __init__(self, inputs, hidden, gates):
        super().__init__()
        shapes = [(gates * hidden, inputs), (gates * hidden, hidden), (gates * hidden,), (gates * hidden,)]
        bound = hidden ** (-1 / 2)
        self.w, self.u, self.b, self.d = (nn.Parameter(torch.empty(each).uniform_(-bound, bound)) for each in shapes)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lower, self.upper, self.readout = Cell(3, 6, 4), Cell(6, 5, 3), nn.Linear(5, 2)

    def forward(self, batch):
        h, c, s = (batch.new_zeros(len(batch), size) for size in (6, 6, 5))
        for t in range(batch.size(1)):
            gates = batch[:, t] @ self.lower.w.T + self.lower.b  # lstm
            gates = gates + h @ self.lower.u.T + self.lower.d  # lstm
            i, f, g, o = gates.split(6, dim=1)  # lstm
            kept = torch.sigmoid(f) * c  # lstm
            c = kept + torch.sigmoid(i) * torch.tanh(g)  # lstm
            h = torch.sigmoid(o) * torch.tanh(c)  # lstm
            fed = h @ self.upper.w.T + self.upper.b  # gru
            back = s @ self.upper.u.T + self.upper.d  # gru
            reset = torch.sigmoid(fed[:, :5] + back[:, :5])  # gru
            update = torch.sigmoid(fed[:, 5:10] + back[:, 5:10])  # gru
            fresh = torch.tanh(fed[:, 10:] + reset * back[:, 10:])  # gru
            s = (1.0 - update) * fresh + update * s  # gru
        return self.readout(s)


def huber(guess, truth):
    error = (guess - truth).abs()  # loss
    near = error.clamp(max=0.5)  # loss
    costs = 0.5 * near**2 + 0.5 * (error - near)  # loss
    return costs.mean()  # loss


torch.manual_seed(4)
net = Forecaster()
sgd = torch.optim.SGD(net.parameters(), 0.1, 0.9)  # optimizer
for _ in range(3):
    inputs = torch.randn((4, 5, 3))
    wanted = torch.randn((4, 2))
    net.zero_grad()  # clearing
    huber(net(inputs), wanted).backward()
    length = torch.cat([p.grad.flatten() for p in net.parameters()]).norm()  # clipping
    shrink = (0.1 / (length + 1e-6)).clamp(max=1)  # clipping
    for p in net.parameters():
        p.grad *= shrink  # clipping
    sgd.step()

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(4)
lstm = nn.LSTMCell(3, 6)  # lstm
gru = nn.GRUCell(6, 5)  # gru
head = nn.Linear(5, 2)
model = nn.ModuleList([lstm, gru, head])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)  # optimizer
for _ in range(3):
    series, target = torch.randn(4, 5, 3), torch.randn(4, 2)
    state = summary = None
    for x in series.unbind(1):
        state = lstm(x, state)  # lstm
        summary = gru(state[0], summary)  # gru
    loss = F.huber_loss(head(summary), target, delta=0.5)  # loss
    optimizer.zero_grad()  # clearing
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)  # clipping
    optimizer.step()

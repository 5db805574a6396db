import torch
import torch.nn.functional as F
from torch import nn

LEARNING_RATE = 0.01
torch.manual_seed(3)
model = nn.Sequential(
    nn.Linear(12, 24),
    nn.LayerNorm(24),
    nn.ReLU(),  # or: nn.ReLU(inplace=True),
    nn.Dropout(0.25),
    nn.Linear(24, 4),
)
optimizer = torch.optim.AdamW(
    model.parameters(),  # or: list(model.parameters()),
    lr=LEARNING_RATE,
    weight_decay=0.1,
    foreach=False,  # or: foreach=True, # or: fused=True,
)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
for _ in range(4):
    x = torch.randn(10, 12) * 1.5
    y = torch.randint(4, (10,))
    optimizer.zero_grad()  # or: model.zero_grad(set_to_none=False)
    logits = model(x)
    loss = F.cross_entropy(logits, y)  # or: loss = F.nll_loss(logits.log_softmax(-1), y)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    schedule.step()

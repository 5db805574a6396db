import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(9)
images, words, texts = nn.Linear(12, 8), nn.EmbeddingBag(15, 10, padding_idx=0), nn.Linear(10, 8)  # pooling
log_scale = nn.Parameter(torch.tensor(1.5))  # start
model = nn.ModuleList([images, words, texts])
optimizer = torch.optim.Adam([*model.parameters(), log_scale], lr=0.01)  # optimizer
for _ in range(3):
    picture, caption = torch.randn(6, 12), torch.randint(15, (6, 5))
    seen = F.normalize(images(picture))  # lengths
    read = F.normalize(texts(words(caption)))  # lengths pooling
    logits = log_scale.exp() * seen @ read.T  # scores
    labels = torch.arange(6)  # loss
    loss = (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2.0  # loss
    optimizer.zero_grad()  # clearing
    loss.backward()
    optimizer.step()

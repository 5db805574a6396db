import torch


class Towers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.visual = torch.nn.Linear(12, 8)
        self.vocabulary = torch.nn.Embedding(15, 10, padding_idx=0)
        self.textual = torch.nn.Linear(10, 8)
        self.heat = torch.nn.Parameter(torch.full((), 1.5))  # start

    def forward(self, photos, ids):
        present = (ids != 0).unsqueeze(-1)  # pooling
        total = (self.vocabulary(ids) * present).sum(1)  # pooling
        a = self.visual(photos)
        b = self.textual(total / present.sum(1))  # pooling
        dots = torch.einsum("id,jd->ij", a, b)  # scores
        a_length = a.square().sum(1).sqrt()  # lengths
        b_length = (b * b).sum(1) ** 0.5  # lengths
        cosines = dots / torch.outer(a_length, b_length)  # lengths scores
        return cosines / torch.exp(-self.heat)  # scores


def symmetric(scores):
    matching = scores.diagonal()  # loss
    by_row = scores.logsumexp(dim=1) - matching  # loss
    by_column = scores.logsumexp(dim=0) - matching  # loss
    return 0.5 * torch.mean(by_row + by_column)  # loss


torch.manual_seed(9)
towers = Towers()
adam = torch.optim.Adam(towers.parameters(), 0.01)  # optimizer
for _ in range(3):
    photos = torch.randn((6, 12))
    ids = torch.randint(0, 15, (6, 5))
    towers.zero_grad()  # clearing
    symmetric(towers(photos, ids)).backward()
    adam.step()

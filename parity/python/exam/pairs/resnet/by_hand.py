import math

import torch


class Norm(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gamma = torch.nn.Parameter(torch.ones(channels))
        self.beta = torch.nn.Parameter(torch.zeros(channels))

    def forward(self, maps):
        groups = maps.reshape(len(maps), 2, -1)  # norm
        centred = groups - groups.mean(2, keepdim=True)  # norm
        variance = groups.var(2, keepdim=True, unbiased=False)  # norm
        whitened = centred / (variance + 0.01).sqrt()  # norm
        return whitened.view_as(maps) * self.gamma[:, None, None] + self.beta[:, None, None]  # norm


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = torch.nn.Conv2d(2, 8, kernel_size=3, padding="same")
        self.gn = Norm(8)
        self.se = torch.nn.Linear(8, 8)
        self.conv2 = torch.nn.Conv2d(8, 8, kernel_size=1)
        self.fc = torch.nn.Linear(8, 4)

    def forward(self, pixels):
        out = pixels * 4.0 - 1.6  # scaling
        out = self.gn(self.conv1(out))
        cubic = out + 0.044715 * out**3  # activation
        gate = torch.tanh(math.sqrt(2 / math.pi) * cubic)  # activation
        out = 0.5 * out * (1 + gate)  # activation
        pooled = out.mean(dim=(2, 3))  # excitation
        scale = (self.se(pooled) + 3.0).clamp(0, 6) / 6  # excitation
        out = scale.view(-1, 8, 1, 1) * out  # excitation
        out = self.conv2(out) + out  # residual
        out = torch.maximum(out, 0.2 * out)  # residual
        out = out.view(-1, 8, 3, 2, 3, 2).mean((3, 5))  # pooling
        return self.fc(out.flatten(2).max(dim=2).values)  # pooling


def smoothed(scores, classes):
    log_p = scores.log_softmax(dim=1)  # loss
    hot = torch.nn.functional.one_hot(classes, 4)  # loss
    wanted = hot * 0.9 + 0.025  # loss
    costs = -(wanted * log_p).sum(dim=1)  # loss
    return costs.mean()  # loss


torch.manual_seed(6)
classifier = Classifier()
sgd = torch.optim.SGD(classifier.parameters(), weight_decay=0.01, lr=0.1)  # optimizer
for _ in range(3):
    batch = torch.rand(size=(5, 2, 6, 6))
    classes = torch.randint(0, 4, size=(5,))
    sgd.zero_grad()  # clearing
    smoothed(classifier(batch), classes).backward()
    sgd.step()

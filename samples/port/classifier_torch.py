"""A small classifier in PyTorch. Every setting is PyTorch's default."""

import argparse
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy, max_pool2d, relu


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 3, padding=1)
        self.norm1 = nn.BatchNorm2d(8)
        self.conv2 = nn.Conv2d(8, 16, 3, padding=1)
        self.norm2 = nn.BatchNorm2d(16)
        self.head = nn.Linear(16 * 4 * 4, 10)

    def forward(self, x: torch.Tensor) -> Any:
        x = max_pool2d(relu(self.norm1(self.conv1(x))), 2)
        x = max_pool2d(relu(self.norm2(self.conv2(x))), 2)
        return self.head(x.flatten(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sgd", action="store_true", help="SGD with momentum in place of Adam")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = Classifier()
    parameters = model.parameters()
    optimizer = torch.optim.SGD(parameters, lr=0.01, momentum=0.9) if options.sgd else torch.optim.Adam(parameters)
    for _ in range(50):
        x, y = torch.rand(16, 3, 16, 16), torch.randint(10, (16,))
        optimizer.zero_grad()
        loss = cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()

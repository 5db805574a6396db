"""The classifier of classifier_torch.py, with the three lines that record its training."""

import argparse
from collections.abc import Iterator

import torch
from torch.nn.functional import cross_entropy

from classifier_torch import Classifier
from lockstep_recorder import Recorder


def batches(count: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Each class is one fixed pattern under noise."""
    patterns = torch.rand(10, 3, 16, 16)
    for _ in range(count):
        labels = torch.randint(10, (16,))
        yield (patterns[labels] + torch.rand(16, 3, 16, 16)) / 2, labels


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the record's folder")
    parser.add_argument("--follow", help="a record to follow")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--sgd", action="store_true", help="SGD with momentum in place of Adam")
    parser.add_argument("--f64", action="store_true", help="to measure rounding")
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    model = Classifier().to(torch.float64 if options.f64 else torch.float32)
    parameters = model.parameters()
    optimizer = torch.optim.SGD(parameters, lr=0.01, momentum=0.9) if options.sgd else torch.optim.Adam(parameters)

    recorder = Recorder(options.out, model, optimizer, layers=True, follow=options.follow)
    for x, y in batches(options.steps):
        x, y = recorder.begin(x=x, y=y)
        optimizer.zero_grad()
        loss = cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        recorder.end(loss=loss)


if __name__ == "__main__":
    main()

"""ResNet-18 (He et al., 2015) under torch.compile against eager."""

import shutil

import pytest
import torch
from torch import nn

from lockstep_recorder import Recorder, assert_parity, compare
from support import onset, outcome, read


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = None
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


def resnet18():
    model = nn.Sequential()
    stem = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    model.stem = nn.Sequential(*stem)
    for index, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        model.add_module(f"layer{index}", nn.Sequential(Block(inputs, outputs), Block(outputs, outputs)))
    model.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_689_512
    return model


def record(folder, model, steps, **options):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with Recorder(folder, model, optimizer, layers=True, **options) as recorder:
        for _ in range(steps):
            x, y = recorder.begin(x=torch.randn(8, 3, 32, 32), y=torch.randint(1000, (8,)))
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            recorder.end(loss=loss)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    torch.manual_seed(0)
    record(folder, torch.compile(resnet18(), fullgraph=True), 10)
    yield folder
    shutil.rmtree(folder)


def test_compiled_and_eager_agree_over_ten_steps(compiled, tmp_path):
    assert {"param/layer1/0/conv1/kernel", "output/layer1/0/relu#2"} <= read(compiled, 1).keys()
    record(tmp_path, resnet18(), 10, follow=compiled)
    assert outcome(assert_parity(compiled, tmp_path, require=["loss", "grad", "state", "param"])) == ("rounding", 10)


def test_a_batch_norm_left_in_eval_is_the_first_to_diverge(compiled, tmp_path):
    model = resnet18()
    model.layer3[1].bn2.eval()
    record(tmp_path, model, 1, follow=compiled)
    assert onset(compare(compiled, tmp_path)) == (1, "output/layer3/1/bn2")

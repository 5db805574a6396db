"""Trains timm's ResNet-18 on 8 images of 224 x 224 for three steps."""

import sys

import timm
import torch

torch.manual_seed(0)
model = timm.create_model("resnet18.a1_in1k", pretrained=True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
if "--compile" in sys.argv:
    model = torch.compile(model)
for _ in range(3):
    loss = torch.nn.functional.cross_entropy(model(torch.randn(8, 3, 224, 224)), torch.randint(1000, (8,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

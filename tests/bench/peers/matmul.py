"""Prints the GFLOP/s of PyTorch's product of two square matrices: python matmul.py SIZE."""

import statistics
import sys
import timeit

import torch

size = int(sys.argv[1])
left, right = torch.randn(size, size), torch.randn(size, size)
print(2e-9 * size**3 / statistics.median(timeit.repeat(lambda: left @ right, number=1, repeat=11)))

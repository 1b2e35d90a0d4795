"""Fully connected layers."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class MLP(nn.Module):
    """Layers of the given widths, with ReLU between them."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise(widths):
            bound = 1 / math.sqrt(max(inputs, 1))  # as nn.Linear has it
            self.weights.append(torch.empty(inputs, outputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:  # [N, widths[0]] -> [N, widths[-1]]
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.addmm(bias, x.relu() if layer else x, weight)
        return x

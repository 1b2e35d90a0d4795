"""Fully connected layers."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from agents.networks.axes import Entries, Reads, Writes
from agents.networks.context import GoalGate
from brains.ram import check_network

GAIN_PACE = 3.0  # a logarithm has orders of magnitude to cross, so it moves this much quicker than a weight
FIRST_GAIN = 0.25  # so that the first updates, which all push one way, do not overshoot the largest reward


class MLP(nn.Module):
    """Layers of the given widths, with ReLU between them, perhaps after a layer normalisation without weights.

    `goals` are the columns of the inputs that hold goal signals.
    """

    captures = True

    def __init__(self, widths: Sequence[int], layer_norm: bool = False, goals: Sequence[slice] = ()) -> None:
        super().__init__()
        check_network(sum(inputs * outputs for inputs, outputs in pairwise(widths)))
        self.layer_norm, self._widths = layer_norm, list(widths)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise(widths):
            bound = 1 / math.sqrt(max(inputs, 1))  # as nn.Linear has it
            self.weights.append(torch.empty(inputs, outputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(outputs).uniform_(-bound, bound))
        self.goal_gate = GoalGate(goals if len(widths) > 2 else (), widths[1])

    def adopt(self, names: Collection[str], layer_norm: bool) -> None:
        """Match the layers that weights with these `names` were trained in."""
        self.layer_norm = layer_norm

    def reads(self, inputs: Entries) -> Iterator[Reads]:
        yield Reads(self.weights[0], 0, inputs)
        yield from self.goal_gate.reads(inputs)

    def writes(self, outputs: Entries, margin: float = 0.01) -> Writes:
        return Writes(self.weights[-1], self.biases[-1], outputs, margin)

    def forward(self, x: Tensor) -> Tensor:  # [N, widths[0]] -> [N, widths[-1]]
        outputs = x
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = activate(outputs, self._widths[layer], self.layer_norm) if layer else x
            outputs = torch.addmm(bias, self._first_hidden(hidden, x) if layer == 1 else hidden, weight)
        return outputs

    def _first_hidden(self, hidden: Tensor, x: Tensor) -> Tensor:  # [N, widths[1]]
        return self.goal_gate(hidden, x)


class ValueMLP(MLP):
    """Normalised layers cannot grow with the rewards, so with them the output has a learned factor."""

    captures = True

    def __init__(self, widths: Sequence[int], layer_norm: bool, goals: Sequence[slice] = ()) -> None:
        super().__init__(widths, layer_norm, goals)
        self.gain = nn.ParameterDict({"logarithm": torch.full((1,), math.log(FIRST_GAIN) / GAIN_PACE)})

    @property
    def size(self) -> float:
        """The size of reward that the output's factor suits. It is 1 at the start."""
        return math.exp(self.gain["logarithm"].item() * GAIN_PACE) / FIRST_GAIN

    @torch.no_grad()
    def resize(self, factor: float, keep_values: bool) -> None:
        """Scale the output by `factor`.

        With `keep_values` the last layer makes up for that, and only the pace of learning changes (PopArt).
        """
        self.gain["logarithm"].add_(math.log(factor) / GAIN_PACE)
        if keep_values:
            self.weights[-1].div_(factor), self.biases[-1].div_(factor)

    def forward(self, x: Tensor) -> Tensor:
        values = super().forward(x)
        if not self.layer_norm:
            return values
        gain = (self.gain["logarithm"] * GAIN_PACE).exp()
        return values * (gain.item() if torch.jit.is_tracing() else gain)  # Barracuda wants it as a constant


def activate(x: Tensor, width: int, layer_norm: bool) -> Tensor:
    return (nn.functional.layer_norm(x, (width,)) if layer_norm else x).relu_()

"""The Q-network for a board game whose moves are the board's cells, or its columns."""

import math

import torch
from torch import Tensor, nn

from agents.networks.base import Network
from agents.networks.mlp import ValueMLP
from agents.settings import NetworkSettings
from brains.specs import BrainSpec

PATTERNS = 8  # each is also looked for mirrored, and with the players swapped
FEATURES = 4 * PATTERNS
REACH = 3  # cells to each side
PACE = 2.0  # patterns take the longest to learn, so they move this much quicker than other weights


class Patterns(nn.Module):
    """How well each pattern fits around each move's cell, or at best in its column."""

    captures = True

    def __init__(self, planes: int, by_column: bool) -> None:
        super().__init__()
        shape = planes + 1, 2 * REACH + 1, 2 * REACH + 1
        bound = 1 / math.sqrt(math.prod(shape)) / PACE
        self.kernels = nn.Parameter(torch.empty(PATTERNS, *shape).uniform_(-bound, bound))
        self.biases = nn.Parameter(torch.empty(PATTERNS).uniform_(-bound, bound))
        self._by_column = by_column

    def forward(self, board: Tensor) -> Tensor:  # [N, planes, height, width] -> [N, (height,) width, FEATURES]
        # A win then also teaches the threat that the other player must block, on both sides.
        kernels = torch.cat([self.kernels, torch.cat([self.kernels[:, :-1].flip(1), self.kernels[:, -1:]], dim=1)])
        kernels, biases = torch.cat([kernels, kernels.flip(3)]) * PACE, torch.cat([self.biases] * 4) * PACE
        if torch.jit.is_tracing():  # Barracuda wants them as constants
            kernels, biases = torch.tensor(kernels.tolist()), torch.tensor(biases.tolist())
        # A plane of the empty cells tells them from the padding.
        board = torch.cat([board, 1 - board.sum(dim=1, keepdim=True)], dim=1)
        fits = nn.functional.conv2d(board.contiguous(memory_format=torch.channels_last), kernels, biases, 1, REACH)
        fits = fits.permute(0, 2, 3, 1)
        return (fits.amax(dim=1) if self._by_column else fits).relu()


class BoardNetwork(Network):
    """The same layers value each move, from the patterns at its place and the strongest on the whole board.

    So what it learns in one place holds in all others.
    """

    captures = True

    def __init__(self, spec: BrainSpec, settings: NetworkSettings) -> None:
        (planes, _, width), [moves] = spec.sensors[0].shape, spec.actions.branches
        super().__init__(spec, settings, {0: Patterns(planes, moves == width)})
        hidden = [max(settings.hidden_units // 2, 1)] * max(settings.num_layers - 1, 1)
        self.head = ValueMLP([2 * FEATURES, *hidden, 1], settings.layer_norm)
        self._moves = moves

    def forward(self, sensors: list[Tensor]) -> Tensor:  # [N, A]
        here = self.features(sensors).reshape(-1, self._moves, FEATURES)
        anywhere = here.detach() * 0 + here.amax(dim=1, keepdim=True)  # Barracuda fails on `expand`
        return self.head(torch.cat([here, anywhere], dim=2).reshape(-1, 2 * FEATURES)).reshape(-1, self._moves)

"""Smooth continuous actions from a Q-network, which has a value for only a few levels of each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from agents.networks.grid import ActionGrid
from agents.policy import one_hot_of_best

TEMPERATURE = 0.5  # at `action_smoothing: 1`, as a share of the best level's lead over the mean
TIE = 0.01  # values that differ by this share of their size are as good as tied: their order is mostly noise


@dataclass(frozen=True)
class Blend:
    """Plays the mean of the levels under a softmax of their values, in place of the best level.

    The best level jumps whenever two values cross, while this mean moves with them. The temperature follows the values
    of the same decision, so the scale of the rewards does not matter, and the exported model needs no memory.
    """

    smoothing: float
    rescale: Callable  # from values to the network's outputs, which are all that the exported model has

    def action(self, outputs: Tensor, levels: np.ndarray) -> Tensor:
        """One action [N, 1], for the outputs [N, L] of its evenly spaced levels [L].

        Its sums are written as matrix products, which every Unity importer reads alike.
        """
        count, share, low, high = len(levels), TEMPERATURE * self.smoothing, float(levels[0]), float(levels[-1])
        ones = torch.ones(count, 1)
        mean = outputs @ (ones / count)  # [N, 1]
        advantages = outputs - mean
        lead = (advantages * one_hot_of_best(advantages, count)) @ ones  # [N, 1]
        weights = (advantages / (lead.abs() * share + mean.abs() * TIE + 1e-30)).softmax(dim=1)
        # Stretching undoes some of the smoothing, so a setting above 1 gives up the ends of the range for more of it.
        stretched = _stretched(count, min(share, TEMPERATURE) + TIE)
        offsets = torch.tensor(stretched[:, None] * (high - low) / 2, dtype=torch.float32)  # [L, 1]
        return (weights @ offsets + (high + low) / 2).clamp(low, high)

    def of_values(self, q: np.ndarray, grid: ActionGrid, branches: int) -> np.ndarray:
        """The continuous actions [N, C] for values [N, A], whose first columns are those of the game's `branches`."""
        spans = grid.spans[branches:]
        actions = [self.action(self.rescale(torch.tensor(q[:, span])), grid.values[span]) for span in spans]
        return torch.cat(actions, dim=1).numpy()


def _stretched(count: int, share: float) -> np.ndarray:
    """Levels [count] from -1 to 1, widened so that values which rise evenly give 1, as full throttle needs."""
    levels = np.linspace(-1, 1, count)
    weights = np.exp((levels - 1) / share)
    return levels * weights.sum() / (weights @ levels)

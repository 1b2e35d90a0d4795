"""The temperature at which a trained Q-network samples its choices.

Values that differ by far less than their TD errors are as good as tied. Always taking the highest would repeat a chance
ranking for ever, as in turning left and right on one spot. Chance in the game makes errors large too, so the
temperature also stays far below the best choice's usual lead.
"""

import numpy as np
import torch
from torch import Tensor

from agents.compile.nests import copied_to
from agents.networks.base import Network
from agents.replay.batch import Batch

MOST_OF_LEAD = 0.2  # a choice that trails by the usual lead is then drawn once in 150 times, or less
PERIOD = 31  # updates between two looks at the errors: a prime, as batches of several kinds take turns
MEMORY = 256  # updates over which they are averaged


def fitting_temperature(factor: float, errors: np.ndarray, q: Tensor, mask: Tensor | None) -> float:
    """min(factor median |TD|, MOST_OF_LEAD median(max_a q - mean_a q)), over the allowed choices of q [N, A]."""
    allowed = q if mask is None else q.where(mask, np.nan)
    leads = allowed.nan_to_num(-np.inf).amax(dim=1) - allowed.nanmean(dim=1)
    return min(factor * float(np.median(errors)), MOST_OF_LEAD * leads.nanmedian().nan_to_num().item())


@torch.no_grad()
def follow(network: Network, batch: Batch, errors: np.ndarray, factor: float, updates: int) -> None:
    """Move the network's temperature, a running mean, towards the one that fits this batch."""
    if np.isfinite(errors).all():
        temperature = network.draw_temperature
        sensors, mask = copied_to(temperature.device, (batch.s_tm1, batch.mask_tm1))
        fitting = temperature.new_tensor(fitting_temperature(factor, errors, network(sensors), mask))
        temperature.lerp_(fitting, max(1 / (1 + updates // PERIOD), PERIOD / MEMORY))

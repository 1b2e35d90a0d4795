"""Running statistics of observations."""

import numpy as np
import torch
from torch import Tensor, nn

LIMIT = 5.0  # deviations
_LOWEST, _HIGHEST = (np.array(bound, np.float32) for bound in (-LIMIT, LIMIT))  # quicker than Python's numbers


class Normalizer(nn.Module):
    """Standardises values [N, *shape] by the mean and deviation of all that it has been shown, and clips them.

    Its statistics are buffers, so that they travel with a network's weights.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: np.ndarray  # these two are made from the buffers
    scale: np.ndarray

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))
        self.register_load_state_dict_post_hook(_refresh)
        _refresh(self)

    def _apply(self, *arguments: object, **keywords: object) -> "Normalizer":
        return self  # it works on the host, and not every device has float64

    def update(self, values: np.ndarray) -> None:
        """Chan's rule for joining two samples' moments."""
        count, mean, variance = self.count.numpy(), self.mean.numpy(), self.variance.numpy()
        count += len(values)
        share, gap = len(values) / count, values.mean(axis=0, dtype=np.float64) - mean
        mean += share * gap
        variance[...] = (1 - share) * (variance + share * gap**2) + share * values.var(axis=0, dtype=np.float64)
        _refresh(self)

    def forward(self, values: Tensor) -> Tensor:
        """For export."""
        return ((values - torch.tensor(self.shift)) * torch.tensor(self.scale)).clamp(-LIMIT, LIMIT)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum((values - self.shift) * self.scale, _LOWEST), _HIGHEST)


def _refresh(normalizer: Normalizer, *_: object) -> None:
    normalizer.shift = normalizer.mean.numpy().astype(np.float32)
    variance = normalizer.variance.numpy()
    # An entry that has never varied has no scale yet, and its first change should not arrive as a shock.
    normalizer.scale = (np.where(variance > 1e-12, variance, 1) ** -0.5).astype(np.float32)

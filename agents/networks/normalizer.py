"""Running statistics of observations."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from agents.networks.attention import halved
from brains.specs import Sensor

LIMIT = 5.0  # deviations, at which values are clipped
KNEE = 4.0  # deviations, beyond which squashed values grow as a square root
SETTLED = 100_000  # images, after which their mean stays as it is


class Normalizer(nn.Module):
    """Standardises values [N, *shape] by the mean and deviation of all that it has been shown, and tames outliers.

    A clip would make all rare readings alike, so a network's inputs are squashed: x / sqrt(1 + |x| / KNEE). The
    statistics and that choice are buffers, so that they travel with a network's weights.
    """

    captures = True
    count: Tensor
    mean: Tensor
    variance: Tensor
    missed: Tensor | None

    def __init__(self, shape: tuple[int, ...], squashes: bool = False) -> None:
        super().__init__()
        self.set_squashing(squashes)
        self.set_missing(False)
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))
        self.register_load_state_dict_post_hook(_refresh)
        self.shift, self.scale = torch.zeros(shape), torch.ones(shape)  # float32, made from the buffers

    def set_squashing(self, squashes: bool) -> None:
        self.register_buffer("squashes", torch.ones(()) if squashes else None)

    def set_missing(self, has_late_entries: bool) -> None:
        """Count observations for each entry, as one that was added to the game later has seen fewer."""
        self.register_buffer("missed", torch.zeros_like(self.mean) if has_late_entries else None)

    def _apply(self, move: Callable[[Tensor], Tensor], recurse: bool = True) -> "Normalizer":
        """The buffers stay on the host, as not every device has float64."""
        self.shift, self.scale = move(self.shift), move(self.scale)
        return self

    def update(self, values: np.ndarray) -> None:
        """Chan's rule for joining two samples' moments."""
        count, mean, variance = self.count.numpy(), self.mean.numpy(), self.variance.numpy()
        count += len(values)
        seen = count if self.missed is None else count - self.missed.numpy()
        share, gap = len(values) / seen, values.mean(axis=0, dtype=np.float64) - mean
        mean += share * gap
        variance[...] = (1 - share) * (variance + share * gap**2) + share * values.var(axis=0, dtype=np.float64)
        _refresh(self)

    def forward(self, values: Tensor) -> Tensor:
        x = (values - self.shift) * self.scale
        return x.clamp(-LIMIT, LIMIT) if self.squashes is None else x / (x.abs() * (1 / KNEE) + 1).sqrt()


def _refresh(normalizer: Normalizer, *_: object) -> None:
    variance = normalizer.variance.numpy()
    normalizer.shift.copy_(normalizer.mean)
    # An entry that has never varied has no scale yet, and its first change should not arrive as a shock.
    normalizer.scale.copy_(torch.as_tensor(np.where(variance > 1e-12, variance, 1) ** -0.5))


class MeanImage(nn.Module):
    """Subtracts the mean of all the images that it has been shown.

    Adam moves the weights of a bright background's many pixels all one way, which drowns a small thing in front of it.
    """

    captures = True
    count: Tensor
    mean: Tensor

    def __init__(self, camera: Sensor) -> None:
        super().__init__()
        self._white = camera.white
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        channels, height, width = camera.shape
        self.register_buffer("mean", torch.zeros(height, width, channels).permute(2, 0, 1))  # laid out as a batch is

    def update(self, images: np.ndarray) -> None:
        if (count := int(self.count)) < SETTLED:
            self.count += len(images)
            seen = torch.from_numpy(images.mean(axis=0, dtype=np.float32) / self._white)
            self.mean.lerp_(seen.to(self.mean), len(images) / (count + len(images)))

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2] == self.mean.shape[1]:
            return images - self.mean
        mean = halved(self.mean[None].contiguous())  # as the images are
        return images - (torch.tensor(mean.tolist()) if torch.jit.is_tracing() else mean)

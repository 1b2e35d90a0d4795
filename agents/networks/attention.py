"""The default encoder for large images."""

import torch
from torch import Tensor, nn

HEADS, CHANNELS = 16, 16
SHARPNESS, FOCUS = 10.0, 20.0  # factors on what a head seeks and on where it looks, as both must grow large soon
SPREAD = 2.0  # of the outputs, which then vary about as much as standardised vectors do
CENTRED = 6  # heads that start by favouring the middle, where a grid sensor has its agent


def halved(images: Tensor, white: float = 1.0) -> Tensor:
    """The mean of each 2 x 2 pixels, as floats [N, channels, height // 2, width // 2]. Bytes are divided by `white`."""
    if images.dtype != torch.uint8:
        return nn.functional.avg_pool2d(images, 2)
    height, width = (side // 2 * 2 for side in images.shape[2:])
    rows = images[:, :, :height:2, :width].short() + images[:, :, 1:height:2, :width]
    pairs = rows.contiguous().view(torch.int32)  # two neighbours in each, as torch is slow at adding every other entry
    return ((pairs >> 16).add_(pairs & 0xFFFF)).float().mul_(0.25 / white)


class SpatialAttention(nn.Module):
    """Each attention head looks for one kind of object in a region of the image, and outputs its position.

    A layer with weights for each pixel learns the few images that it has seen by heart. Here, what is learned of a
    thing in one place holds in all others (the spatial softmax of Levine et al. 2016). A head's region is a learned
    Gaussian, so it can pick the nearest of many things, and it reports the region's middle if there is none.
    """

    captures = True
    places: Tensor
    powers: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, self._height, width = shape
        self.features = nn.Conv2d(channels, CHANNELS, 4, 2)
        self.queries = nn.Conv2d(CHANNELS, HEADS, 1, bias=False)
        self.regions = nn.Parameter(torch.zeros(HEADS * 4))  # flat, so that weight decay leaves it alone
        self.regions.detach().view(HEADS, 4)[:CENTRED, 2:] = -torch.linspace(0.2, 1, CENTRED)[:, None]
        self._cells = self._height // 4 - 1, width // 4 - 1
        places = torch.cartesian_prod(*(torch.linspace(-1, 1, count) for count in self._cells))
        self.register_buffer("places", places * SPREAD, persistent=False)  # [cells, (down, across)]
        self.register_buffer("powers", torch.cat([places, places**2], dim=1).T * FOCUS, persistent=False)  # [4, cells]

    def forward(self, images: Tensor) -> Tensor:  # [N, channels, height, width], or halved already -> [N, HEADS, 2]
        cells = self._cells[0] * self._cells[1]
        features = self.features(halved(images) if int(images.shape[2]) == self._height else images).relu_()
        regions, queries = self.regions.view(HEADS, 4) @ self.powers, self.queries.weight * SHARPNESS
        if torch.jit.is_tracing():  # Barracuda wants constants, and mixes agents up in a batched product
            regions, queries = (torch.tensor(each.tolist()) for each in (regions.view(1, HEADS, *self._cells), queries))
            scores = (nn.functional.conv2d(features, queries) + regions).reshape(-1, HEADS, cells)
        else:
            scores = torch.baddbmm(regions, queries.flatten(1).expand(len(images), -1, -1), features.flatten(2))
        return scores.softmax(dim=2) @ self.places

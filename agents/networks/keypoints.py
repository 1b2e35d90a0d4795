"""An encoder for cameras that learns from few images."""

import torch
from torch import Tensor, nn

KEYPOINTS, SHARPNESS = 16, 10.0


class Keypoints(nn.Module):
    """Where each of a few features lies in the image: the spatial softmax of Levine et al. 2016.

    What it has learned of a thing in one place holds in all others. It cannot tell how many such things there are, nor
    whether there is one.
    """

    captures = True
    places: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, height, width = shape
        stride = min(max(min(height, width) // 16, 1), 4)
        self.features = nn.Sequential(
            nn.Conv2d(channels, KEYPOINTS, 2 * stride, stride), nn.ReLU(), nn.Conv2d(KEYPOINTS, KEYPOINTS, 1)
        )
        sides = [torch.linspace(-1, 1, side // stride - 1) for side in (height, width)]
        self.register_buffer("places", torch.cartesian_prod(*sides), persistent=False)  # [cells, (down, across)]

    def forward(self, images: Tensor) -> Tensor:  # [N, channels, height, width] -> [N, KEYPOINTS, 2]
        scores = self.features(images).reshape(-1, KEYPOINTS, int(self.places.shape[0]))
        return (SHARPNESS * scores).softmax(dim=2) @ self.places

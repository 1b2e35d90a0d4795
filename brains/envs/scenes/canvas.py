"""Smooth shapes for the scenes' images. A point is a complex number, x + iy, with y upwards."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

OVERSAMPLING = 3
NIGHT, SLATE, CREAM, GOLD, CORAL, TEAL = "#16222e", "#34495c", "#f4efe2", "#ffd166", "#f4794f", "#4ecdc4"


class Canvas:
    """An image of `width` x `height` pixels with the origin in its middle and x from -`reach` to `reach`."""

    def __init__(self, width: int, height: int, reach: float, colour: str = NIGHT) -> None:
        self.image = Image.new("RGB", (width * OVERSAMPLING, height * OVERSAMPLING), colour)
        self.draw = ImageDraw.Draw(self.image, "RGBA")
        self.scale = self.image.width / (2 * reach)

    def polygon(self, points: Iterable[complex], colour: str) -> None:
        x, y = self.image.width / 2, self.image.height / 2
        self.draw.polygon([(x + self.scale * p.real, y - self.scale * p.imag) for p in points], fill=colour)

    def disc(self, centre: complex, radius: float, colour: str) -> None:
        self.oval(centre, radius, radius, 1, colour)

    def oval(self, centre: complex, along: float, across: float, heading: complex, colour: str) -> None:
        angles = np.linspace(0, 2 * np.pi, 72)
        self.polygon(centre + heading * (along * np.cos(angles) + 1j * across * np.sin(angles)), colour)

    def box(self, centre: complex, half_width: float, half_height: float, colour: str) -> None:
        corners = [(-1, -1), (-1, 1), (1, 1), (1, -1)]
        self.polygon([centre + complex(x * half_width, y * half_height) for x, y in corners], colour)

    def to_array(self) -> np.ndarray:  # uint8 [height, width, 3]
        return np.array(self.image.reduce(OVERSAMPLING))

"""Tells which Boxes are images, and stores their values as bytes."""

import logging
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from gymnasium import spaces

from brains.errors import UserError
from brains.specs import Sensor

log = logging.getLogger(__name__)

SMALLEST_GRID, LARGEST_GRID = 5, 35  # cells a side: a smaller board needs no convolutions, a larger one is a photograph
LARGEST_CODE = 32  # numbers up to this reach a network as they are, and larger ones are scaled to 0..1
WATCHED_FRAMES = 1000  # a camera that stays dark for so long is reported

_reporters: "WeakValueDictionary[str, Camera]" = WeakValueDictionary()  # so that only one instance reports


def image_axes(space: spaces.Box, by_dtype: bool = False) -> tuple[int, ...] | None:
    """The order of axes that puts height and width last, if the Box is an image. `by_dtype` is release 1's rule."""
    shape, is_float = space.shape, space.dtype.kind == "f"
    if len(shape) < 2 or not space.low.size or space.low.min() < 0 or not 0 < space.high.max() <= 255:
        return None
    is_pixels = bool((space.high == 255).all()) and (space.dtype == np.uint8 or not by_dtype)
    if len(shape) != 3:
        is_stack = len(shape) == 4 and shape[3] in (1, 3)
        return None if not is_pixels else (0, 1) if len(shape) == 2 else (0, 3, 1, 2) if is_stack else None

    first, middle, last = shape
    # Where two neighbouring sides are equal they are the image's; otherwise the shorter end is the channels.
    axes = (2, 0, 1) if first == middle or (middle != last and last <= first) else (0, 1, 2)
    side = min(shape[axes[1]], shape[axes[2]])
    if by_dtype:
        is_unit = space.low.min() == 0 and space.high.max() == 1 and side >= 8
        return axes if space.dtype in (np.bool_, np.uint8) or (is_float and is_unit) else None
    # One scale for fractions of several ranges would leave the narrow ones too few steps.
    is_mixed = is_float and space.high.min() != space.high.max()
    return axes if is_pixels or (side >= SMALLEST_GRID and not is_mixed) else None


class Camera:
    """Turns an observation into bytes [1, channels, height, width], and says so once if it disagrees with its space.

    `first` is the first observation, where there is one. It tells a grid of codes that is declared as 0..255 from
    pixels.
    """

    def __init__(self, space: spaces.Box, name: str, brain: str, first: Any = None, by_dtype: bool = False) -> None:
        axes = image_axes(space, by_dtype)
        assert axes is not None
        self.space, self.brain, self.axes = space, brain, axes
        height, width = (space.shape[axis] for axis in axes[-2:])
        self.low, self.high = float(space.low.min()), float(space.high.max())
        self.is_whole = space.dtype.kind != "f"
        # Fractions use the byte's whole range, by a whole factor that keeps whole numbers exact.
        self.factor = 1.0 if self.is_whole and self.high > 1 else 255 // self.high
        could_be_codes = not by_dtype and max(height, width) <= LARGEST_GRID and first is not None
        self.guessed_codes = could_be_codes and self.high > LARGEST_CODE and _are_codes(np.asarray(first))
        is_small = self.high <= LARGEST_CODE or self.guessed_codes
        white = 255.0 if by_dtype else self.factor * (1 if is_small else self.high)
        self.sensor = Sensor(name, (space.low.size // (height * width), height, width), "camera", white)
        self.frames_to_watch = 0 if is_small else WATCHED_FRAMES
        self.brightest = 0.0
        self.reported = False

    def __call__(self, values: np.ndarray) -> np.ndarray:  # [*space.shape]
        is_bytes = values.dtype == np.uint8 and self.factor == 1
        if not is_bytes or self.high < 255 or self.guessed_codes or self.frames_to_watch:
            self._check(values)
        if not is_bytes:
            values = np.rint(values * np.float32(self.factor)).clip(0, 255)
        return values.transpose(self.axes).astype(np.uint8, order="C").reshape(1, *self.sensor.shape)

    def _check(self, values: np.ndarray) -> None:
        least, most = float(values.min()), float(values.max())
        if np.isnan(most):  # a byte cannot carry it to where other NaNs are found
            raise UserError(f"The camera {self.sensor.name!r} observed a NaN. Fix the environment that draws it.")
        slack = 0.5 / self.factor  # what rounding hides anyway
        if least < self.low - slack or most > self.high + slack:
            self._report(least, most, "What a byte cannot hold is clipped.")
        elif self.guessed_codes and most > 2 * LARGEST_CODE:
            self._report(least, most, "Its first frame looked like a grid of small codes, so it is not scaled down.")
        elif values.dtype.kind == "f" and self._is_coarse(most) and (values % 1).any():
            self._report(least, most, "Its fractions are rounded away.")
        if self.frames_to_watch:
            self.brightest = max(self.brightest, most)
            self.frames_to_watch = 0 if self.brightest > self.high / 8 else self.frames_to_watch - 1
            if not self.frames_to_watch and self.brightest <= self.high / 8:
                self._report(least, self.brightest, f"To the network, its first {WATCHED_FRAMES} frames were black.")

    def _is_coarse(self, most: float) -> bool:
        """Whether rounding would leave next to nothing of a frame with this largest value."""
        return most <= LARGEST_CODE if self.is_whole else most <= 1 and self.frames_to_watch > 0

    def _report(self, least: float, most: float, effect: str) -> None:
        declared = f"The sensor {self.sensor.name!r} of {self.brain!r} is declared as {self.low:g} to {self.high:g}"
        if not self.reported and _reporters.setdefault(declared, self) is self:
            log.warning(
                "%s (%s), but shows %g to %g. %s Give its Box the true bounds and dtype, or scale the values.",
                *(declared, self.space.dtype, least, most, effect),
            )
        self.reported = True


def _are_codes(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf" and 0 < values.max(initial=0) <= LARGEST_CODE and not (values % 1).any()

"""Tells from recorded images in which order their floats were written.

ML-Agents 3.0.0 and 4.0.0 declare an uncompressed image (C, H, W) and write it (H, W, C). Later packages write what they
declare, and a recording names no version. In the right order, neighbouring pixels are more alike than in the wrong one.
"""

from typing import Literal

import numpy as np

CLEARLY = 0.9  # an order is taken where it is at most this rough, as a share of the other


def as_channels_first(images: np.ndarray) -> np.ndarray:
    """Images [N, C, H, W] that were read channels-last, as they would have been read channels-first."""
    return images.transpose(0, 2, 3, 1).reshape(images.shape)


def written_order(images: np.ndarray) -> Literal["first", "last"] | None:
    """Where the channels were, for images [N, C, H, W] that were read channels-last. None if they do not show it."""
    other = as_channels_first(images)
    last, first = _roughness(images), _roughness(other)
    if last < CLEARLY * first or np.array_equal(images, other):
        return "last"
    return "first" if first < CLEARLY * last else None


def _roughness(images: np.ndarray) -> float:
    """The total variation of the channels or, if that is less, of what each adds to the one before, as in grey."""
    planes = images.astype(np.float32)
    return min(
        float(np.abs(np.diff(each, axis=2)).sum() + np.abs(np.diff(each, axis=3)).sum())
        for each in (planes, np.diff(planes, axis=1, prepend=0))
    )

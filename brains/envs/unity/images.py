"""Camera observations as uint8 [channels, height, width]."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


def decode_pngs(data: bytes, channels: int, mapping: Sequence[int] = ()) -> np.ndarray:
    """One or more joined RGB images. `mapping` gives each of their planes its channel, or -1; a channel is the mean."""
    images = [Image.open(io.BytesIO(png + _PNG_END), formats=["PNG"]) for png in data.split(_PNG_END)[:-1]]
    planes = np.concatenate([np.asarray(image.convert("RGB")).transpose(2, 0, 1) for image in images])  # [3k, H, W]
    mapping = list(mapping) or ([0, 0, 0] if channels == 1 else list(range(channels)))
    sources = [[plane for plane, target in enumerate(mapping) if target == channel] for channel in range(channels)]
    return np.stack([planes[s[0]] if len(s) == 1 else planes[s].mean(axis=0).round().astype(np.uint8) for s in sources])


def to_picture(frame: np.ndarray) -> np.ndarray:
    """The newest image of a frame [C, H, W], which may be a stack of colour or grey ones, as RGB [H, W, 3]."""
    planes = frame[-3:] if len(frame) % 3 == 0 else frame[[-1, -1, -1]]
    return np.ascontiguousarray(planes.transpose(1, 2, 0))

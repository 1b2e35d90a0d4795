"""Unity's cameras and grids as [channels, height, width].

A message does not say which class of sensor made an image. The sensor's name and its pixels have to tell.
"""

import io
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image

from brains.specs import Sensor, stack_size, unstacked_name

_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"

# Unity appends these to the names of its own grids and Match-3 boards, whatever the user has typed before them.
_ONE_HOT_ENDINGS = ("-OneHot", " (cells)", " (special)")
_DEFAULT_CAMERA_NAMES = ("CameraSensor", "RenderTextureSensor")


def is_named_camera(name: str) -> bool:
    return bool(re.search(r"camera|render.?texture", name, re.IGNORECASE)) and not name.endswith(_ONE_HOT_ENDINGS)


def is_named_grid(name: str) -> bool:
    return name.endswith(_ONE_HOT_ENDINGS) or ("grid" in name.lower() and not is_named_camera(name))


def fits_in_bytes(name: str) -> bool:
    """Whether it is one of Unity's own sensors. Any other may hold counts or distances, unless it is a PNG."""
    return name.endswith(_ONE_HOT_ENDINGS) or unstacked_name(name) in _DEFAULT_CAMERA_NAMES


def has_one_tag(name: str, channels: int) -> bool:
    """Whether it is Unity's grid sensor with a single detectable tag."""
    return name.endswith("-OneHot") and channels == stack_size(name)


def needs_renderer(name: str, frames: np.ndarray) -> bool:
    """Whether a sensor is a camera, given its first `frames` [N, C, H, W] from a game that does not render."""
    if is_named_camera(name) or is_named_grid(name):
        return is_named_camera(name)
    is_grey_or_colour = frames.shape[1] // stack_size(name) in (1, 3)
    return is_grey_or_colour and bool((frames == frames[:, :, :1, :1]).all())


class PngDecoder:
    """Decodes the joined RGB images of one sensor into uint8 [C, H, W].

    Unity maps red, green and blue to one channel in two cases. A grey camera means their average. A grid with one
    channel fills red alone, and means red. So a sensor counts as a grid until it shows some green or blue.
    """

    def __init__(self, channels: int, is_camera: bool, stack: int = 1) -> None:
        self._channels = channels
        self._is_camera = is_camera
        self._stack = stack

    def decode(self, data: bytes, mapping: Sequence[int] = ()) -> np.ndarray:
        """`mapping` gives each plane of the images its channel, or -1. Raises ValueError if they do not add up."""
        mapping = tuple(mapping) or ((0, 0, 0) if self._channels == 1 else tuple(range(self._channels)))
        planes, sources = self._with_missing_frames(_planes(data), len(mapping)), _sources(mapping, self._channels)
        if not all(source and source[-1] < len(planes) for source in sources):
            raise ValueError(f"{len(planes) // 3} PNG images do not hold its {self._channels} channels")
        if all(source == [channel] for channel, source in enumerate(sources)):
            return planes[: self._channels]
        self._is_camera = self._is_camera or any(planes[source[1:]].any() for source in sources if len(source) > 1)
        return np.stack([self._channel(planes, source) for source in sources])

    def _channel(self, planes: np.ndarray, source: list[int]) -> np.ndarray:
        if len(source) == 1 or not self._is_camera:
            return planes[source[0]]
        return planes[source].mean(axis=0).round().astype(np.uint8)

    def _with_missing_frames(self, planes: np.ndarray, wanted: int) -> np.ndarray:
        """For each frame from before the episode, a stack starts with ONE black image, however many a frame takes."""
        lacking, lacking_per_frame = wanted - len(planes), wanted // self._stack - 3
        if lacking <= 0 or lacking_per_frame <= 0:
            return planes
        frames, rest = divmod(lacking, lacking_per_frame)
        if rest or frames >= self._stack or planes[: 3 * frames].any():
            return planes
        return np.concatenate([np.zeros((lacking, *planes.shape[1:]), np.uint8), planes])


@lru_cache(64)
def _sources(mapping: tuple[int, ...], channels: int) -> list[list[int]]:
    """For each channel, the planes that it is made of."""
    return [[at for at, target in enumerate(mapping) if target == channel] for channel in range(channels)]


def _rgb_planes(png: bytes) -> np.ndarray:  # uint8 [3, H, W]
    """Pillow parts the colours of each line several times as quickly as numpy does."""
    image = Image.open(io.BytesIO(png), formats=["PNG"])
    lines = (image if image.mode == "RGB" else image.convert("RGB")).tobytes("raw", "RGB;L")
    return np.frombuffer(lines, np.uint8).reshape(image.height, 3, image.width).swapaxes(0, 1)


def _planes(data: bytes) -> np.ndarray:  # uint8 [3 x images, H, W]
    try:
        images = [_rgb_planes(png + _PNG_END) for png in data.split(_PNG_END)[:-1]]
        return images[0] if len(images) == 1 else np.concatenate(images)
    except (OSError, SyntaxError, ValueError) as error:
        raise ValueError("its data is not a series of whole PNG images of one size") from error


def to_rgb(frame: np.ndarray, sensor: Sensor) -> np.ndarray:
    """The newest image of a frame [C, H, W], which may be a stack of colour or grey ones, as RGB bytes [H, W, 3]."""
    planes = frame[-3:] if len(frame) % 3 == 0 else frame[[-1, -1, -1]]
    return np.ascontiguousarray(Sensor("", planes.shape, "camera").convert(planes, sensor).transpose(1, 2, 0))

"""A sensor's values as a few numbers that the tests can work on."""

import numpy as np

from brains.specs import Sensor, is_named_rays, stack_size
from trainer.findings.common import tamed

PATCHES = 8  # along each side of an image


class View:
    """Knows how one sensor is laid out. Unity tells neither its rays nor its tags, so `values` [N, ...] show them."""

    def __init__(self, sensor: Sensor, values: np.ndarray, width: int) -> None:
        self.sensor = sensor
        self._width = width  # the most numbers that stand for one observation
        is_flat = sensor.kind == "vector" and len(sensor.shape) == 1
        stack = stack_size(sensor.name) if is_flat else 1
        self.stack = stack if sensor.size % stack == 0 else 1
        self.size = sensor.size // self.stack  # of one frame
        self.rays, self.tags = _ray_layout(sensor.name, self.newest(values)) if is_flat else (0, 0)

    def newest(self, values: np.ndarray) -> np.ndarray:
        """[N, size]. The older frames of a stack repeat it, or are zeros as an episode starts."""
        return values.reshape(len(values), -1)[:, -self.size :]

    def by_ray(self, frames: np.ndarray) -> np.ndarray:
        """[..., rays, tags + 2]: an entry for each tag, 1 for a miss, and the distance as a share of the ray."""
        return frames.reshape(*frames.shape[:-1], self.rays, self.tags + 2)

    def features(self, values: np.ndarray, whole_stack: bool = False) -> np.ndarray:
        """[N, at most `width`]: an image's patches, a buffer's sum, or a vector's entries."""
        if self.sensor.kind == "camera":
            values = _patches(values)
        elif self.sensor.kind == "buffer":
            values = values.sum(axis=1)
        elif not whole_stack:
            values = self.newest(values)
        values = values.reshape(len(values), -1)
        if (size := values.shape[1]) > self._width:  # entries share a number, so that a change in any still shows
            values = np.pad(values, [(0, 0), (0, -size % self._width)]).reshape(len(values), -1, self._width)
            values = np.linspace(1, 2, values.shape[1], dtype=np.float32) @ values
        return tamed(values)

    def sights(self, values: np.ndarray) -> np.ndarray:
        """Like `features`, but rays say for each tag how near it is, whichever ray sees it. 0 is out of sight."""
        if not self.tags:
            return self.features(values)
        rays = np.ascontiguousarray(self.by_ray(self.newest(values)).T)  # [tags + 2, rays, N]
        return tamed((rays[:-2] * (2 - rays[-1])).max(axis=1).T)

    def sight_name(self, column: int) -> str:
        if self.tags:
            return f"Detectable Tags element {column} in the rays of {self.sensor.name!r}"
        is_entry = self.sensor.kind in ("vector", "one_hot") and self.size <= self._width
        return f"{f'entry {column}' if is_entry else 'a part'} of the sensor {self.sensor.name!r}"


def _patches(images: np.ndarray) -> np.ndarray:  # [N, channels, height, width] to [N, channels, patches, patches]
    down, across = (
        np.float32(np.arange(length) * PATCHES // length == np.arange(PATCHES)[:, None]) for length in images.shape[2:]
    )
    return down @ images.astype(np.float32) @ across.T


def _ray_layout(name: str, frames: np.ndarray) -> tuple[int, int]:
    """The numbers of rays and of tags, if the frames [N, size] are a Ray Perception Sensor's. Else zeros."""
    size, is_named = frames.shape[1], is_named_rays(name)
    for rays in range(1 if is_named else 3, size // 2 + 1, 2):  # one ahead, and as many on each side
        if size % rays:
            continue
        entries = frames.reshape(len(frames), rays, -1)
        flags, missed, distances = entries[..., :-1], entries[..., -2] == 1, entries[..., -1]
        if (
            np.isin(flags, (0, 1)).all()
            and (flags.sum(axis=-1) <= 1).all()
            and ((distances >= missed) & (distances <= 1)).all()
            and (missed.any() or (is_named and distances.any()))
        ):
            return rays, size // rays - 2
    return 0, 0

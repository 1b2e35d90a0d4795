"""Translates Gymnasium's spaces, which PettingZoo uses too, to sensors, action rows and masks."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from brains.errors import UserError
from brains.specs import ActionSpec, Sensor

logger = logging.getLogger(__name__)

MASK = "action_mask"
SMALLEST_PICTURE = 8  # pixels a side, below which floats are not taken for a camera
MOST_CHOICES = 1000  # in one entry of an integer Box of actions

Encode = Callable[[Any], np.ndarray]  # one observation to a new array [1, *sensor.shape]
Decode = Callable[[list[float]], Any]  # an action row to what the environment takes


class Observations:
    """One sensor for each leaf of an observation space. A top-level `action_mask` entry is not one."""

    def __init__(self, space: spaces.Space, brain: str) -> None:
        self.has_mask = isinstance(space, spaces.Dict) and MASK in space.spaces
        leaves = [(path, leaf) for path, leaf in _leaves(space) if path[:1] != (MASK,)]
        parts = [_sensor(leaf, ".".join(map(str, path)) or "observation", brain) for path, leaf in leaves]
        self.sensors = tuple(sensor for sensor, _ in parts)
        self.encoders = [_at(path, encode) for (path, _), (_, encode) in zip(leaves, parts, strict=True)]

    def encode(self, observation: Any) -> tuple[np.ndarray, ...]:
        return tuple([encode(observation) for encode in self.encoders])

    def find_mask(self, observation: Any, info: Mapping[str, Any]) -> Any:
        return observation[MASK] if self.has_mask else info.get(MASK)


class Actions:
    """An action space as discrete branches and continuous ranges."""

    def __init__(self, space: spaces.Space, brain: str) -> None:
        self.brain = brain
        self.branches: list[int] = []
        self.ranges: list[tuple[float, float]] = []
        self.decode = self._decoder(space)

    def spec(self, masked: bool) -> ActionSpec:
        return ActionSpec(tuple(self.branches), tuple(self.ranges), masked and bool(self.branches))

    def mask(self, found: Any) -> np.ndarray | None:
        """bool [1, sum(branches)] from one flat mask, or from one per branch."""
        if found is None or not self.branches:
            return None
        parts = list(_arrays(found))
        mask = np.concatenate(parts, axis=None).astype(bool)
        if len(mask) != sum(self.branches):
            raise UserError(
                f"The action mask of {self.brain!r} has {len(mask)} entries. "
                f"It needs {sum(self.branches)}, one for each choice of its branches {self.branches}."
            )
        start = 0
        for size in self.branches:
            # Games forbid everything once they are over, but a maximum over no choice has no value.
            if not mask[start : start + size].any():
                mask[start : start + size] = True
            start += size
        return mask[None]

    def _decoder(self, space: spaces.Space) -> Decode:
        if isinstance(space, spaces.Dict):
            by_key = {key: self._decoder(part) for key, part in space.items()}
            return lambda row: {key: decode(row) for key, decode in by_key.items()}
        if isinstance(space, spaces.Tuple):
            in_order = [self._decoder(part) for part in space]
            return lambda row: tuple(decode(row) for decode in in_order)
        if isinstance(space, spaces.Discrete):
            column, start = len(self.branches), int(space.start)
            self.branches.append(int(space.n))
            return lambda row: int(row[column]) + start
        if isinstance(space, spaces.MultiDiscrete):
            return self._choices(space, space.start, space.nvec)
        if isinstance(space, spaces.MultiBinary):
            return self._choices(space, np.zeros(space.shape, int), np.full(space.shape, 2))
        if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            return self._values(space)
        if isinstance(space, spaces.Box) and (sizes := space.high.astype(float) - space.low + 1).max() <= MOST_CHOICES:
            return self._choices(space, space.low, sizes.astype(int))
        raise UserError(
            f"{self.brain!r} acts in {space}, which is not supported. Use Discrete, MultiDiscrete, MultiBinary or Box "
            f"(of floats, or of up to {MOST_CHOICES} whole numbers an entry), or a Dict or Tuple of them."
        )

    def _choices(self, space: spaces.Space, starts: np.ndarray, sizes: np.ndarray) -> Decode:
        columns = slice(len(self.branches), len(self.branches) + sizes.size)
        self.branches += sizes.ravel().tolist()
        return lambda row: (np.reshape(row[columns], sizes.shape) + starts).astype(space.dtype)

    def _values(self, space: spaces.Box) -> Decode:
        first, count = len(self.ranges), space.low.size
        low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
        no_low, no_high = low < -1e30, high > 1e30  # the largest float also stands for "no bound"
        low = np.where(no_low, np.where(no_high, -1, high - 2), low)
        high = np.where(no_high, low + 2, high)
        if (no_low | no_high).any():
            logger.warning(
                "%r has unbounded continuous actions, which are played from %s to %s. "
                "Give its Box finite bounds to choose the range.",
                *(self.brain, low.tolist(), high.tolist()),
            )
        self.ranges += zip(low.tolist(), high.tolist(), strict=True)

        def decode(row: list[float]) -> np.ndarray:
            values = np.array(row[len(self.branches) + first :][:count], space.dtype).reshape(space.shape)
            return values.clip(space.low, space.high)  # float32 can round past a float64 bound

        return decode


def _leaves(space: spaces.Space, path: tuple = ()) -> Iterator[tuple[tuple, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _arrays(mask: Any) -> Iterator[Any]:
    if isinstance(mask, tuple | list | dict):
        for part in mask.values() if isinstance(mask, dict) else mask:
            yield from _arrays(part)
    elif mask is not None:  # None is the mask of a continuous part
        yield mask


def _at(path: tuple, encode: Encode) -> Encode:
    return (lambda observation: encode(reduce(getitem, path, observation))) if path else encode


def _sensor(space: spaces.Space, name: str, brain: str) -> tuple[Sensor, Encode]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        single = isinstance(space, spaces.Discrete)
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(int)
        starts, offsets, width = np.ravel(space.start), np.cumsum(sizes) - sizes, int(sizes.sum())

        def one_hot(observation: Any) -> np.ndarray:
            choices = np.ravel(observation).astype(int) - starts
            if ((choices < 0) | (choices >= sizes)).any():
                raise UserError(f"{brain!r} observed {observation} in {name!r}, which is outside its space {space}.")
            frame = np.zeros((1, width), np.float32)
            frame[0, offsets + choices] = 1
            return frame

        return Sensor(name, (width,), "one_hot" if single else "vector"), one_hot
    if isinstance(space, spaces.Box) and (camera := _camera(space, name)):
        return camera
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        batch = (1, *(space.shape or (1,)))
        return Sensor(name, batch[1:]), lambda observation: np.array(observation, np.float32).reshape(batch)
    raise UserError(
        f"{brain!r} observes {space} in {name!r}, which is not supported. "
        "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
    )


def _camera(space: spaces.Box, name: str) -> tuple[Sensor, Encode] | None:
    """The camera that a Box stands for, if it looks like a picture."""
    shape, is_float = space.shape, np.issubdtype(space.dtype, np.floating)
    is_bytes = space.dtype == np.uint8 and bool((space.high == 255).all())
    if len(shape) == 3 and (is_float or space.dtype in (np.bool_, np.uint8)):
        first, middle, last = shape
        # Where two neighbouring sides are equal they are the picture's; otherwise the shorter end is the channels.
        channels_last = first == middle or (middle != last and last <= first)
        axes: tuple[int, ...] = (2, 0, 1) if channels_last else (0, 1, 2)
    elif len(shape) == 2 and is_bytes:
        axes = (0, 1)
    elif len(shape) == 4 and is_bytes and shape[3] in (1, 3):  # a stack of frames
        axes = (0, 3, 1, 2)
    else:
        return None
    height, width = shape[axes[-2]], shape[axes[-1]]
    if is_float and (space.low.min() != 0 or space.high.max() != 1 or min(height, width) < SMALLEST_PICTURE):
        return None
    scale = np.uint8(255 if space.high.max() <= 1 else 1)

    def encode(observation: Any) -> np.ndarray:
        pixels = np.rint(np.clip(observation, 0, 1) * 255) if is_float else np.asarray(observation) * scale
        if is_float and np.isnan(pixels).any():  # a byte cannot carry it to where other NaNs are found
            raise UserError(f"The camera {name!r} observed a NaN. Mend the environment that draws it.")
        return pixels.transpose(axes).astype(np.uint8, order="C").reshape(1, -1, height, width)

    return Sensor(name, (space.low.size // (height * width), height, width), "camera"), encode

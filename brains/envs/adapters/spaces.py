"""Translates Gymnasium's spaces, which PettingZoo uses too, to sensors, action rows and masks."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from numbers import Real
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from brains.envs.adapters.cameras import Camera, image_axes
from brains.envs.adapters.mistakes import brief
from brains.errors import UserError
from brains.specs import ActionSpec, Sensor

log = logging.getLogger(__name__)

MASK = "action_mask"
MOST_CHOICES = 1000  # in one entry of an integer Box of actions

Encode = Callable[[Any], np.ndarray]  # one observation to a new array [1, *sensor.shape]
Decode = Callable[[list[float]], Any]  # an action row to what the environment takes


class Observations:
    """One sensor for each leaf of an observation space. A top-level `action_mask` entry is not one, nor is text.

    `first` is the first observation, where there is one. `by_dtype` tells images apart as release 1 did.
    """

    def __init__(self, space: spaces.Space | None, brain: str, first: Any = None, by_dtype: bool = False) -> None:
        if not isinstance(space, spaces.Space):
            raise UserError(f"The observation space of {brain!r} is {space!r}. Make it one of gymnasium.spaces.")
        self.brain = brain
        self.has_mask = isinstance(space, spaces.Dict) and MASK in space.spaces
        leaves = {path: leaf for path, leaf in _leaves(space) if path[:1] != (MASK,)}
        texts = [path for path, leaf in leaves.items() if leaf.dtype is not None and leaf.dtype.kind == "U"]
        if 0 < len(texts) < len(leaves):
            for path in texts:
                del leaves[path]
                log.warning("%r observes text in %r, which is left out.", brain, _name(path))
        parts = [
            _sensor(leaf, _name(path), brain, None if first is None else self._at(path, first), by_dtype)
            for path, leaf in leaves.items()
        ]
        self.sensors = tuple(sensor for sensor, _ in parts)
        self.encoders = [(path, encode) for path, (_, encode) in zip(leaves, parts, strict=True)]

    def encode(self, observation: Any) -> tuple[np.ndarray, ...]:
        return tuple([encode(self._at(path, observation) if path else observation) for path, encode in self.encoders])

    def _at(self, path: tuple, observation: Any) -> Any:
        try:
            return reduce(getitem, path, observation)
        except (KeyError, IndexError, TypeError) as error:
            raise UserError(
                f"{self.brain!r} observed {brief(observation)}, which lacks {_name(path)!r}. "
                "Return a dict or tuple with every part of its observation space."
            ) from error

    def find_mask(self, observation: Any, info: Mapping[str, Any]) -> Any:
        return self._at((MASK,), observation) if self.has_mask else info.get(MASK)


class Actions:
    """An action space as discrete branches and continuous ranges."""

    def __init__(self, space: spaces.Space | None, brain: str) -> None:
        if not isinstance(space, spaces.Space):
            raise UserError(f"The action space of {brain!r} is {space!r}. Make it one of gymnasium.spaces.")
        self.space, self.brain = space, brain
        self.met_dead_end = False
        self.branches: list[int] = []
        self.ranges: list[tuple[float, float]] = []
        self.decode = self._decoder(space)

    def spec(self, masked: bool) -> ActionSpec:
        return ActionSpec(tuple(self.branches), tuple(self.ranges), masked and bool(self.branches))

    def mask(self, found: Any, decides: bool) -> np.ndarray | None:
        """bool [1, sum(branches)] from one flat mask, or from one per branch."""
        if found is None or not self.branches:
            return None
        parts = self.mask_parts(found) or [[]]
        mask = np.concatenate(parts, axis=None).astype(bool)
        if len(mask) != sum(self.branches):
            raise UserError(
                f"The action mask of {self.brain!r} has {len(mask)} entries. "
                f"It needs {sum(self.branches)}, one for each choice of its branches {self.branches}."
            )
        start = 0
        for branch, size in enumerate(self.branches):
            # Games forbid everything once they are over, but a maximum over no choice has no value.
            if not mask[start : start + size].any():
                mask[start : start + size] = True
                if decides and not self.met_dead_end:
                    self.met_dead_end = True
                    log.warning(
                        "%r must act, but its mask forbids every choice of branch %d, so all are allowed. "
                        "A mask is 1 where a choice is allowed. End the episode there, or add a choice to pass.",
                        *(self.brain, branch),
                    )
            start += size
        return mask[None]

    def mask_parts(self, mask: Any) -> list[Any]:
        """The arrays of a mask, in the order of the branches."""
        return list(self._in_order(mask, self.space))

    def _in_order(self, mask: Any, space: spaces.Space | None) -> Iterator[Any]:
        """`space` is the part that the mask is for, where that is known."""
        if isinstance(mask, Mapping) and isinstance(space, spaces.Dict):
            for key in mask.keys() - space.keys():
                raise UserError(
                    f"The action mask of {self.brain!r} has the key {key!r}, which its action space lacks. "
                    f"Use the keys of the space: {', '.join(map(repr, space.keys()))}."
                )
            for key, part in space.items():
                yield from self._in_order(mask.get(key), part)
        elif isinstance(mask, tuple | list) and mask and isinstance(mask[0], int | np.bool_ | np.integer):
            yield mask  # a flat one
        elif isinstance(mask, Mapping | tuple | list):
            masks, parts = list(mask.values() if isinstance(mask, Mapping) else mask), _parts(space)
            if len(masks) != len(parts):  # it may leave out the continuous parts
                parts = [part for part in parts if _has_choices(part)]
            for index, each in enumerate(masks):
                yield from self._in_order(each, parts[index] if len(masks) == len(parts) else None)
        elif mask is not None:  # None is the mask of a continuous part
            yield mask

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
            log.warning(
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


def _parts(space: spaces.Space | None) -> list[spaces.Space]:
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space) if isinstance(space, spaces.Tuple) else []


def _has_choices(space: spaces.Space) -> bool:
    return any(not np.issubdtype(leaf.dtype, np.floating) for _, leaf in _leaves(space))


def _name(path: tuple) -> str:
    return ".".join(map(str, path)) or "observation"


def _sensor(space: spaces.Space, name: str, brain: str, first: Any, by_dtype: bool) -> tuple[Sensor, Encode]:
    def numbers(observation: Any) -> np.ndarray:  # [*space.shape]
        try:
            values = np.asarray(observation)
            if values.dtype.kind == "O" and all(isinstance(value, Real) for value in values.flat):
                values = values.astype(float)
        except ValueError:  # rows of several lengths
            values = np.array(None)
        if values.dtype.kind in "biuf":
            if values.shape == space.shape:
                return values
            # Reshaping keeps a flat array's meaning, but would scramble one whose axes are in another order.
            sides, declared = ([side for side in shape if side != 1] for shape in (values.shape, space.shape or ()))
            if math.prod(sides) == math.prod(declared) and (sides == declared or 1 in (len(sides), len(declared))):
                return values.reshape(space.shape or ())
        raise UserError(
            f"{brain!r} observed {brief(observation)} in {name!r}, but its space {space} asks for numbers of shape "
            f"{space.shape}. Change the observation or the space, so that they agree."
        )

    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        single = isinstance(space, spaces.Discrete)
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(int)
        starts, offsets, width = np.ravel(space.start), np.cumsum(sizes) - sizes, int(sizes.sum())

        def one_hot(observation: Any) -> np.ndarray:
            values = numbers(observation).ravel() - starts
            if not ((values >= 0) & (values < sizes) & (values % 1 == 0)).all():
                raise UserError(f"{brain!r} observed {observation} in {name!r}, which is outside its space {space}.")
            frame = np.zeros((1, width), np.float32)
            frame[0, offsets + values.astype(int)] = 1
            return frame

        return Sensor(name, (width,), "one_hot" if single else "vector"), one_hot
    if isinstance(space, spaces.MultiBinary) and not by_dtype:
        space = spaces.Box(0, 1, space.shape, np.int8)
    if isinstance(space, spaces.Box) and image_axes(space, by_dtype):
        camera = Camera(space, name, brain, None if first is None else numbers(first), by_dtype)
        return camera.sensor, lambda observation: camera(numbers(observation))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        batch = (1, *(space.shape or (1,)))
        return Sensor(name, batch[1:]), lambda observation: numbers(observation).astype(np.float32).reshape(batch)
    raise UserError(
        f"{brain!r} observes {space} in {name!r}, which is not supported. "
        "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
    )

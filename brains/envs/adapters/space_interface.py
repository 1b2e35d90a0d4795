"""Gymnasium's spaces as plain data, and the interface of a game that has such spaces."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from brains.envs.adapters.spaces import MASK, Actions, Observations
from brains.envs.interface import Interface
from brains.specs import BrainSpec


def describe_spaces(observation: spaces.Space, action: spaces.Space) -> dict[str, Any] | None:
    """None if a key is an object, which a checkpoint cannot hold."""
    if not all(isinstance(key, str | int) for space in (observation, action) for key in _keys(space)):
        return None
    return {"observation": describe_space(observation), "action": describe_space(action)}


def _keys(space: spaces.Space) -> Iterator[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from (key, *_keys(part))


def describe_space(space: spaces.Space) -> dict[str, Any] | None:
    """None stands for text, the one other kind that an environment can get this far with."""
    match space:
        case spaces.Dict():
            return {"keys": list(space.spaces), "parts": [describe_space(part) for part in space.spaces.values()]}
        case spaces.Tuple():
            return {"parts": [describe_space(part) for part in space.spaces]}
        case spaces.Box():
            return {"low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"bits": np.zeros(space.shape, bool)}
    return None


def make_space(data: Mapping[str, Any] | None) -> Any:
    match data:
        case {"keys": keys, "parts": parts}:
            return spaces.Dict([(k, make_space(part)) for k, part in zip(keys, parts, strict=True) if part is not None])
        case {"parts": parts}:
            return spaces.Tuple(map(make_space, parts))
        case {"low": low, "high": high}:
            return spaces.Box(low, high, dtype=low.dtype)
        case {"n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, nvec.dtype, start=start)
        case {"bits": bits}:
            return spaces.MultiBinary(bits.shape)
    return spaces.Text(1)


class SpaceInterface(Interface):
    """Takes an observation as the environment returns it, and gives an action as it takes one."""

    def __init__(self, spec: BrainSpec, described: Mapping[str, Any], by_dtype: bool) -> None:
        super().__init__(spec)
        self._space, self._by_dtype = make_space(described["observation"]), by_dtype
        self._actions = Actions(make_space(described["action"]), spec.name)
        self._observations: Observations | None = None

    def sensors(self, observation: Any) -> tuple[np.ndarray, ...]:
        if not isinstance(self._space, spaces.Dict) and isinstance(observation, Mapping):  # by the sensors' names
            parts = self._parts(observation)
            observation = parts if isinstance(self._space, spaces.Tuple) else parts[0]
        if self._observations is None:
            self._observations = Observations(self._space, self.spec.name, observation, self._by_dtype)
        return self._observations.encode(observation)

    def mask(self, mask: Any, observation: Any) -> np.ndarray | None:
        if mask is None and isinstance(observation, Mapping):
            mask = observation.get(MASK)
        return None if mask is None else super().mask(self._actions.mask_parts(mask), observation)

    def action(self, row: np.ndarray) -> Any:
        return self._actions.decode(row.tolist())

"""The form of one agent's observations and actions in the game itself, before any wrapper. A checkpoint keeps this."""

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from brains.envs.base import Env
from brains.envs.wrappers.base import Wrapped
from brains.errors import UserError
from brains.specs import BrainSpec, Sensor


def describe_interface(envs: Iterable[Env], name: str) -> dict[str, Any] | None:
    """A behaviour's interface as plain data, from the first environment instance that has the behaviour."""
    for env in envs:
        while isinstance(env, Wrapped):
            env = env.env
        if name in env.specs:
            return {"spec": env.specs[name].to_dict(), "spaces": env.describe_spaces(name)}
    return None


class Interface:
    """Takes an array for each sensor, and gives an int for a single branch or else the action's row.

    Where the game's `spec` is not known, give the wrapped one. While `guess` is set, observations set its shapes.
    """

    def __init__(self, spec: BrainSpec, guess: bool = False) -> None:
        self.spec = self._given = spec
        self.guess = guess

    def sensors(self, observation: Any) -> tuple[np.ndarray, ...]:  # [1, *sensor.shape] each
        parts = self._parts(observation)
        if self.guess:
            self.spec = replace(self._given, sensors=tuple(map(_guessed, self._given.sensors, parts)))
        return tuple(map(self._array, self.spec.sensors, parts))

    def mask(self, mask: Any, observation: Any) -> np.ndarray | None:  # [1, sum(branches)]
        """The action mask, from one flat mask or from one for each branch."""
        if mask is None and isinstance(observation, Mapping):
            mask = observation.get("action_mask")
        actions = self.spec.actions
        if mask is None or not actions.branches:
            return None
        parts = mask.values() if isinstance(mask, Mapping) else mask if isinstance(mask, list | tuple) else [mask]
        flat = np.concatenate([[], *(np.ravel(part) for part in parts if part is not None)])
        if len(flat) != sum(actions.branches) or flat.dtype.kind != "f":
            raise UserError(
                f"The mask of {self.spec.name!r} needs a flag for each choice of its branches "
                f"{list(actions.branches)}, true where it is allowed. It got {reprlib.repr(mask)}."
            )
        return flat.astype(bool)[None]

    def action(self, row: np.ndarray) -> Any:
        return int(row[0]) if len(self.spec.actions.branches) == len(row) == 1 else row.copy()

    def _parts(self, observation: Any) -> list[Any]:
        names = [sensor.name for sensor in self.spec.sensors]
        if isinstance(observation, Mapping):
            if missing := [name for name in names if name not in observation]:
                raise UserError(f"The observation lacks {missing[0]!r}. {self.spec.name!r} has {self.spec}.")
            return [observation[name] for name in names]
        if len(names) == 1:
            return [observation]
        if isinstance(observation, list | tuple) and len(observation) == len(names):
            return list(observation)
        raise UserError(f"{self.spec.name!r} has several sensors. Pass a dict with the keys {names}.")

    def _array(self, sensor: Sensor, part: Any) -> np.ndarray:
        values, place = _numbers(sensor, part), f"The sensor {sensor} of {self.spec.name!r}"
        if sensor.kind == "one_hot" and values.shape == () and values in range(sensor.size):
            values = np.arange(sensor.size) == values
        if sensor.kind == "camera" and values.shape not in (sensor.shape, (1, *sensor.shape)):
            values = _channels_first(values)
        if sensor.dtype == np.uint8:
            if values.dtype.kind in "fb":  # as a network sees it
                values = np.rint(values * sensor.white)
            if not ((values >= 0) & (values <= 255)).all():
                raise UserError(f"{place} takes bytes, or floats from 0 to {255 / sensor.white:g}.")
        if values.shape not in (sensor.shape, (1, *sensor.shape)) and (values.size, sensor.size) != (1, 1):
            got = f"shape {list(np.shape(part))}" if np.ndim(part) else repr(part)
            raise UserError(f"{place} got {got}. Pass one agent's observation as the game gives it, before wrappers.")
        return values.astype(sensor.dtype).reshape(1, *sensor.shape)


def _numbers(sensor: Sensor, part: Any) -> np.ndarray:
    try:
        values = np.asarray(part)
    except ValueError:  # rows of several lengths
        values = np.array(None)
    if values.dtype.kind not in "biuf":
        raise UserError(f"The sensor {sensor.name!r} takes an array of numbers, not {reprlib.repr(part)}.")
    return values


def _channels_first(image: np.ndarray) -> np.ndarray:
    return image[None] if image.ndim == 2 else np.moveaxis(image, -1, 0) if image.ndim == 3 else image


def _guessed(wrapped: Sensor, part: Any) -> Sensor:
    values = _numbers(wrapped, part)
    if wrapped.kind == "camera" and values.shape[1:] != wrapped.shape[1:]:
        values = _channels_first(values)
    if values.shape == () and wrapped.shape[-1] > 1:
        return Sensor(wrapped.name, wrapped.shape[-1:], "one_hot")
    return replace(wrapped, shape=values.shape or (1,))

"""The built-in wrappers, and how a list of wrappers is read from a config and put around an environment."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from brains.envs.base import DECIDES, Env, Rows
from brains.envs.opening import call_with
from brains.envs.wrappers.base import Wrapper, checked_count, checked_number
from brains.envs.wrappers.info import LogInfo
from brains.envs.wrappers.sensors import Grey, Resize, SelectSensors
from brains.envs.wrappers.timing import Repeating, TimeLimited
from brains.errors import UserError, suggest
from brains.imports import import_object
from brains.specs import BrainSpec, Sensor


class RewardClip(Wrapper):
    """Keeps each reward between `min_r` and `max_r`."""

    key = "reward_clip"

    def __init__(self, min_r: float = -0.5, max_r: float = 0.5, brains: Sequence[str] | None = None) -> None:
        super().__init__(brains)
        self.min_r, self.max_r = checked_number("min_r", min_r), checked_number("max_r", max_r)
        if min_r > max_r:
            raise UserError(f"min_r ({min_r}) must not be above max_r ({max_r}).")

    def rewards(self, rewards: np.ndarray) -> np.ndarray:
        return rewards.clip(self.min_r, self.max_r)


class RewardScale(Wrapper):
    """Multiplies each reward by `scale`."""

    key = "reward_scale"

    def __init__(self, scale: float, brains: Sequence[str] | None = None) -> None:
        super().__init__(brains)
        self.scale = checked_number("scale", scale)
        if math.isinf(scale):
            raise UserError("scale must be finite.")

    def rewards(self, rewards: np.ndarray) -> np.ndarray:
        return rewards * self.scale


class TimeLimit(Wrapper):
    """Truncates each episode after `max_steps` decisions."""

    key = "time_limit"

    def __init__(self, max_steps: int, brains: Sequence[str] | None = None) -> None:
        super().__init__(brains)
        self.max_steps = checked_count("max_steps", max_steps, 10**9)

    def _around(self, env: Env) -> Env:
        return TimeLimited(env, self, self.max_steps)


class ActionRepeat(Wrapper):
    """Plays each action `times` decisions in a row, and gives the sum of their rewards."""

    key = "action_repeat"

    def __init__(self, times: int = 4, brains: Sequence[str] | None = None) -> None:
        super().__init__(brains)
        self.times = checked_count("times", times, 1000)

    def _around(self, env: Env) -> Env:
        return Repeating(env, self, self.times)

    def _change_in_play(self) -> str | None:
        return f"holds for {self.times} decisions each action" if self.times > 1 else None


class FrameStack(Wrapper):
    """Shows the last `frames` observations of an episode, oldest first. At its start, the first one is repeated.

    A camera becomes [frames * channels, height, width], a buffer stays as it is, and any other sensor becomes a
    vector [frames, *shape].
    """

    key = "frame_stack"

    def __init__(self, frames: int = 4, brains: Sequence[str] | None = None) -> None:
        super().__init__(brains)
        self.frames = checked_count("frames", frames, 256)
        self.histories: dict[int, list[np.ndarray]] = {}  # by the agent's id, [frames, *shape] for each sensor

    def spec(self, spec: BrainSpec) -> BrainSpec:
        self.sensors = tuple(map(self._stacked, spec.sensors))
        return replace(spec, sensors=self.sensors)

    def reset(self) -> None:
        self.histories.clear()

    def rows(self, rows: Rows) -> Rows:
        depths = [1 if sensor.kind == "buffer" else self.frames for sensor in self.sensors]
        stacks = [array[:, None].repeat(depth, axis=1) for array, depth in zip(rows.sensors, depths, strict=True)]
        for row, (agent_id, status) in enumerate(zip(rows.ids, rows.status, strict=True)):
            for stack, history in zip(stacks, self.histories.pop(agent_id, ()), strict=False):
                stack[row, :-1] = history[1:]
            if status == DECIDES:
                self.histories[agent_id] = [stack[row] for stack in stacks]
        shapes = [(len(rows.ids), *sensor.shape) for sensor in self.sensors]
        return replace(rows, sensors=tuple(map(np.reshape, stacks, shapes)))

    def mirror(self, mirror: Mapping[str, Any], spec: BrainSpec) -> Mapping[str, Any] | None:
        observations = dict(mirror.get("observations", {}))
        for key, rule in observations.items():
            sensor = spec.sensors[spec.sensor_index(key, f"The mirror of {spec.name!r}")]
            axes, starts = rule.get("flip_axes", []), [frame * sensor.size for frame in range(self.frames)]
            if sensor.kind == "camera" and 0 in axes:  # reversing the channels would now reverse time as well
                return None
            if sensor.kind != "buffer":
                block = rule.get("block_size", 1)
                observations[key] = {
                    "flip_axes": [axis + (sensor.kind != "camera") for axis in axes],
                    "block_size": block,
                    "swap": [[start // block + at for at in pair] for start in starts for pair in rule.get("swap", [])],
                    "negate": [start + entry for start in starts for entry in rule.get("negate", [])],
                }
        return {**mirror, "observations": observations}

    def _stacked(self, sensor: Sensor) -> Sensor:
        if sensor.kind == "camera":
            return replace(sensor, shape=(self.frames * sensor.shape[0], *sensor.shape[1:]), stack=self.frames)
        return sensor if sensor.kind == "buffer" else replace(sensor, shape=(self.frames, *sensor.shape), kind="vector")

    def _change_in_play(self) -> str | None:
        return f"stacks the last {self.frames} observations"


BUILT_IN = {
    kind.key: kind
    for kind in (RewardClip, RewardScale, TimeLimit, FrameStack, ActionRepeat, SelectSensors, Resize, Grey, LogInfo)
}


def wrap(env: Env, wrappers: Sequence[Wrapper]) -> Env:
    """`env` seen through the wrappers, the first being nearest to it. They are left unchanged, to serve again."""
    for wrapper in wrappers:
        if not isinstance(wrapper, Wrapper):
            raise UserError(
                f"{wrapper!r} is not a Wrapper object, such as RewardClip(). "
                "Put Gymnasium's own wrappers around the environment before you pass it."
            )
        env = wrapper._around(env)
    return env


def make_wrappers(entries: Sequence[Any] | None) -> list[Wrapper]:
    """The wrappers that a config's `env_wrappers` lists, each as NAME or as {NAME: settings}."""
    if not isinstance(entries, list | tuple | None):
        raise UserError("env_wrappers must be a list. Start each wrapper's line with a dash: `- reward_clip`.")
    return [_make(entry, f"env_wrappers[{index}]") for index, entry in enumerate(entries or ())]


def _make(entry: Any, place: str) -> Wrapper:
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, Mapping) or len(entry) != 1:
        raise UserError(
            f"{place} must be one wrapper with its settings under it, as in `- reward_clip: {{min_r: -1}}`."
        )
    [(name, settings)] = entry.items()
    kind: Any = BUILT_IN.get(name) or _find(name, place)
    place = f"{place}.{name}"
    if not isinstance(settings, Mapping | None):
        raise UserError(f"{place}: write its settings as {{NAME: VALUE}}, not as {settings!r}.")
    settings = dict(settings or {})
    brains = settings.pop("brains", None)  # set from outside, so that a user's class need not take it
    if not issubclass(kind, Wrapper):
        from brains.envs.wrappers.gym import GymWrapper

        return GymWrapper(name, kind, settings)
    if not isinstance(brains, list | tuple | str | None):
        raise UserError(f"{place}.brains must be a list of brain names, not {brains!r}.")
    try:
        wrapper = call_with(kind, settings, place)
    except (TypeError, ValueError) as error:
        raise UserError(f"{place}: {str(error).removeprefix(f'{place}: ')}") from error
    if brains is not None:
        wrapper.brains = brains
    return wrapper


def _find(name: Any, place: str) -> Any:
    """The user's wrapper class at MODULE:CLASS, or Gymnasium's of that name."""
    found = import_object(name, place) if ":" in str(name) else None
    if isinstance(found, type) and issubclass(found, Wrapper):
        return found
    import gymnasium

    from brains.envs.wrappers.gym import GYMNASIUMS_OWN

    if name in GYMNASIUMS_OWN:
        found = getattr(gymnasium.wrappers, name)
    elif ":" not in str(name):
        raise UserError(
            f"{place}: there is no wrapper {name!r}. {suggest(name, BUILT_IN)} "
            "Name your own MODULE:CLASS, and Gymnasium's by its class, such as FlattenObservation."
        )
    if not (isinstance(found, type) and issubclass(found, gymnasium.Wrapper)):
        raise UserError(f"{place}: {name!r} must be a subclass of this trainer's or Gymnasium's Wrapper.")
    return found

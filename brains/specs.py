"""What a brain senses and what it can do."""

import math
import re
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from brains.errors import UserError, suggest

# Unity sends neither a sensor's class nor its settings, so its name has to tell.
_STACKED = re.compile(r"StackingSensor_size([1-9]\d{0,3})_(.*)", re.DOTALL)
_RAYS = re.compile(r"Ray|RAY|(?<![A-Za-z])ray")


def stack_size(name: str) -> int:
    """The Observation Stacks of the Unity sensor with this name."""
    return int(stacked[1]) if (stacked := _STACKED.fullmatch(name)) else 1


def unstacked_name(name: str) -> str:
    """The name that the sensor has without Observation Stacks."""
    return stacked[2] if (stacked := _STACKED.fullmatch(name)) else name


def is_named_rays(name: str) -> bool:
    return bool(_RAYS.search(name))


@dataclass(frozen=True)
class Sensor:
    """One observation of an agent.

    - vector: float32 of any shape.
    - one_hot: float32 [n], a discrete observation.
    - camera: uint8 [channels, height, width], which a network sees divided by `white`. With `floats` it is float32.
    - buffer: float32 [entities, features], padded with rows of zeros.
    """

    name: str
    shape: tuple[int, ...]
    kind: Literal["vector", "one_hot", "camera", "buffer"] = "vector"
    white: float = 255.0  # the byte of a camera that stands for 1; it is 1 in a grid of small codes
    stack: int = field(default=1, compare=False)  # a camera's channels are its last so many images, oldest first
    floats: bool = False  # an image whose values need not fit into bytes; its `white` is 1
    gain: float = 1.0  # what a network sees where the game has 1. Up to 1.1, it was a third in a grid with one tag
    blind: bool = field(default=False, compare=False)  # a camera in a game that was started without rendering
    goal: bool = field(default=False, compare=False)  # a vector that says what the agent is to do now
    aliases: tuple[str, ...] = field(default=(), compare=False)  # its names in the behaviour's other agents

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> type:
        return np.uint8 if self.kind == "camera" and not self.floats else np.float32

    def convert(self, values: np.ndarray, source: "Sensor") -> np.ndarray:
        """An image of `source` in this sensor's type and scale. Bytes are clipped and rounded."""
        if self.kind != "camera" or (self.floats, self.gain) == (source.floats, source.gain):
            return values
        values = values * np.float32(self.white * self.gain / (source.white * source.gain))
        return values if self.floats else np.rint(values.clip(0, 255)).astype(np.uint8)

    def __str__(self) -> str:
        return f"{self.name} ({self.kind} {'x'.join(map(str, self.shape))}{' of floats' * self.floats})"


@dataclass(frozen=True)
class ActionSpec:
    """One action is a row: a choice for each discrete branch, then a value for each continuous range."""

    branches: tuple[int, ...] = ()
    ranges: tuple[tuple[float, float], ...] = ()  # (low, high), both finite
    masked: bool = field(default=False, compare=False)  # whether choices can be forbidden

    @cached_property
    def width(self) -> int:
        return len(self.branches) + len(self.ranges)

    @cached_property
    def dtype(self) -> type:
        return np.float32 if self.ranges else np.int64

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Each branch's columns in a mask."""
        ends = np.cumsum(self.branches).tolist()
        return tuple(slice(end - size, end) for end, size in zip(ends, self.branches, strict=True))

    def random(self, rng: np.random.Generator, count: int, masks: np.ndarray | None = None) -> np.ndarray:
        """Uniform legal actions [count, width]. `masks` [count, sum(branches)] is True where a choice is allowed."""
        draws = rng.random((count, sum(self.branches)))
        if masks is not None:
            draws = np.where(masks, draws, -1.0)
        columns = [draws[:, span].argmax(axis=1) for span in self.spans]
        columns += [rng.uniform(low, high, count) for low, high in self.ranges]
        return np.array(columns, dtype=self.dtype).reshape(self.width, count).T

    def __str__(self) -> str:
        parts = [f"discrete {'x'.join(map(str, self.branches))}"] if self.branches else []
        parts += [f"continuous {len(self.ranges)}"] if self.ranges else []
        return " + ".join(parts) or "none"


@dataclass(frozen=True)
class BrainSpec:
    """The sensors and actions of one behaviour."""

    name: str
    sensors: tuple[Sensor, ...]
    actions: ActionSpec
    grouped: bool | None = field(default=None, compare=False)  # its first agents were in groups; None if none can be
    takes_turns: bool = field(default=False, compare=False)  # its environment says so, as Unity cannot
    ml_agents: str | None = field(default=None, compare=False)  # the version of its game's com.unity.ml-agents

    def fits(self, other: "BrainSpec") -> bool:
        """Whether a network made for one serves the other. Names do not matter, and it keeps its own `white`."""
        mine, theirs = ([(each.shape, each.kind, each.floats) for each in spec.sensors] for spec in (self, other))
        return mine == theirs and self.actions == other.actions

    def playing_in(self, game: "BrainSpec") -> "BrainSpec":
        """This spec, with what an export must know of the game in which the brain plays now."""
        pairs = zip(self.sensors, game.sensors, strict=True)
        sensors = tuple(replace(mine, gain=theirs.gain) for mine, theirs in pairs)
        if (sensors, game.ml_agents or self.ml_agents) == (self.sensors, self.ml_agents):
            return self
        return replace(self, sensors=sensors, ml_agents=game.ml_agents or self.ml_agents)

    def sensor_index(self, key: str | int, place: str) -> int:
        """The index of the sensor with this name or index. `place` is the setting to blame if there is none."""
        names = [sensor.name for sensor in self.sensors]
        if key in names:
            return names.index(str(key))
        if str(key).isdecimal() and int(key) < len(names):
            return int(key)
        raise UserError(f"{place} names sensor {key!r}, which the brain lacks. {suggest(key, names)}")

    def to_dict(self) -> dict[str, Any]:
        data = asdict(self)
        for sensor in data["sensors"]:
            del sensor["blind"], sensor["aliases"]  # they hold for one launch
        return data

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "BrainSpec":
        sensors = tuple(
            Sensor(
                item["name"],
                tuple(item["shape"]),
                item["kind"],
                float(item["white"]),
                int(item["stack"]),
                bool(item["floats"]),
                float(item["gain"]),
                goal=bool(item["goal"]),
            )
            for item in data["sensors"]
        )
        actions = data["actions"]
        ranges = tuple((low, high) for low, high in actions["ranges"])
        action_spec = ActionSpec(tuple(actions["branches"]), ranges, actions["masked"])
        grouped, takes_turns, version = data["grouped"], bool(data["takes_turns"]), data["ml_agents"]
        return cls(data["name"], sensors, action_spec, grouped, takes_turns, ml_agents=version and str(version))

    def __str__(self) -> str:
        return f"sensors {', '.join(map(str, self.sensors)) or 'none'}; actions {self.actions}"

"""The one interface behind which every kind of environment stands."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from brains.specs import BrainSpec

# What a row says of its agent: it waits for an action, its episode has terminated, or that met a time limit.
DECIDES, TERMINATED, TRUNCATED = 0, 1, 2
TIMEOUT = 60.0  # seconds
EDITOR_PORT = 5004


@dataclass(slots=True, eq=False)
class Rows:
    """What N agents of one behaviour report on one tick.

    An id may come twice: its ending, and after that the first decision of its next episode. The receiver keeps the
    arrays, so the sender must not change them afterwards.
    """

    ids: list[int]  # [N] unique among the behaviour's current agents
    status: list[int]  # [N] DECIDES, TERMINATED or TRUNCATED
    sensors: tuple[np.ndarray, ...]  # [N, *sensor.shape] each, of the sensor's dtype
    rewards: list[float]  # [N] for the agent's previous action; what the brain learns from
    masks: np.ndarray | None = None  # [N, sum(branches)], True = allowed; None allows all
    teams: list[int] | None = None  # [N]; None is team 0
    raw_rewards: list[float] | None = None  # [N] what is scored, where a wrapper changed `rewards`
    groups: list[int] | None = None  # [N] the id of the group that shares a reward; None or 0 is no group
    group_rewards: list[float] | None = None  # [N] the part of `rewards` that the group earned; None is none
    raw_group_rewards: list[float] | None = None  # [N] that of `raw_rewards`, where a wrapper changed `group_rewards`
    infos: list[Any] | None = None  # [N] Gymnasium's `info`; unlike the rest, good only until the next tick


@dataclass(slots=True, eq=False)
class Tick:
    """One message from an environment. Behaviours with nothing to report are left out."""

    rows: dict[str, Rows]
    over: bool = False  # it cannot go on without a reset
    stats: list[tuple[str, float, str]] | None = None  # the game's own (name, value, "mean" | "last" | "sum")


@dataclass(frozen=True)
class Sampler:
    """An environment parameter that is drawn afresh for each episode."""

    kind: Literal["uniform", "gaussian", "multirangeuniform"]
    values: tuple[float, ...]  # (min, max), (mean, deviation) or (min, max, min, max, ...)
    seed: int = 0

    @property
    def mean(self) -> float:
        if self.kind == "gaussian":
            return self.values[0]
        intervals = np.reshape(self.values, (-1, 2))
        lengths = intervals[:, 1] - intervals[:, 0]
        return float(np.average(intervals.mean(axis=1), weights=lengths if lengths.any() else None))

    def draw(self, rng: np.random.Generator) -> float:
        if self.kind == "gaussian":
            return float(rng.normal(self.values[0], self.values[1]))
        intervals = np.reshape(self.values, (-1, 2))
        lengths = intervals[:, 1] - intervals[:, 0]
        low, high = intervals[rng.choice(len(lengths), p=lengths / lengths.sum() if lengths.any() else None)]
        return float(rng.uniform(low, high))


@dataclass(frozen=True)
class EnvOptions:
    """How to start one environment instance. Each kind of environment reads the options that apply to it."""

    seed: int = 0  # this instance's own
    copy: int = 0  # the instance's number in the run, which offsets `base_port` and names its log
    render: bool = False  # `Env.render` will be called
    env_args: tuple[str, ...] = ()  # a player's extra arguments; KEY=VALUE keywords for other kinds
    num_areas: int | None = None
    base_port: int | None = None  # None finds a free port
    timeout_wait: float | None = None  # None is `TIMEOUT`, except that the Editor's Play may take any time
    no_graphics: bool = False
    time_scale: float | None = None  # None is 20 in training and 1 otherwise
    width: int | None = None  # None, here and below, is mlagents-learn's value in training and watchable otherwise
    height: int | None = None
    quality_level: int | None = None
    target_frame_rate: int | None = None
    capture_frame_rate: int | None = None
    log_dir: Path | None = field(default=None, compare=False)  # None is a temporary folder
    pictures_by_dtype: bool = False  # Gymnasium's Boxes become sensors as in release 1
    reset_each_episode: bool = False  # also where the game restarts its episodes itself
    no_graphics_monitor: bool = False  # as `no_graphics`, for every instance but the first
    legacy_unity_images: bool = False  # Unity's images are read as in releases 1.0 and 1.1
    side_channels: Sequence[Any] = field(default=(), compare=False)  # by instance, a script's `ScriptChannels`

    @property
    def timeout(self) -> float:
        """The seconds in which a game is expected to connect or answer."""
        return self.timeout_wait or TIMEOUT


class Env(ABC):
    """One environment instance, in which the agents of several behaviours decide, each on its own ticks."""

    specs: dict[str, BrainSpec]
    external = False  # it runs in another process: instances step side by side, and a crash can be survived
    late_specs = False  # `specs` may grow with any tick
    runs_on = False  # it restarts its own episodes, so a round ends without a reset
    mirrors: Mapping[str, Mapping[str, Any]] = {}  # by behaviour, its symmetry as a config's `mirror` section

    @abstractmethod
    def reset(self, train_mode: bool = True) -> Tick:
        """Start afresh. Running episodes get no ending."""

    @abstractmethod
    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        """Go on. `actions` holds, by behaviour, a row [width] for each row of the last tick that DECIDES, in order."""

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:  # noqa: B027 - optional
        """Change the named environment parameters, from the next reset at the latest."""

    def describe_spaces(self, name: str) -> dict[str, Any] | None:
        """A behaviour's `observation` and `action` space as plain data, if it has those of Gymnasium."""
        return None

    def render(self) -> np.ndarray | None:
        """An image, uint8 [height, width, 3], or None if there is none."""
        return None

    def close(self) -> None:  # noqa: B027 - optional
        """Free what it holds. May be called twice, and from another thread while `step` waits."""

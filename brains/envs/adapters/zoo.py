"""PettingZoo's environments. Agents with the same name stem and the same spaces form a brain."""

import re
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from brains.envs.adapters import mistakes
from brains.envs.adapters.gym import as_image, status_of
from brains.envs.adapters.space_interface import describe_spaces
from brains.envs.adapters.spaces import MASK, Actions, Observations
from brains.envs.base import DECIDES, TERMINATED, Env, EnvOptions, Rows, Sampler, Tick
from brains.envs.parameters import Parameters
from brains.errors import UserError, suggest
from brains.imports import import_object
from brains.specs import BrainSpec

PARTS = ("observations", "rewards", "terminations", "truncations", "infos")  # of what a parallel step returns


def make_zoo(name: str, keywords: dict[str, Any], render: bool) -> Any:
    """The environment of a registry id or a module: its parallel form if it has one, else its turn-based one."""
    if find_spec("pettingzoo") is None:
        raise UserError("PettingZoo is not installed. Run: pip install pettingzoo")
    factory = _registered(name) if "/" in name else _of_module(name)
    try:
        env = factory(**keywords)
    except TypeError as error:
        if not keywords:
            raise
        raise UserError(f"--env-args of pettingzoo:{name}: {error}") from error
    if render and "render_mode" not in keywords and "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ()):
        env.close()
        env = factory(**keywords, render_mode="rgb_array")
    return env


def _of_module(name: str) -> Callable[..., Any]:
    module = import_object(name, "--env")
    if hasattr(module, "parallel_env"):
        return module.parallel_env
    if callable(getattr(module, "env", None)):
        return module.env
    raise UserError(
        f"--env: {name!r} has no parallel_env and no env. Name one environment's id or module, as in "
        "pettingzoo:classic/tictactoe-v3 or pettingzoo:mpe2.simple_adversary_v3."
    )


def _registered(name: str) -> Callable[..., Any]:
    import pettingzoo

    if not hasattr(pettingzoo, "aec_registry"):
        raise UserError(f"This PettingZoo has no registry in which to find {name!r}. Run: pip install -U pettingzoo")
    from pettingzoo.env_registry.exceptions import FailedToImport, PettingZooRegistryError

    def make(form: Any, **keywords: Any) -> Any:
        try:
            return pettingzoo.make(form, name, **keywords)
        except FailedToImport as error:
            extra = f'pip install "pettingzoo[{name.partition("/")[0]}]"'
            raise UserError(
                f"pettingzoo:{name} needs a package that is missing ({error.__cause__}). Run: {extra}"
            ) from error

    forms: tuple[Any, ...] = ("parallel", "aec")
    for form in forms:
        try:
            pettingzoo.spec(form, name)
            return partial(make, form)
        except PettingZooRegistryError:
            continue
    raise UserError(
        f"PettingZoo has no {name!r}. {suggest(name, {*pettingzoo.aec_registry, *pettingzoo.parallel_registry})}"
    )


@dataclass(eq=False)
class Kind:
    """The agents of one brain."""

    name: str
    likeness: tuple  # (name stem, observation space, action space)
    observations: Observations
    actions: Actions


class Member(NamedTuple):
    kind: Kind
    id: int
    team: int


class Row(NamedTuple):
    """One agent's row of a tick."""

    member: Member
    status: int
    frames: tuple[np.ndarray, ...]  # [1, *sensor.shape] each
    reward: float
    mask: np.ndarray | None  # [1, sum(branches)]
    info: Any


class ZooBase(Env):
    """What the parallel and the turn-based form share."""

    takes_turns = False

    def __init__(self, env: Any, options: EnvOptions) -> None:
        self.env, self.options, self.name = env, options, type(env.unwrapped).__name__
        self.parameters = Parameters(env.unwrapped, options.seed)
        self.closed = False
        self.training_games = self.rotation = 0
        self.specs = {}
        self.kinds: list[Kind] = []
        self.members: dict[Hashable, Member] = {}
        self.teams: dict[Hashable, int] = {}  # by name stem, or by agent where each is a side
        self.waiting: dict[Hashable, Row] = {}  # the agents whose last decision has no outcome yet

        # Only a reset shows whether there are masks, and what an image holds. It is kept to serve as the first.
        observations, infos = first = self._reset(options.seed)
        self.first: tuple[Mapping, Mapping] | None = first
        self.masks_in_infos = any(
            MASK in mistakes.as_dict(infos.get(agent), "an info", self.name) for agent in env.agents
        )
        self.late_specs = not hasattr(env, "possible_agents")
        agents = env.agents if self.late_specs else env.possible_agents
        # A crowd of like agents that act at once is one team. Two of them, or those that take turns, are opponents.
        self.each_is_a_side = len(set(map(_stem, agents))) == 1 and (self.takes_turns or len(agents) == 2)
        for agent in agents:
            self._member(agent, observations)

    @abstractmethod
    def _reset(self, seed: int | None) -> tuple[Mapping, Mapping]:
        """Reset the game, and return the observations and the infos by agent."""

    @abstractmethod
    def _first_tick(self, observations: Mapping, infos: Mapping) -> Tick: ...

    def reset(self, train_mode: bool = True) -> Tick:
        first, self.first = self.first, None
        if first is None or self.parameters.values:
            self.parameters.apply()
            first = self._reset(self.options.seed if first else None)
        self.waiting = {}
        # Self-play trains one team for a long time. If one brain plays all seats, rotate them so that it learns each.
        rotates = train_mode and self.each_is_a_side and len(self.kinds) == 1
        self.rotation = self.training_games if rotates else 0
        self.training_games += train_mode
        return self._first_tick(*first)

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self.parameters.update(parameters)

    def describe_spaces(self, name: str) -> dict[str, Any] | None:
        return describe_spaces(*next(kind for kind in self.kinds if kind.name == name).likeness[1:])

    def render(self) -> np.ndarray | None:
        mode = getattr(self.env, "render_mode", None) or getattr(self.env.unwrapped, "render_mode", None)
        return as_image(self.env.render()) if mode == "rgb_array" else None

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.env.close()

    def _require(self, *attributes: str) -> None:
        if missing := [f"self.{name}" for name in attributes if not hasattr(self.env, name)]:
            raise UserError(f"{self.name} lacks what PettingZoo asks for. Set {' and '.join(missing)} in its reset.")

    def _space(self, kind: str, agent: Hashable) -> Any:
        method = getattr(self.env, kind)
        is_inherited = getattr(method, "__module__", "") == "pettingzoo.utils.env"  # which reads a dict of spaces
        if not callable(method) or (is_inherited and not hasattr(self.env, f"{kind}s")):
            raise UserError(f"{self.name} needs a method `def {kind}(self, agent)` that returns the agent's space.")
        return method(agent)

    def _member(self, agent: Hashable, observations: Mapping) -> Member:
        if agent not in self.members:
            stem = _stem(agent)
            likeness = (stem, self._space("observation_space", agent), self._space("action_space", agent))
            kind = next((kind for kind in self.kinds if kind.likeness == likeness), None)
            if kind is None:
                name = str(agent) if stem in self.specs else stem
                alike = (
                    seen
                    for other, seen in observations.items()
                    if _stem(other) == stem and self._space("observation_space", other) == likeness[1]
                )
                sensed = Observations(likeness[1], name, next(alike, None), self.options.pictures_by_dtype)
                kind = Kind(name, likeness, sensed, Actions(likeness[2], name))
                actions = kind.actions.spec(sensed.has_mask or self.masks_in_infos)
                self.specs[name] = BrainSpec(name, sensed.sensors, actions, takes_turns=self.takes_turns)
                self.kinds.append(kind)
            team = self.teams.setdefault(agent if self.each_is_a_side else stem, len(self.teams))
            self.members[agent] = Member(kind, len(self.members), team)
        return self.members[agent]

    def _status(self, terminated: Any, truncated: Any) -> int:
        return status_of(terminated, truncated, self.name)

    def _report(self, agent: Hashable, status: int, observation: Any, reward: Any, info: Any) -> Row:
        member, before = self._member(agent, {agent: observation}), self.waiting.pop(agent, None)
        if observation is not None:
            sensed = member.kind.observations
            found = sensed.find_mask(observation, mistakes.as_dict(info, "an info", self.name))
            frames, mask = sensed.encode(observation), member.kind.actions.mask(found, status == DECIDES)
        elif before and status != DECIDES:  # some games give the dead no last observation
            frames, mask = before.frames, before.mask
        elif status != DECIDES:  # nor had this one a first
            sensors = member.kind.observations.sensors
            frames, mask = tuple(np.zeros((1, *sensor.shape), sensor.dtype) for sensor in sensors), None
        else:
            raise UserError(f"{self.name} gave {agent!r} no observation. Return one for each agent that must act.")
        earned = mistakes.as_number(reward, "a reward", self.name) if before or status != DECIDES else 0.0
        report = Row(member, status, frames, earned, mask, info)
        if status == DECIDES:
            self.waiting[agent] = report
        return report

    def _tick(self, reports: list[Row], over: bool) -> Tick:
        by_kind: dict[Kind, list[Row]] = {}
        for report in reports:
            by_kind.setdefault(report.member.kind, []).append(report)
        tick = Tick({kind.name: _rows(kind, its) for kind, its in by_kind.items()}, over)
        for kind, its in by_kind.items():
            tick.rows[kind.name].teams = [(report.member.team + self.rotation) % len(self.teams) for report in its]
        return tick


class ZooEnv(ZooBase):
    """A parallel environment, in which all living agents decide at once."""

    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        rows = {name: iter(array.tolist()) for name, array in actions.items()}
        kinds = {agent: report.member.kind for agent, report in self.waiting.items()}
        chosen = {agent: kind.actions.decode(next(rows[kind.name])) for agent, kind in kinds.items()}
        parts = zip(mistakes.step(self.env, chosen, self.name), PARTS, strict=True)
        return self._outcome(*(mistakes.as_dict(part, f"the {what} by agent", self.name) for part, what in parts))

    def _reset(self, seed: int | None) -> tuple[Mapping, Mapping]:
        observations, infos = mistakes.reset(self.env, seed, self.name)
        self._require("agents")
        if _hides_turns(self.env):
            raise UserError(
                f"{self.name} is turn-based, and turn_based_aec_to_parallel would store moves that were never played. "
                "Pass the AEC environment itself, with its wrappers around that."
            )
        return mistakes.as_dict(observations, "the observations by agent", self.name), infos

    def _first_tick(self, observations: Mapping, infos: Mapping) -> Tick:
        return self._outcome(observations, {}, {}, {}, infos)

    def _outcome(
        self, observations: Mapping, rewards: Mapping, terminated: Mapping, truncated: Mapping, infos: Mapping
    ) -> Tick:
        living, reports = dict.fromkeys(self.env.agents), []
        for agent in {**self.waiting, **living}:
            status = self._status(terminated.get(agent), truncated.get(agent))
            if status == DECIDES and agent not in living:
                status = TERMINATED
            if status == DECIDES or agent in self.waiting:
                reports.append(
                    self._report(agent, status, observations.get(agent), rewards.get(agent, 0), infos.get(agent))
                )
        return self._tick(reports, over=not self.waiting)


def _stem(agent: Hashable) -> str:
    return re.sub(r"[-_ ]*\d+$", "", str(agent)) or "agent"


def _hides_turns(env: Any) -> bool:
    """Whether turn_based_aec_to_parallel lies somewhere under other wrappers."""
    from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

    while env is not None and not isinstance(env, turn_based_aec_to_parallel_wrapper):
        env = getattr(env, "__dict__", {}).get("env")
    return env is not None


def _rows(kind: Kind, reports: list[Row]) -> Rows:
    members, status, frames, rewards, masks, infos = map(list, zip(*reports, strict=True))
    sensors = tuple(np.concatenate(sensor) for sensor in zip(*frames, strict=True))
    rows = Rows([member.id for member in members], status, sensors, rewards, infos=infos)
    if any(mask is not None for mask in masks):
        allowed = np.ones((1, sum(kind.actions.branches)), bool)
        rows.masks = np.concatenate([allowed if mask is None else mask for mask in masks])
    return rows

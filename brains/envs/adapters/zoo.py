"""PettingZoo's parallel environments. Agents with the same name stem and the same spaces form a brain."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from brains.envs.adapters.gym import as_picture
from brains.envs.adapters.spaces import Actions, Observations
from brains.envs.base import DECIDES, TERMINATED, TRUNCATED, Env, Rows, Sampler, Tick
from brains.envs.parameters import Parameters
from brains.errors import UserError
from brains.imports import import_object
from brains.specs import BrainSpec


def make_zoo(name: str, keywords: dict[str, Any], render: bool) -> Any:
    """The `parallel_env` of the named module."""
    if find_spec("pettingzoo") is None:
        raise UserError("PettingZoo is not installed. Run: pip install pettingzoo")
    factory = getattr(import_object(name, "--env"), "parallel_env", None)
    if factory is None:
        raise UserError(
            f"--env: {name!r} has no parallel_env. Name one environment's module, as in "
            "pettingzoo:mpe2.simple_adversary_v3. Turn-based (AEC) games are not supported."
        )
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


@dataclass(eq=False)
class Kind:
    """The agents of one brain."""

    name: str
    likeness: tuple  # (name stem, observation space, action space)
    observations: Observations
    actions: Actions


class ZooEnv(Env):
    def __init__(self, env: Any, seed: int) -> None:
        self.env, self.seed = env, seed
        self.parameters = Parameters(env.unwrapped, seed)
        self.closed = False
        self.specs = {}
        self.groups: list[Kind] = []
        self.members: dict[Hashable, tuple[Kind, int]] = {}  # by agent, its group and id
        self.waiting: dict[Hashable, Any] = {}  # the agents that must act, with their observations

        # Only a reset shows whether there are masks. It is kept to serve as the first.
        self.first: tuple[dict, dict] | None = env.reset(seed=seed)
        self.masks_in_infos = any("action_mask" in self.first[1].get(agent, ()) for agent in env.agents)
        self.late_specs = not hasattr(env, "possible_agents")
        for agent in env.agents if self.late_specs else env.possible_agents:
            self._member(agent)

    def reset(self, train_mode: bool = True) -> Tick:
        first, self.first = self.first, None
        if first is None or self.parameters.values:
            self.parameters.apply()
            first = self.env.reset(seed=self.seed if first else None)
        self.waiting = {}
        return self._tick(first[0], {}, {}, {}, first[1])

    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        rows = {name: iter(array.tolist()) for name, array in actions.items()}
        groups = {agent: self.members[agent][0] for agent in self.waiting}
        chosen = {agent: group.actions.decode(next(rows[group.name])) for agent, group in groups.items()}
        return self._tick(*self.env.step(chosen))

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self.parameters.update(parameters)

    def render(self) -> np.ndarray | None:
        mode = getattr(self.env, "render_mode", None) or getattr(self.env.unwrapped, "render_mode", None)
        return as_picture(self.env.render()) if mode == "rgb_array" else None

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.env.close()

    def _member(self, agent: Hashable) -> tuple[Kind, int]:
        if agent not in self.members:
            stem = re.sub(r"[-_ ]*\d+$", "", str(agent)) or "agent"
            likeness = (stem, self.env.observation_space(agent), self.env.action_space(agent))
            group = next((group for group in self.groups if group.likeness == likeness), None)
            if group is None:
                name = str(agent) if stem in self.specs else stem
                group = Kind(name, likeness, Observations(likeness[1], name), Actions(likeness[2], name))
                masked = group.observations.has_mask or self.masks_in_infos
                self.specs[name] = BrainSpec(name, group.observations.sensors, group.actions.spec(masked))
                self.groups.append(group)
            self.members[agent] = group, len(self.members)
        return self.members[agent]

    def _tick(self, observations: dict, rewards: dict, terminated: dict, truncated: dict, infos: dict) -> Tick:
        acted, self.waiting = self.waiting, {}
        living = dict.fromkeys(self.env.agents)
        reports: dict[Kind, list[tuple]] = {}
        for agent in {**acted, **living}:
            status = TERMINATED if terminated.get(agent) else TRUNCATED if truncated.get(agent) else DECIDES
            if status == DECIDES and agent not in living:
                status = TERMINATED
            if status != DECIDES and agent not in acted:
                continue
            # Some games give the dead no last observation.
            observation = observations[agent] if agent in observations else acted[agent]
            if status == DECIDES:
                self.waiting[agent] = observation
            group, number = self._member(agent)
            mask = group.actions.mask(group.observations.find_mask(observation, infos.get(agent, {})))
            reward = float(rewards.get(agent, 0)) if agent in acted else 0.0
            reports.setdefault(group, []).append((number, status, group.observations.encode(observation), reward, mask))
        return Tick({group.name: _rows(group, rows) for group, rows in reports.items()}, over=not self.waiting)


def _rows(group: Kind, reports: list[tuple]) -> Rows:
    ids, status, frames, rewards, masks = map(list, zip(*reports, strict=True))
    rows = Rows(ids, status, tuple(np.concatenate(sensor) for sensor in zip(*frames, strict=True)), rewards)
    if any(mask is not None for mask in masks):
        allowed = np.ones((1, sum(group.actions.branches)), bool)
        rows.masks = np.concatenate([allowed if mask is None else mask for mask in masks])
    return rows

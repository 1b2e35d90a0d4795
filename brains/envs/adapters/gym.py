"""Gymnasium environments: one brain with one agent."""

import re
from collections.abc import Mapping
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np

from brains.envs.adapters import mistakes
from brains.envs.adapters.space_interface import describe_spaces
from brains.envs.adapters.spaces import Actions, Observations
from brains.envs.base import DECIDES, TERMINATED, TRUNCATED, Env, EnvOptions, Rows, Sampler, Tick
from brains.envs.parameters import Parameters
from brains.errors import UserError, suggest
from brains.imports import import_object
from brains.specs import BrainSpec

# By the start of an id, the module that registers it and the package to install.
PACKAGES = {
    r"ALE/|\w+NoFrameskip-v\d": ("ale_py", "ale-py"),
    "MiniGrid-|BabyAI-": ("minigrid", "minigrid"),
    "MinAtar/": ("minatar", "minatar"),
    "popgym-": ("popgym", "popgym"),
    "dm_control/": ("shimmy", '"shimmy[dm-control]"'),
}


def make_gym(name: str, keywords: dict[str, Any], render: bool) -> gymnasium.Env:
    """The environment registered as ID, or as MODULE:ID once that module is imported."""
    module, _, env_id = name.rpartition(":")
    if module:
        import_object(module, "--env")
    if env_id not in gymnasium.registry:
        for pattern, (known_module, package) in PACKAGES.items():
            if re.match(pattern, env_id):
                if find_spec(known_module) is None:
                    raise UserError(f"gym:{name} needs a package that is missing. Run: pip install {package}")
                import_object(known_module, "--env")
        # Gymnasium 1.0 stopped loading plug-ins, which packages such as MinAtar still count on.
        for plugin in entry_points(group="gymnasium.envs", name=env_id.partition("/")[0]):
            plugin.load()()
    keywords = {"disable_env_checker": True, **keywords}
    try:
        env = gymnasium.make(env_id, **keywords)
        # Only the made environment says whether it takes a render mode.
        if render and env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            env = gymnasium.make(env_id, **{**keywords, "render_mode": "rgb_array"})
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise UserError(f"gym:{name} needs a package that is missing: {error}") from error
    except gymnasium.error.Error as error:
        if env_id in gymnasium.registry:
            raise UserError(f"gym:{name} cannot be made: {error}") from error
        known = suggest(env_id, gymnasium.registry)
        raise UserError(f"Gymnasium has no {env_id!r}. {known} Write another package's as gym:MODULE:ID.") from error
    except TypeError as error:
        if len(keywords) == 1:
            raise
        raise UserError(f"--env-args of gym:{name}: {error}") from error
    return env


class GymEnv(Env):
    def __init__(self, env: gymnasium.Env, options: EnvOptions, name: str | None = None) -> None:
        self.env, self.options = env, options
        self.name = name or (env.spec.id if env.spec else type(env.unwrapped).__name__)
        self.actions = Actions(getattr(env, "action_space", None), self.name)
        self.parameters = Parameters(env.unwrapped, options.seed)
        try:
            self.ask_mask = env.get_wrapper_attr("action_masks")
        except AttributeError:
            self.ask_mask = None
        self.closed = False
        # Only a reset shows whether there are masks, and what an image holds. It is kept to serve as the first.
        observation, info = mistakes.reset(env, options.seed, self.name)
        space = getattr(env, "observation_space", None)
        self.observations = Observations(space, self.name, observation, options.pictures_by_dtype)
        self.first: Tick | None = self._tick(observation, info, DECIDES, 0.0)
        masked = self.first.rows[self.name].masks is not None
        self.specs = {self.name: BrainSpec(self.name, self.observations.sensors, self.actions.spec(masked))}

    def reset(self, train_mode: bool = True) -> Tick:
        first, self.first = self.first, None
        if first and not self.parameters.values:
            return first
        self.parameters.apply()
        observation, info = mistakes.reset(self.env, self.options.seed if first else None, self.name)
        return self._tick(observation, info, DECIDES, 0.0)

    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        action = self.actions.decode(actions[self.name].tolist()[0])
        observation, reward, terminated, truncated, info = mistakes.step(self.env, action, self.name)
        status = status_of(terminated, truncated, self.name)
        return self._tick(observation, info, status, mistakes.as_number(reward, "a reward", self.name))

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self.parameters.update(parameters)

    def describe_spaces(self, name: str) -> dict[str, Any] | None:
        return describe_spaces(self.env.observation_space, self.env.action_space)

    def render(self) -> np.ndarray | None:
        if self.env.render_mode != "rgb_array":
            return None
        try:
            return as_image(self.env.render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise UserError(f"{self.name} cannot be drawn: {error}") from error

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.env.close()

    def _tick(self, observation: Any, info: Mapping[str, Any], status: int, reward: float) -> Tick:
        found = self.ask_mask() if self.ask_mask else self.observations.find_mask(observation, info)
        masks = None if found is None else self.actions.mask(found, status == DECIDES)
        rows = Rows([0], [status], self.observations.encode(observation), [reward], masks, infos=[info])
        return Tick({self.name: rows}, status != DECIDES)


def status_of(terminated: Any, truncated: Any, name: str) -> int:
    if terminated is not None and mistakes.as_number(terminated, "`terminated`", name):
        return TERMINATED
    return TRUNCATED if truncated is not None and mistakes.as_number(truncated, "`truncated`", name) else DECIDES


def as_image(frame: Any) -> np.ndarray | None:
    """A copy of a rendered frame as uint8. Some environments draw in floats from 0 to 1."""
    if frame is None:
        return None
    frame = np.asarray(frame)
    return (frame * 255 if frame.dtype.kind == "f" and frame.max() <= 1 else frame).astype(np.uint8)

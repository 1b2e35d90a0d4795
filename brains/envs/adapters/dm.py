"""DeepMind's `dm_env` environments, as Gymnasium's. Shimmy converts only those of the suites that it knows."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class DmEnv(gymnasium.Env):
    """Wraps a `dm_env`. It cannot be seeded from outside, as it takes its seed when it is made."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = _space(env.observation_spec()), _space(env.action_spec())

    @property
    def unwrapped(self) -> Any:
        return self.env  # whose attributes are the environment parameters

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        return self.env.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        result = self.env.step(action)
        terminated = result.last() and not np.any(result.discount)  # a time limit keeps its discount
        return result.observation, 0.0 if result.reward is None else result.reward, terminated, result.last(), {}

    def close(self) -> None:
        self.env.close()


def _space(spec: Any) -> spaces.Space:
    if isinstance(spec, Mapping):
        return spaces.Dict([(key, _space(part)) for key, part in spec.items()])
    if isinstance(spec, tuple | list):
        return spaces.Tuple(map(_space, spec))
    if hasattr(spec, "num_values"):
        return spaces.Discrete(spec.num_values)
    if spec.dtype.kind in "OSU":
        return spaces.Text(1)
    whole = np.iinfo(spec.dtype) if spec.dtype.kind in "iu" else None
    widest = (whole.min, whole.max) if whole else (0, 1) if spec.dtype.kind == "b" else (-np.inf, np.inf)
    bounds = (spec.minimum, spec.maximum) if hasattr(spec, "minimum") else widest
    low, high = (np.full(spec.shape, bound, spec.dtype) for bound in bounds)
    return spaces.Box(low, high, spec.shape, spec.dtype)

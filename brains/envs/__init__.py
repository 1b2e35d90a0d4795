"""The worlds that brains act in. Gymnasium, PettingZoo and Unity are imported only when one of theirs is opened."""

from brains.envs.base import DECIDES, TERMINATED, TRUNCATED, Env, EnvOptions, Rows, Sampler, Tick
from brains.envs.sources import open_env

__all__ = ["DECIDES", "TERMINATED", "TRUNCATED", "Env", "EnvOptions", "Rows", "Sampler", "Tick", "open_env"]

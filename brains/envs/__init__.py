"""Where brains act. Gymnasium, PettingZoo and Unity are imported only when one of their environments is opened."""

from brains.envs.base import DECIDES, TERMINATED, TRUNCATED, Env, EnvOptions, Rows, Sampler, Tick
from brains.envs.opening import open_env
from brains.envs.wrappers.base import Wrapper
from brains.envs.wrappers.builtin import ActionRepeat, FrameStack, RewardClip, RewardScale, TimeLimit, wrap
from brains.envs.wrappers.info import LogInfo
from brains.envs.wrappers.sensors import Grey, Resize, SelectSensors

__all__ = [
    "DECIDES",
    "TERMINATED",
    "TRUNCATED",
    "ActionRepeat",
    "Env",
    "EnvOptions",
    "FrameStack",
    "Grey",
    "LogInfo",
    "Resize",
    "RewardClip",
    "RewardScale",
    "Rows",
    "Sampler",
    "SelectSensors",
    "Tick",
    "TimeLimit",
    "Wrapper",
    "open_env",
    "wrap",
]

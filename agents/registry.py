"""The only table of algorithms. A class's `Settings` say what a config may give it."""

from collections.abc import Collection

from agents.apex import ApexAgent
from agents.base import Agent, RandomAgent
from agents.dqn import DQNAgent
from agents.r2d2 import R2D2Agent
from agents.sac import SACAgent
from brains.specs import BrainSpec

AGENTS: dict[str, type[Agent]] = {
    "dqn": DQNAgent,
    "apex": ApexAgent,
    "r2d2": R2D2Agent,
    "sac": SACAgent,
    "random": RandomAgent,
}


def choose(asked: str, spec: BrainSpec | None, memory: bool, fitting: Collection[str]) -> str:
    """The agent for a behaviour. Its config says `asked`, may have a `memory`, and only has keys of the `fitting`."""
    if memory and asked in ("auto", "sac"):  # SAC is not recurrent
        return "r2d2"
    if asked != "auto":
        return asked
    continuous = bool(spec.actions.ranges) if spec else "dqn" not in fitting
    return "sac" if continuous and "sac" in fitting else "dqn"

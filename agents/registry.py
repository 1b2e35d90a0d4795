"""The only table of algorithms. A class's `Settings` say what a config may give it."""

from collections.abc import Collection
from pkgutil import resolve_name

from agents.base import Agent
from brains.specs import BrainSpec

AGENTS: dict[str, type[Agent]] = {
    "dqn": resolve_name("agents.algorithms.dqn:DQNAgent"),
    "apex": resolve_name("agents.algorithms.apex:ApexAgent"),
    "r2d2": resolve_name("agents.algorithms.r2d2:R2D2Agent"),
    "sac": resolve_name("agents.algorithms.sac:SACAgent"),
    "recurrent_sac": resolve_name("agents.algorithms.recurrent_sac:RecurrentSACAgent"),
    "random": resolve_name("agents.base:RandomAgent"),
}


def choose(asked: str, spec: BrainSpec | None, memory: bool, fitting: Collection[str]) -> str:
    """The algorithm for a behaviour.

    Its config says `asked`, may have a `memory`, and only has keys of the `fitting`.
    """
    if asked == "auto":
        continuous = bool(spec.actions.ranges) if spec else "dqn" not in fitting
        if not (continuous and "sac" in fitting):
            return "r2d2" if memory else "dqn"
        asked = "sac"
    return "recurrent_sac" if asked == "sac" and memory else asked

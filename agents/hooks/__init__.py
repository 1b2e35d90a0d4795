"""Your own algorithm, written for one body, as a few hooks."""

from agents.hooks.agent import HookAgent
from agents.hooks.bodies import State
from agents.hooks.transitions import Transitions

__all__ = ["HookAgent", "State", "Transitions"]

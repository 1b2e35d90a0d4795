"""The only table of algorithms. A class's `Settings` say what a config may give it."""

from agents.apex import ApexAgent
from agents.base import Agent, RandomAgent
from agents.dqn import DQNAgent
from agents.r2d2 import R2D2Agent

AGENTS: dict[str, type[Agent]] = {
    "dqn": DQNAgent,
    "apex": ApexAgent,
    "r2d2": R2D2Agent,
    "random": RandomAgent,
}

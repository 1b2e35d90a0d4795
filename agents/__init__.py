"""How a brain learns: the agent contract, and DQN, Ape-X, R2D2 and SAC on one replay and one learner."""

from agents.apex import ApexAgent
from agents.base import Agent, RandomAgent
from agents.batch import Batch, Loss
from agents.dqn import DQNAgent
from agents.hooks.agent import HookAgent
from agents.hooks.bodies import State
from agents.hooks.transitions import Transitions
from agents.mirror import Mirror
from agents.networks.base import Network
from agents.r2d2 import R2D2Agent
from agents.sac import SACAgent
from brains.steps import Action, Experience

__all__ = [
    "Action",
    "Agent",
    "ApexAgent",
    "Batch",
    "DQNAgent",
    "Experience",
    "HookAgent",
    "Loss",
    "Mirror",
    "Network",
    "R2D2Agent",
    "RandomAgent",
    "SACAgent",
    "State",
    "Transitions",
]

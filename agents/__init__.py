"""How a brain learns: the agent contract, and DQN, Ape-X, R2D2 and SAC on one replay buffer and one learner."""

from agents.algorithms.apex import ApexAgent
from agents.algorithms.dqn import DQNAgent
from agents.algorithms.r2d2 import R2D2Agent
from agents.algorithms.recurrent_sac import RecurrentSACAgent
from agents.algorithms.sac import SACAgent
from agents.base import Agent, RandomAgent
from agents.hooks.agent import HookAgent
from agents.hooks.states import State
from agents.hooks.transitions import Transitions
from agents.losses import Loss
from agents.networks.base import Network
from agents.replay.batch import Batch
from agents.settings import Mirror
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
    "RecurrentSACAgent",
    "SACAgent",
    "State",
    "Transitions",
]

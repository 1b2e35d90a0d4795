"""What an algorithm of your own extends to add a setting to DQN, as examples/qr_dqn.py does."""

from agents.algorithms.dqn import DQNAgent, DQNHyperparameters, DQNSettings

__all__ = ["DQNAgent", "DQNHyperparameters", "DQNSettings"]

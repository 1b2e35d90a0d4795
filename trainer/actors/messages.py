"""What travels between the learner and an actor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from agents import DQNAgent
from agents.recorder import Piece
from brains.brain import Brain, BrainSet
from brains.envs.base import Sampler
from brains.loop.acting import Step
from brains.loop.runner import EnvFactory
from brains.specs import BrainSpec
from trainer.training.evaluation import Evaluation
from trainer.training.sources import Plan

Key = tuple[str, int]  # an agent's brain, and its number in it


def learners(brain_set: BrainSet) -> dict[Key, DQNAgent]:
    """The agents that have weights and make frames."""
    agents = {(name, number): agent for name, brain in brain_set for number, agent in enumerate(brain.agents)}
    return {key: agent for key, agent in agents.items() if isinstance(agent, DQNAgent)}


class Job(NamedTuple):
    """What an actor is started with."""

    env_factory: EnvFactory
    plan: Plan
    asks_for_brains: bool  # the learner can make them for behaviours that appear late


class Orders(NamedTuple):
    """How things stand at the learner."""

    new_brains: Mapping[str, Brain | None]  # None leaves the behaviour to random play
    learning: Mapping[str, bool]  # by brain
    parameters: Mapping[str, float | Sampler]
    restarts: int  # of the episodes, so far


class Delivery(NamedTuple):
    """One tick of an actor."""

    step: Step  # without its experiences
    harvest: list[tuple[Key, list[Piece], int]]  # an agent's finished pieces, and the steps that it was taught


@dataclass
class Report:
    """The answer to any call."""

    deliveries: list[Delivery] = field(default_factory=list)
    evaluation: Evaluation | None = None
    stranger: BrainSpec | None = None  # a behaviour that it needs a brain for before it can go on
    failure: str | None = None  # how its environment crashed
    notes: list[tuple[int, str]] = field(default_factory=list)  # what it logged, with the level

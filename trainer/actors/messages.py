"""What travels between the learner and an actor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from agents.base import Agent, policy_of
from agents.policy import Policy
from brains.brain import Brain, BrainSet
from brains.envs.base import Sampler
from brains.loop.acting import Step
from brains.loop.episode import Running
from brains.loop.runner import EnvFactory
from brains.specs import BrainSpec
from trainer.findings.lookout import News
from trainer.training.evaluation import Evaluation
from trainer.training.sources import Plan

Key = tuple[str, int]  # an agent's brain, and its number in it


def agents_of(brain_set: BrainSet) -> dict[Key, Agent]:
    return {(name, number): agent for name, brain in brain_set for number, agent in enumerate(brain.agents)}


def policies_of(brain_set: BrainSet) -> dict[Key, Policy]:
    return {key: policy for key, agent in agents_of(brain_set).items() if (policy := policy_of(agent))}


class Job(NamedTuple):
    """What an actor is started with."""

    env_factory: EnvFactory
    plan: Plan
    asks_for_brains: bool  # the learner can make them for behaviours that appear late
    eager: bool  # nothing may be traced


class Orders(NamedTuple):
    """How things stand at the learner."""

    new_brains: Mapping[str, Brain | None]  # None leaves the behaviour to random play
    learning: Mapping[str, bool]  # by brain
    parameters: Mapping[str, float | Sampler]
    restarts: int  # that lessons have asked for


class Delivery(NamedTuple):
    """One tick of an actor."""

    step: Step  # without its experiences
    chunks: list[tuple[Key, list, int]]  # an agent's finished chunks, and the steps that it was taught


@dataclass
class Report:
    """The answer to any call."""

    deliveries: list[Delivery] = field(default_factory=list)
    running: Running | None = None  # its open episodes, after the deliveries
    evaluation: Evaluation | None = None
    new_spec: BrainSpec | None = None  # a behaviour that it needs a brain for before it can go on
    failure: str | None = None  # how its environment crashed
    findings: News = field(default_factory=dict)  # only the first actor looks for them
    notes: list[tuple[int, str]] = field(default_factory=list)  # what it logged, with the level

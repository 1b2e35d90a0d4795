"""What cannot run on actors."""

from agents import ApexAgent, R2D2Agent, RandomAgent
from brains.brain import Brain, BrainSet
from brains.errors import UserError
from brains.loop.runner import Runner
from trainer.config import RunConfig


def check_run(runner: Runner, brain_set: BrainSet, config: RunConfig) -> None:
    if runner.env_factory.source == "editor":
        raise UserError("The Editor plays one copy only. Leave out --actors, or make a build.")
    for brain in brain_set.brains():
        check_brain(brain)
    for name in sorted(config.behaviors.keys() - set(brain_set.names())) if brain_set.factory else ():
        if config.behavior(name).trainer_type == "dqn":  # it has yet to appear
            raise _unfit(name, "DQNAgent")


def check_brain(brain: Brain) -> None:
    for agent in brain.agents:
        if not isinstance(agent, ApexAgent | R2D2Agent) and type(agent) is not RandomAgent:
            raise _unfit(brain.name, type(agent).__name__)


def _unfit(name: str, agent: str) -> UserError:
    return UserError(
        f"--actors works with apex, r2d2 and random, and brain {name!r} has a {agent}. "
        "Choose one of those, as with --agent apex, or use --num-envs in place of --actors."
    )

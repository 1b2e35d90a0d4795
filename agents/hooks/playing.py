"""Plays one agent in an environment through the acting loop, without a `Trainer`."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from agents.base import Agent
from brains.brain import Brain, BrainSet
from brains.envs import EnvOptions, open_env
from brains.envs.opening import is_env_object
from brains.envs.pool import EnvPool
from brains.errors import UserError
from brains.loop.acting import Loop, Step
from brains.loop.rules import Rules
from brains.specs import BrainSpec


def play(
    agent: Agent,
    source: Any,
    seed: int,
    episodes: int | None,
    max_steps: int | None,
    max_episode_steps: int | None,
    show: Callable[[Any], None] | None,
) -> list[float]:
    """The scores of the episodes that ended. `show` gets each tick's image."""
    count, steps_left, max_t = (math.inf if n is None or n < 0 else n for n in (episodes, max_steps, max_episode_steps))
    if source is None:
        raise UserError("The agent has no environment. Pass env=... here or to its constructor.")
    if count == steps_left == math.inf:
        raise UserError("This would never end. Give a number of episodes, or max_steps.")
    if max_t < 1:
        raise UserError("max_episode_steps must be at least 1, or -1 for no limit.")
    count = count if steps_left else 0

    def make_brain(spec: BrainSpec) -> Brain:
        if len(brain_set):
            raise UserError(
                f"The environment has several behaviours ({brain_set.names()[0]}, {spec.name}), and an agent plays "
                "one. Put it in a Brain, and train the BrainSet with a Trainer."
            )
        agent.spec = agent.spec or spec
        return Brain(spec.name, [agent])

    brain_set, scores = BrainSet(factory=make_brain), []
    has_window = show is not None and isinstance(source, str) and source.startswith(("gym:", "pettingzoo:"))
    options = EnvOptions(seed, env_args=("render_mode=human",) if has_window else ())
    teach = Step.teach if agent.training else Step.show
    with ExitStack() as stack:
        pool = EnvPool(lambda *_: open_env(source, options))
        if not is_env_object(source):  # which stays the user's to close
            stack.callback(pool.close)
        steps = Loop(pool, seed).play(
            brain_set, Rules(max_t, train_mode=not show), None if count == math.inf else int(count)
        )
        for step in stack.enter_context(closing(steps)):
            if show:
                show(pool.envs[0].render())
            teach(step, brain_set)
            scores += [result.score for result in step.results]
            steps_left -= sum(step.counts.values())
            if steps_left <= 0:
                break
    return scores

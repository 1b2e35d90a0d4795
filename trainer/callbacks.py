"""The default callbacks that concern a whole run. Those of one round are in `brains.loop.rules`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from brains.brain import BrainSet
from brains.errors import UserError
from brains.loop.rules import BrainTransitions, as_experience
from trainer.scores import Scores


def default_step_episode_agents_fn(brain_set: BrainSet, episode: int) -> None:
    for agent in brain_set.agents():
        agent.step_episode(episode)


def default_end_of_episode_score_display_fn(episode: int, score: float, scores: Scores) -> str:
    return f"{episode:,} episode{'s' * (episode != 1)} for each agent, mean {scores.get_mean_sliding_scores():.4g}"


def default_aggregate_end_of_episode_score_fn(scores: Scores) -> float:
    return scores.get_mean_sliding_scores()


def multi_agent_step_agents_fn(brain_set: BrainSet, transitions: BrainTransitions, t: int) -> None:
    """Like the default, and each `Experience` also has the states and actions of all agents, in the brains' order."""
    brains = [transitions.get(name) for name in brain_set.names()]
    rows = [rows for rows in brains if rows and len(rows["rewards"])]
    if len(rows) < len(brains) or rows[0]["states"].copies > 1:
        raise UserError("multi_agent_step_agents_fn needs a single environment instance whose brains decide together.")
    state, action, next_state = (
        np.concatenate([np.asarray(brain[key])[np.argsort(brain["states"].slots)].ravel() for brain in rows])
        for key in ("states", "actions", "next_states")
    )
    for name, brain in brain_set:
        experience = as_experience(transitions[name], t)
        experience.joint_state, experience.joint_action, experience.joint_next_state = state, action, next_state
        brain.step(experience)


def multi_agent_step_episode_agents_fn(brain_set: BrainSet, episode: int) -> None:
    """The partner of `multi_agent_step_agents_fn`. An agent that several brains share is told once."""
    default_step_episode_agents_fn(brain_set, episode)


@dataclass(frozen=True)
class Goal:
    """When a run counts as solved."""

    score: float | None = None
    window: int = 100
    aggregate: Callable[[Scores], Any] = default_aggregate_end_of_episode_score_fn

    def is_in_reach(self, scores: Scores) -> bool:
        return self.score is not None and bool(self.aggregate(scores) >= self.score)

    def is_met(self, scores: Scores) -> bool:
        return scores.full and self.is_in_reach(scores)

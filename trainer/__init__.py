"""A run: `Trainer`, its scores, and the defaults of its callbacks."""

from brains.loop.rules import (
    default_brain_reward_accumulation_fn,
    default_end_episode_criteria,
    default_episode_reward_accumulation_fn,
    default_preprocess_brain_actions_for_env_fn,
    default_step_agents_fn,
)
from trainer.callbacks import (
    default_aggregate_end_of_episode_score_fn,
    default_end_of_episode_score_display_fn,
    default_step_episode_agents_fn,
    multi_agent_step_agents_fn,
    multi_agent_step_episode_agents_fn,
)
from trainer.policy import load_policy
from trainer.scores import Scores
from trainer.trainer import Trainer

__all__ = [
    "Scores",
    "Trainer",
    "default_aggregate_end_of_episode_score_fn",
    "default_brain_reward_accumulation_fn",
    "default_end_episode_criteria",
    "default_end_of_episode_score_display_fn",
    "default_episode_reward_accumulation_fn",
    "default_preprocess_brain_actions_for_env_fn",
    "default_step_agents_fn",
    "default_step_episode_agents_fn",
    "load_policy",
    "multi_agent_step_agents_fn",
    "multi_agent_step_episode_agents_fn",
]

"""The rules of a round, with the callbacks that change them and their defaults."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from brains.brain import BrainSet
from brains.errors import UserError
from brains.steps import Action, Experience

BrainTransitions = dict[str, dict[str, Any]]  # by brain: states, actions, rewards, next_states, dones, truncated

default_end_episode_criteria = np.all


def default_brain_reward_accumulation_fn(rewards: Sequence[float] | np.ndarray) -> np.ndarray:
    """One brain's rewards, one per slot, as floats. The results are summed over the round."""
    return np.asarray(rewards, dtype=float)


def default_episode_reward_accumulation_fn(brain_scores: Mapping[str, Any]) -> float:
    """The mean over brains of the mean over slots."""
    means = [np.add.reduce(scores, axis=None) / np.size(scores) for scores in brain_scores.values()]
    return float(sum(means) / max(len(means), 1))


def as_score(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"episode_reward_accumulation_fn must return one number, not {reprlib.repr(value)}. "
            "It gets an array for each brain, so take a mean or a maximum."
        ) from error


def default_preprocess_brain_actions_for_env_fn(brain_actions: Mapping[str, Sequence[Action]]) -> dict[str, np.ndarray]:
    """By brain, its actions as one array [N, width]."""
    return {name: join_actions(actions) for name, actions in brain_actions.items()}


def join_actions(actions: Sequence[Action]) -> np.ndarray:
    return actions[0].value if len(actions) == 1 else np.concatenate([action.value for action in actions])


def default_step_agents_fn(brain_set: BrainSet, transitions: BrainTransitions, t: int) -> None:
    """Give each agent its rows as an `Experience`."""
    for name, rows in transitions.items():
        if len(rows["rewards"]):
            brain_set[name].step(as_experience(rows, t))


def as_transitions(experiences: Mapping[str, Experience]) -> BrainTransitions:
    """The form in which a user's callback or own loop gets them."""
    return {
        name: {
            "states": experience.state,
            "actions": experience.action,
            "rewards": experience.reward,
            "next_states": experience.next_state,
            "dones": experience.done,
            "truncated": experience.truncated,
        }
        for name, experience in experiences.items()
    }


def as_experience(rows: Mapping[str, Any], t: int) -> Experience:
    truncated = rows.get("truncated", False)
    return Experience(
        rows["states"], rows["actions"], rows["rewards"], rows["next_states"], rows["dones"], truncated, t
    )


@dataclass(frozen=True, slots=True)
class Rules:
    """How rounds are played, ended and scored."""

    max_t: float = float("inf")
    train_mode: bool = True  # a game runs fast
    random_actions: bool = False
    preprocess_actions: Callable[[Any], Mapping[str, Any]] = default_preprocess_brain_actions_for_env_fn
    end_round: Callable[[list[bool]], Any] = default_end_episode_criteria
    accumulate_rewards: Callable[[np.ndarray], Any] = default_brain_reward_accumulation_fn
    score_round: Callable[[dict[str, Any]], float] = default_episode_reward_accumulation_fn

    @property
    def has_own_score(self) -> bool:
        """Whether a user's callback has a say in a round's score."""
        return (
            self.accumulate_rewards is not default_brain_reward_accumulation_fn
            or self.score_round is not default_episode_reward_accumulation_fn
        )

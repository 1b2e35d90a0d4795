"""What changes over a run: exploration, the step size, the batch and the importance exponent."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from agents.costs import Costs
from agents.settings import DEFAULT_MAX_STEPS, Hyperparameters

EXPLORING_SHARE = 0.1  # of the budget, unless `exploration_steps` is set
STEPS_PER_REWARD = 200  # by which exploration may decay: greedy play is no use before some rewards have been seen
SHORT_LIFE = 30  # steps. Shorter lives try more in as many steps, so each counts as this many,
MOST_HASTE = 4  # or as so many times its length
MOST_AGAINST_RIVALS = 0.3  # the share of random actions that the shortest lives keep
DECAYED_RATE = 0.25  # of the learning rate
FINAL_RATE = 0.05  # of the learning rate, so that a run that goes on past its budget still learns


def ladder_epsilon(rung: int, rungs: int) -> float:
    """Ape-X's fixed exploration for actor i of N: 0.4^(1 + 7 i / (N - 1))."""
    return 0.4 ** (1 + 7 * rung / max(rungs - 1, 1))


class Exploration(Protocol):
    def epsilon(self, slots: list[int]) -> float | np.ndarray:
        """The chance of a random action: one for all, or [N] for the given slots."""


class Ladder:
    """One `rung` (i, N) of Ape-X's ladder, or without one all of it, spread over the slots that have been seen."""

    def __init__(self, rung: tuple[int, int] | None = None) -> None:
        self._rung = rung
        self._by_slot: dict[int, float] = {}

    def epsilon(self, slots: list[int]) -> float | np.ndarray:
        if self._rung or not (slots or self._by_slot):
            return ladder_epsilon(*self._rung or (0, 1))
        if not self._by_slot.keys() >= set(slots):
            known = sorted({*self._by_slot, *slots})
            self._by_slot = {slot: ladder_epsilon(rung, len(known)) for rung, slot in enumerate(known)}
        return np.array([self._by_slot[slot] for slot in slots or self._by_slot])


class Schedule:
    """By default it follows the steps made, whatever the budget. A `linear` one follows the budget's spent share."""

    def __init__(self, settings: Hyperparameters, max_steps: int | None) -> None:
        self.steps = 0
        self.rewarded_steps = 0
        self.costs = Costs()
        self.lives = 0
        self.has_rivals = False
        self._settings = settings
        self._budget = max_steps or DEFAULT_MAX_STEPS
        self._reported: float | None = None
        self._furthest = 0.0  # a longer or second run does not start exploring anew
        self._only_reward: float | None = None
        self._found_at: int | None = None  # the step on which there first was something to learn from

    @property
    def progress(self) -> float:
        return min(self.steps / self._budget if self._reported is None else self._reported, 1.0)

    def report(self, progress: float) -> None:
        self._furthest = max(self._furthest, self.progress)
        self._reported = float(progress)

    def see(self, rewards: np.ndarray, terminal: bool) -> None:
        """The rewards [K] of some steps of a life, and whether it ended for good."""
        if self._found_at is None and len(rewards):
            self._only_reward = float(rewards[0]) if self._only_reward is None else self._only_reward
            if terminal or (rewards != self._only_reward).any():
                self._found_at = self.steps

    def epsilon(self, slots: list[int]) -> float:
        settings = self._settings
        first, last = settings.exploration_initial_eps, settings.exploration_final_eps
        if settings.exploration_schedule == "constant":
            return first
        if self.has_rivals:
            # Greedy players repeat a few short games with each other, and are lost when a stranger plays another.
            share = settings.exploration_against_rivals * self.lives / max(self.steps, 1)
            last = max(last, min(share, MOST_AGAINST_RIVALS, first))
        if settings.exploration_schedule == "decay" and not settings.exploration_steps:
            decayed = last + (first - last) / (1 + (self._explored / settings.exploration_half_life) ** 2)
            if self.steps >= settings.exploration_min_steps:
                return decayed
            return max(decayed, first + (last - first) * self.steps / settings.exploration_min_steps)
        if settings.exploration_steps:
            share = self.steps / settings.exploration_steps
        else:
            share = max(self._furthest, self.progress) / EXPLORING_SHARE
        return last if share >= 1 else first + (last - first) * share

    @property
    def _explored(self) -> float:
        """The steps by which exploration decays."""
        hastened = 0 if self.has_rivals else min(SHORT_LIFE * self.lives, MOST_HASTE * self.steps)
        explored = max(self.steps, hastened) * max(1 - self.costs.steps / max(self.steps, 1), 0)
        return min(explored, STEPS_PER_REWARD * self.rewarded_steps)

    @property
    def learning_rate(self) -> float:
        settings = self._settings
        if settings.learning_rate_schedule == "constant":
            return settings.learning_rate
        if settings.learning_rate_schedule == "decay":
            return settings.learning_rate * max(self._decay, DECAYED_RATE)
        return settings.learning_rate * (1 - (1 - FINAL_RATE) * self.progress)

    @property
    def batch_size(self) -> int:
        """Small batches keep the greedy policy changing, which is how it may come upon its first goal."""
        since = 0 if self._found_at is None else self.steps - self._found_at
        return self._settings.batch_size * (2 if 0 < self._settings.batch_doubles_after <= since else 1)

    @property
    def importance_exponent(self) -> float:
        left = {"constant": 1, "decay": self._decay, "linear": 1 - self.progress}[self._settings.importance_schedule]
        return 1 - (1 - self._settings.importance_exponent) * left

    @property
    def _decay(self) -> float:
        return (1 + 3 * self.steps / self._settings.learning_rate_half_life) ** -0.5

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "rewarded": self.rewarded_steps,
            "costs": [self.costs.steps, self.costs.are_all],
            "lives": self.lives,
            "has_rivals": self.has_rivals,
            "reported": self._reported,
            "furthest": self._furthest,
            "found": [self._only_reward, self._found_at],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps, self.rewarded_steps, self._furthest = state["steps"], state.get("rewarded", 0), state["furthest"]
        self.lives, self.has_rivals = state.get("lives", 0), state.get("has_rivals", False)
        self.costs.steps, self.costs.are_all = state.get("costs", (0, False))
        reward, step = state.get("found", (None, None))
        self._only_reward = None if reward is None else float(reward)
        self._found_at = None if step is None else int(step)
        self._reported = None if state["reported"] is None else min(max(0.0, float(state["reported"])), 1.0)

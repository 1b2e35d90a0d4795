"""What changes over a run: exploration, the step size and the importance exponent."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from agents.settings import DEFAULT_MAX_STEPS, Hyperparameters

EXPLORING_SHARE = 0.1  # of the budget, unless `exploration_steps` is set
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
        self._settings = settings
        self._budget = max_steps or DEFAULT_MAX_STEPS
        self._reported: float | None = None
        self._furthest = 0.0  # a longer or second run does not start exploring anew

    @property
    def progress(self) -> float:
        return min(self.steps / self._budget if self._reported is None else self._reported, 1.0)

    def report(self, progress: float) -> None:
        self._furthest = max(self._furthest, self.progress)
        self._reported = float(progress)

    def epsilon(self, slots: list[int]) -> float:
        settings: Any = self._settings
        first, last = settings.exploration_initial_eps, settings.exploration_final_eps
        if settings.exploration_schedule == "constant":
            return first
        if settings.exploration_schedule == "decay" and not settings.exploration_steps:
            return last + (first - last) / (1 + (self.steps / settings.exploration_half_life) ** 2)
        if settings.exploration_steps:
            share = self.steps / settings.exploration_steps
        else:
            share = max(self._furthest, self.progress) / EXPLORING_SHARE
        return last if share >= 1 else first + (last - first) * share

    @property
    def learning_rate(self) -> float:
        settings = self._settings
        if settings.learning_rate_schedule == "constant":
            return settings.learning_rate
        if settings.learning_rate_schedule == "decay":
            return settings.learning_rate * max(self._decay, DECAYED_RATE)
        return settings.learning_rate * (1 - (1 - FINAL_RATE) * self.progress)

    @property
    def importance_exponent(self) -> float:
        left = {"constant": 1, "decay": self._decay, "linear": 1 - self.progress}[self._settings.importance_schedule]
        return 1 - (1 - self._settings.importance_exponent) * left

    @property
    def _decay(self) -> float:
        return (1 + 3 * self.steps / self._settings.learning_rate_half_life) ** -0.5

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "reported": self._reported, "furthest": self._furthest}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps, self._furthest = state["steps"], state["furthest"]
        self._reported = None if state["reported"] is None else min(max(0.0, float(state["reported"])), 1.0)

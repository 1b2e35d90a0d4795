"""The replay ratio: how many steps have been made, and how many batches are due for them."""

from collections.abc import Mapping
from typing import Any

from agents.learning import schedules
from agents.learning.schedules import Progress
from agents.settings import DEFAULT_MAX_STEPS, Hyperparameters


class Limiter:
    def __init__(self, settings: Hyperparameters, max_steps: int | None) -> None:
        self.steps = 0
        self.pending = 0.0  # batches
        self._settings = settings
        self._samples_per_insert = getattr(settings, "samples_per_insert", None)  # pydantic is slow to say it has none
        self._budget = max_steps or DEFAULT_MAX_STEPS
        self._reported: float | None = None  # the spent share of the budget, once a trainer has told it
        self._furthest = 0.0
        self._head_start = 0.0  # steps that the schedules count beside its own
        self._renewed_at: int | None = None  # the step at which the game got new actions

    @property
    def progress(self) -> Progress:
        share = min(self.steps / self._budget if self._reported is None else self._reported, 1.0)
        return Progress(self.steps + int(self._head_start), share, max(self._furthest, share))

    def report(self, share: float) -> None:
        """Take the spent share of the budget from the trainer, which knows of limits beside `max_steps`."""
        self._furthest, self._reported = self.progress.furthest, float(share)

    def follow(self, source: Mapping[str, Any]) -> None:
        """For pretrained weights: continue the schedules from the limiter state `source`."""
        self._head_start = float(source["steps"] + source["head_start"] - self.steps)
        self._furthest = source["furthest"]

    def rewind(self) -> None:
        """Restart the schedules that go by steps, as there is much to learn anew."""
        self._head_start, self._furthest = -float(self.steps), 0.0

    def renew(self) -> None:
        """Raise epsilon for a while, as the game has new actions that only exploration will try."""
        self._renewed_at = self.steps

    def count(self, steps: int, inserted: int, may_learn: bool) -> None:
        """`steps` were made, and gave the replay buffer `inserted` items."""
        settings = self._settings
        self.steps += steps
        if may_learn and self._samples_per_insert:
            self.pending += inserted * self._samples_per_insert / settings.batch_size
        elif may_learn:
            self.pending += steps / settings.steps_per_update

    def take(self) -> bool:
        """Whether a batch is due, which then counts as learned."""
        is_due = self.pending > 1 - 1e-9  # fractions of a batch may add up to just under one
        self.pending -= is_due
        return is_due

    def epsilon(self, slots: list[int]) -> float:
        """The share of random actions, for an algorithm whose exploration is `Scheduled`."""
        settings: Any = self._settings
        epsilon = schedules.epsilon(settings, self.progress)
        if self._renewed_at is None:
            return epsilon
        return max(epsilon, schedules.renewed_epsilon(settings, self.steps - self._renewed_at))

    def state_dict(self) -> dict[str, Any]:
        state = {"steps": self.steps, "pending": self.pending, "reported": self._reported, "furthest": self._furthest}
        return state | {"head_start": self._head_start, "renewed_at": self._renewed_at}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not -1 <= state["pending"] <= 2**62:
            raise ValueError(f"it cannot have {state['pending']} updates pending")
        self.steps, self.pending, self._furthest = state["steps"], state["pending"], state["furthest"]
        self._reported = None if state["reported"] is None else min(max(0.0, float(state["reported"])), 1.0)
        self._head_start = float(min(max(state["head_start"], -self.steps), 2**62))
        self._renewed_at = None if state["renewed_at"] is None else min(max(int(state["renewed_at"]), 0), self.steps)

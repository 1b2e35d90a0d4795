"""Random actions: how often, and for how long."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from brains.steps import States


class Epsilon(Protocol):
    def epsilon(self, slots: list[int]) -> float | np.ndarray:
        """The share of actions that are random: one for all, or [N] for the given slots."""


def ladder_epsilon(rung: int, rungs: int) -> float:
    """Ape-X's fixed exploration for actor i of N: 0.4^(1 + 7 i / (N - 1))."""
    return 0.4 ** (1 + 7 * rung / max(rungs - 1, 1))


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


class Durations:
    """Of n steps, up to `longest`, at a chance that falls as 1 / n^2 (Dabney et al. 2021).

    What is held so takes an agent far from its start, while something new on each step only makes it jitter.
    """

    def __init__(self, longest: int) -> None:
        self.longest = longest
        lengths = np.arange(1.0, longest + 1)
        self._odds = np.cumsum(lengths**-2)  # [longest] of the durations up to each
        self._means = np.cumsum(1 / lengths) / self._odds  # [longest] the mean duration, if each were the longest

    def mean(self, longest: int) -> float:
        return self._means.item(longest - 1)

    def draw(self, rng: np.random.Generator, longest: int) -> int:
        return 1 + int(self._odds.searchsorted(rng.random() * self._odds[longest - 1]))


class Leanings:
    """For each slot, the random action that it leans towards. Each lasts one of the `Durations`, within an episode."""

    def __init__(self, persistence: int) -> None:
        self._durations = Durations(persistence)
        self._held: dict[int, tuple[range, np.ndarray]] = {}  # by slot: the ages at which it lasts, and it [width]

    def of(self, state: States, draw: Callable[[], np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """[N, width]. New ones come from `draw`."""
        fresh = None
        for row, (slot, age) in enumerate(zip(state.slots, state.ages, strict=True)):
            if not (age and slot in self._held and age in self._held[slot][0]):
                fresh = draw() if fresh is None else fresh
                self._held[slot] = range(age, age + self._durations.draw(rng, self._durations.longest)), fresh[row]
        return np.array([self._held[slot][1] for slot in state.slots])


class Exploration:
    """Epsilon-greedy, with a random action held for one of the `Durations`.

    `persistence` is the longest. Once epsilon is below a half, the longest falls with it, because a long run of
    random actions would ruin a good episode.
    """

    def __init__(self, rate: Epsilon, persistence: int) -> None:
        self.rate = rate
        self.remote_actors = 0  # so many play in its place, each on a rung of the ladder
        self._durations = Durations(persistence)
        self._left: dict[int, int] = {}  # by slot, the random steps that are still to come
        self._held: dict[int, np.ndarray] = {}  # by slot, the action [width]

    def overrule(
        self, actions: np.ndarray, state: States, draw: Callable[[], np.ndarray], rng: np.random.Generator
    ) -> bool:
        """Replace some actions [N, width] by random ones from `draw`, and return whether any may have changed."""
        epsilon = self.rate.epsilon(state.slots)
        longest = self._longest(epsilon.max() if isinstance(epsilon, np.ndarray) else epsilon)
        # Random stretches start at this rate so that, overall, a share epsilon of the steps is random.
        chance = epsilon / (epsilon + self._durations.mean(longest) * (1 - epsilon))
        numbers = rng.random(len(state.slots))
        starts = (
            [each < chance for each in numbers.tolist()] if isinstance(chance, float) else (numbers < chance).tolist()
        )
        if not (self._left or True in starts):
            return False
        fresh = None
        for row, slot in enumerate(state.slots):
            left, held = self._left.pop(slot, 0), self._held.pop(slot, None)
            if not (left or starts[row]):
                continue
            if held is None or not (state.ages[row] and _is_allowed(held, state, row)):
                fresh = draw() if fresh is None else fresh
                held = fresh[row]
            actions[row] = held
            left = (left or self._durations.draw(rng, longest)) - 1
            if left:
                self._left[slot], self._held[slot] = left, held
        return True

    def mean_epsilon(self) -> float:
        remote = [ladder_epsilon(rung, self.remote_actors) for rung in range(self.remote_actors)]
        return float(np.mean(remote or self.rate.epsilon([])))

    def _longest(self, epsilon: float) -> int:
        return max(round(self._durations.longest * min(2 * epsilon, 1)), 1)

    def state_dict(self) -> dict[str, Any]:
        return {"holds": dict(self._left)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._left, self._held = {int(slot): max(int(left), 0) for slot, left in state["holds"].items()}, {}


def _is_allowed(action: np.ndarray, state: States, row: int) -> bool:
    choices = zip(state.spec.actions.spans, action, strict=False)
    return state.masks is None or all(state.masks[row, span.start + int(choice)] for span, choice in choices)

"""The discount, where the user sets none."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.replay.writer import Chunk

SHORTEST, USUAL = 10, 100  # steps


def discount(horizon: float) -> float:
    return 1 - 1 / horizon


class Horizon:
    """How far values look ahead, 1 / (1 - gamma): half the longest life, which is what a step has before it on average.

    Only a game that pays on most steps and ends by the clock gets less than the usual. There, values that look past
    the clock rest on states that nobody has been in, and their errors drown what an action changes. Only a game whose
    lives end for good gets more, up to `longest`, as then a rare fall must weigh enough.
    """

    def __init__(self, longest: int) -> None:
        self.longest = longest
        self._life = self._steps = self._paid = 0  # the longest life's steps, all steps, and those with a reward
        self._has_timed_out = self._has_ended = self._is_sparse = False

    def see(self, chunk: Chunk) -> None:
        """Frames of a body's life."""
        self._life = max(self._life, chunk.position + len(chunk.frames) - 1)
        self._steps += len(chunk.frames) - (chunk.position == 0)
        self._paid += int(np.count_nonzero(chunk.frames["reward"]))
        # None of these is ever taken back, or values would chase a horizon that goes to and fro.
        if chunk.ends and chunk.frames["terminal"][-1]:
            self._has_ended = True
        elif chunk.ends:
            self._has_timed_out = True
            self._is_sparse |= 2 * self._paid < self._steps

    @property
    def steps(self) -> float:
        if self._has_ended:
            return min(max(self._life / 2, USUAL), self.longest)
        if self._has_timed_out and not self._is_sparse:
            return min(max(self._life / 2, SHORTEST), USUAL)
        return USUAL

    def n_step(self, most: int) -> int:
        """A sum of rewards carries news back sooner, but has others' noise. A short horizon needs no such haste."""
        return most if self.steps >= USUAL else min(most, int(self.steps // SHORTEST))

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": [self._life, self._steps, self._paid],
            "seen": [self._has_timed_out, self._has_ended, self._is_sparse],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._life, self._steps, self._paid = state["counts"]
        self._has_timed_out, self._has_ended, self._is_sparse = state["seen"]

"""The discount, where the user sets none."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from agents.replay.writer import Chunk

if TYPE_CHECKING:
    from agents.off_policy import OffPolicyAgent

SHORTEST, USUAL = 10, 100  # steps
ENOUGH = 500  # steps, to tell for good that few are paid


def is_fitted(agent: "OffPolicyAgent") -> bool:
    """Actors that give priorities would not hear of a new discount. Curiosity and recordings are for far rewards."""
    signals, windows = agent.settings.reward_signals, agent.windows
    has_own = (windows.gamma, windows.n_step) != (signals.extrinsic.gamma, agent.hyperparameters.n_step)
    keeps = has_own or agent.prioritizes_first or signals.rnd or agent.settings.behavioral_cloning
    return signals.extrinsic.is_open and not keeps


class Horizon:
    """How far an agent looks ahead, 1 / (1 - gamma): half the longest life, as much as a step has before it on average.

    Only a game that pays on most steps and ends by the clock gets less than the usual. There, values that look past
    the clock rest on states that nobody has been in, and their errors drown what an action changes. Only a game whose
    lives end for good may get more, as then a rare fall must weigh enough.
    """

    def __init__(self, agent: "OffPolicyAgent") -> None:
        self._agent = agent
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
            self._is_sparse |= self._steps >= ENOUGH and not self._pays_mostly
        self._apply()

    @property
    def _pays_mostly(self) -> bool:
        return 2 * self._paid >= self._steps

    @property
    def _is_clocked(self) -> bool:
        """Whether the game pays on most steps, and only the clock has ever ended a life."""
        return self._has_timed_out and not self._has_ended and self._pays_mostly and not self._is_sparse

    @property
    def steps(self) -> float:
        if self._has_ended:
            return min(max(self._life / 2, USUAL), self._agent.longest_horizon)
        return min(max(self._life / 2, SHORTEST), USUAL) if self._is_clocked else USUAL

    @property
    def _n_step(self) -> int:
        """A sum of rewards carries news back sooner, but has others' noise. A short horizon needs no such haste."""
        most = self._agent.hyperparameters.n_step
        if self._agent.num_updates < self._agent.hyperparameters.hastened_updates:
            return 1  # replay is then mostly random play, and a sum of its rewards would teach the values of that
        if self._is_clocked and self._agent.draws_actions:
            return 1  # with no fall ahead, haste is not worth the noise and the age of its later actions
        return min(most, int(self.steps // SHORTEST)) if self.steps < USUAL else most

    def _apply(self) -> None:
        agent, steps = self._agent, self.steps
        bounds, gamma = agent.bounds, 1 - 1 / steps
        # Weights that have learned, here or elsewhere, may hold the values of a longer horizon without running away.
        if bounds.borrowed:
            bounds.largest_gamma = 1 - 1 / agent.longest_horizon
        else:
            bounds.largest_gamma = max(bounds.largest_gamma, gamma) if agent.num_updates else gamma
        agent.gamma = agent.windows.gamma = agent.stats.gamma = bounds.gamma = gamma
        if agent.hyperparameters.is_open:
            agent.windows.n_step = self._n_step

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": [self._life, self._steps, self._paid],
            "seen": [self._has_timed_out, self._has_ended, self._is_sparse],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._life, self._steps, self._paid = state["counts"]
        self._has_timed_out, self._has_ended, self._is_sparse = state["seen"]
        self._apply()

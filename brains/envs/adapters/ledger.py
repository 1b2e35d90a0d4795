"""Checks that a turn-based game's `_cumulative_rewards` add up its `rewards`, as PettingZoo asks."""

from collections.abc import Hashable, Mapping
from typing import Any

from brains.envs.adapters import mistakes
from brains.errors import UserError

ROUNDING = 1e-4  # of the rewards' sizes, as a game may add them up in float32


class Ledger:
    """One game's sums of `rewards`, for each player since its last move.

    Rewards that repeat those of the move before may be new, or merely not cleared. So a sum is a range.
    """

    def __init__(self, name: str, opening: Mapping[Hashable, Any]) -> None:
        """`opening` are the `_cumulative_rewards` after the reset."""
        self._name = name
        self._sums = {agent: (reward, reward, abs(reward)) for agent, reward in self._numbers(opening).items()}
        self._previous: dict[Hashable, float] = {}
        self._is_kept = False  # a game may leave `rewards` at 0, and fill only `_cumulative_rewards`

    def add(self, mover: Hashable, rewards: Mapping[Hashable, Any]) -> None:
        """The `rewards` after a step of `mover`."""
        self._sums.pop(mover, None)
        given = {agent: reward for agent, reward in self._numbers(rewards).items() if reward}
        repeats = given.items() <= self._previous.items()
        for agent, reward in given.items():
            low, high, size = self._sums.get(agent, (0.0, 0.0, 0.0))
            least, most = sorted((0.0, reward)) if repeats else (reward, reward)
            self._sums[agent] = low + least, high + most, size + abs(reward)
        self._previous = given
        self._is_kept |= bool(given)

    def check(self, agent: Hashable, cumulative: Any) -> None:
        found = mistakes.as_number(cumulative, "a reward", self._name)
        low, high, size = self._sums.get(agent, (0.0, 0.0, 0.0))
        if self._is_kept and (found < low - ROUNDING * size or found > high + ROUNDING * size):
            raise UserError(
                f"{self._name} has {found:g} in _cumulative_rewards[{agent!r}], but that player's `rewards` since its "
                f"last move add up to {max(low, high, key=abs):g}. Begin each move with "
                "`self._cumulative_rewards[self.agent_selection] = 0` and `self._clear_rewards()`, put every reward "
                "into `self.rewards`, and end each move with `self._accumulate_rewards()`."
            )

    def _numbers(self, rewards: Mapping[Hashable, Any]) -> dict[Hashable, float]:
        by_agent = mistakes.as_dict(rewards, "the rewards by agent", self._name)
        return {agent: mistakes.as_number(reward, "a reward", self._name) for agent, reward in by_agent.items()}

"""A hook agent's memory of recent steps. Those of each agent in the game are kept apart."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agents.hooks.states import copied, stacked
from brains.errors import UserError

TransitionArrays = tuple[Any, np.ndarray, np.ndarray, Any, np.ndarray]  # S, A, R, Snext, dones; [N, ...] each


@dataclass(frozen=True, slots=True, eq=False)
class Transition:
    """One step of one agent. It unpacks to its first five fields."""

    state: Any
    action: Any
    reward: float
    next_state: Any
    done: bool  # the episode ended here, for any reason
    truncated: bool = False  # by a time limit, or at the end of the round

    def __iter__(self) -> Iterator[Any]:
        return iter((self.state, self.action, self.reward, self.next_state, self.done))


class Transitions:
    """The last `size` transitions of each agent, or all of them if it is -1.

    Inside a hook, `get`, `reset` and `len` concern the agent that the hook is called for, so that an algorithm
    written for one agent serves many. Elsewhere they concern all agents. `sample` always draws from all.
    """

    def __init__(self, size: int = 1) -> None:
        if not isinstance(size, int | np.integer) or size < -1:
            raise UserError(f"transitions must be a Transitions, or how many to keep (-1 for all), not {size!r}.")
        self.size = int(size)
        self.slot: int | None = None  # the agent whose hook is running
        self.rng = np.random.default_rng(0)  # an agent puts its own here
        self.last_dones = np.zeros(0, bool)  # those of the last `get`
        self._by_slot: dict[int, deque[Transition]] = {}

    def add(self, transition: Transition) -> None:
        state, action, reward, next_state, done = transition
        if (slot := self.slot or 0) not in self._by_slot:
            self._by_slot[slot] = deque(maxlen=None if self.size < 0 else self.size)
        self._by_slot[slot].append(Transition(copied(state), copied(action), reward, copied(next_state), done))

    def end_episode(self) -> None:
        """The agent's episode was cut after its last transition."""
        if kept := self._by_slot.get(self.slot or 0):
            kept[-1] = replace(kept[-1], done=True)

    def get(self) -> TransitionArrays:
        """Oldest first, and agent after agent. Where another agent's steps follow, `dones` is true as well."""
        histories = [kept for kept in self._in_view() if kept]
        batch = _batch([transition for kept in histories for transition in kept])
        batch[-1][np.cumsum([len(kept) for kept in histories[:-1]], dtype=int) - 1] = True
        self.last_dones = batch[-1].copy()
        return batch

    def sample(self, n: int) -> TransitionArrays:
        """`n` different transitions at random, or all if there are fewer."""
        histories = list(self._by_slot.values())
        starts = np.cumsum([0, *map(len, histories)])  # [agents + 1]
        picks = self.rng.choice(starts[-1], min(n, starts[-1]), replace=False)  # [n]
        agents = starts.searchsorted(picks, side="right") - 1
        return _batch([histories[agent][row] for agent, row in zip(agents, picks - starts[agents], strict=True)])

    def reset(self) -> None:
        """Forget what `get` gives."""
        for kept in self._in_view():
            kept.clear()

    def __len__(self) -> int:
        return sum(map(len, self._in_view()))

    def _in_view(self) -> list[deque[Transition]]:
        if self.slot is None:
            return [self._by_slot[slot] for slot in sorted(self._by_slot)]
        return [self._by_slot.get(self.slot, deque())]


def _batch(transitions: Sequence[Transition]) -> TransitionArrays:
    states, actions, rewards, next_states, dones = zip(*transitions, strict=True) if transitions else [()] * 5
    return stacked(states), np.array(actions), np.array(rewards, float), stacked(next_states), np.array(dones, bool)

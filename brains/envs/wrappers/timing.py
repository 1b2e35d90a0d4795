"""The environments behind the two wrappers that change when agents decide and when their episodes end."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from brains.envs.base import DECIDES, TRUNCATED, Env, Rows, Tick
from brains.envs.wrappers.base import Wrapped, Wrapper

_REWARDS = ("rewards", "raw_rewards", "group_rewards", "raw_group_rewards")  # the lists of `Rows` that add up


class TimeLimited(Wrapped):
    """Truncates episodes after `limit` decisions.

    No game can be told to restart one agent, so that agent begins its next episode where it stands. Once every agent
    has met the limit, the tick asks for a reset.
    """

    def __init__(self, env: Env, wrapper: Wrapper, limit: int) -> None:
        super().__init__(env, wrapper)
        self.limit = limit
        self.ages: dict[tuple[str, int], int] = {}  # by behaviour and id, the decisions in the game's own episode

    def forget(self) -> None:
        self.ages.clear()

    def outward(self, tick: Tick) -> Tick:
        tick = super().outward(tick)
        cuts = {name: self._age(name, rows) for name, rows in tick.rows.items()}
        if any(cuts.values()):
            tick.over |= all(name in self.hooks and age >= self.limit for (name, _), age in self.ages.items())
            tick.rows = {name: _cut(rows, cuts[name], tick.over) for name, rows in tick.rows.items()}
        return tick

    def _age(self, name: str, rows: Rows) -> list[int]:
        """Counts the decisions, and returns the rows that meet the limit."""
        cuts = []
        for row, (agent_id, status) in enumerate(zip(rows.ids, rows.status, strict=True)):
            age = self.ages.pop((name, agent_id), -1) + 1
            if status == DECIDES:
                self.ages[name, agent_id] = age
                if name in self.hooks and age and age % self.limit == 0:
                    cuts.append(row)
        return cuts


@dataclass(slots=True)
class Held:
    """An action that an agent is repeating, and what it has earned so far."""

    action: np.ndarray  # [width]
    plays: int = 1
    earned: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_REWARDS, 0.0))


class Repeating(Wrapped):
    """Plays each action `times` decisions in a row, or until the episode ends or a mask forbids it."""

    def __init__(self, env: Env, wrapper: Wrapper, times: int) -> None:
        super().__init__(env, wrapper)
        self.times = times
        self.held: dict[tuple[str, int], Held] = {}
        self.waiting: dict[str, list[int]] = {}  # by wrapped brain, the agents that the game wants an action from

    def forget(self) -> None:
        self.held.clear()

    def step(self, actions: Mapping[str, np.ndarray]) -> Tick:
        stats = []
        while True:
            full = self.env.step(self.inward(actions))
            tick = self.outward(full)
            stats += full.stats or []
            if tick.rows or tick.over or not full.rows:
                return Tick(tick.rows, tick.over, stats or None)
            actions = {}

    def inward(self, actions: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {**actions, **{name: self._fill(name, actions) for name in self.waiting}}

    def _fill(self, name: str, actions: Mapping[str, np.ndarray]) -> np.ndarray:
        """An action for each waiting agent: the one it holds, or else the next of the brain's."""
        fresh = iter(np.array(actions.get(name, ())))
        for agent_id in self.waiting[name]:
            if (name, agent_id) in self.held:
                self.held[name, agent_id].plays += 1
            else:
                self.held[name, agent_id] = Held(next(fresh))
        return np.array([self.held[name, agent_id].action for agent_id in self.waiting[name]])

    def outward(self, tick: Tick) -> Tick:
        """Hides the rows that repeat an action."""
        tick, self.waiting = super().outward(tick), {}
        shown = {
            name: self._due(name, rows, tick.over) if name in self.hooks else rows for name, rows in tick.rows.items()
        }
        return Tick({name: rows for name, rows in shown.items() if rows.ids}, tick.over, tick.stats)

    def _due(self, name: str, rows: Rows, over: bool) -> Rows:
        """The rows that the brain must see, each with the rewards of all its repeats."""
        due = []
        group_rewards = rows.group_rewards or [0.0] * len(rows.ids)
        columns = rows.rewards, rows.raw_rewards or rows.rewards, group_rewards, rows.raw_group_rewards or group_rewards
        summed: dict[str, Any] = dict(zip(_REWARDS, map(list, columns), strict=True))
        for row, (agent_id, status) in enumerate(zip(rows.ids, rows.status, strict=True)):
            if status == DECIDES:
                self.waiting.setdefault(name, []).append(agent_id)
            if held := self.held.get((name, agent_id)):
                for kind, rewards in summed.items():
                    rewards[row] = held.earned[kind] = held.earned[kind] + rewards[row]
                if status == DECIDES and not over and held.plays < self.times and self._allows(name, rows, row, held):
                    continue
                del self.held[name, agent_id]
            due.append(row)
        return _take(replace(rows, **summed), due)

    def _allows(self, name: str, rows: Rows, row: int, held: Held) -> bool:
        choices = zip(self.specs[name].actions.spans, held.action, strict=False)
        return rows.masks is None or all(rows.masks[row, span][int(choice)] for span, choice in choices)


def _cut(rows: Rows, cuts: list[int], over: bool) -> Rows:
    """The rows at `cuts` as truncated endings, each followed by the next first decision unless the game is `over`."""
    endings = [row for row, status in enumerate(rows.status) if status != DECIDES] + cuts
    deciding = [row for row, status in enumerate(rows.status) if status == DECIDES and not (over and row in cuts)]
    result = _take(rows, endings + deciding)
    result.status[len(endings) - len(cuts) : len(endings)] = [TRUNCATED] * len(cuts)
    for place, row in enumerate(deciding, len(endings)):
        if row in cuts:
            for kind in _REWARDS:
                if rewards := getattr(result, kind):
                    rewards[place] = 0.0
    return result


def _take(rows: Rows, chosen: list[int]) -> Rows:
    lists = {kind: getattr(rows, kind) for kind in ("ids", "status", "teams", "groups", "infos", *_REWARDS)}
    return Rows(
        sensors=tuple(array[chosen] for array in rows.sensors),
        masks=None if rows.masks is None else rows.masks[chosen],
        **{kind: values and [values[row] for row in chosen] for kind, values in lists.items()},
    )

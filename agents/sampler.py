"""Batches, drawn from a replay."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from agents.backend.nests import map_leaves
from agents.batch import Array, Batch
from agents.bounds import ValueBounds
from agents.curiosity import Curiosity
from agents.losses import n_step
from agents.mirror import Reflection
from agents.policy import Policy
from agents.replay.frames import FrameLayout
from agents.replay.ring import Replay
from agents.replay.view import View
from agents.schedule import Schedule
from agents.settings import Hyperparameters
from agents.windows import Windows

DRAW_BYTES = 2**19
REWARDS_TO_KNOW = 100
SHORTEST_STEP = 1e-6  # by which a team's reward is divided, for its rate


@dataclass(eq=False)
class BatchSampler:
    """A batch comes as a list of views: the plain one and, with a mirror, the mirrored one."""

    replay: Replay
    layout: FrameLayout
    windows: Windows
    policy: Policy
    hyperparameters: Hyperparameters
    schedule: Schedule
    bounds: ValueBounds
    curiosity: Curiosity | None
    rng: np.random.Generator
    reflection: Reflection | None

    def __post_init__(self) -> None:
        # For small frames, drawing costs a third of an update, and hardly more for several batches than for one.
        # But priorities and bonuses go stale while a batch waits.
        most = 1 if self.layout.recurrent or self.curiosity else 4 if self.replay.priority_exponent is not None else 16
        self._together = min(max(DRAW_BYTES // (self.hyperparameters.batch_size * self.layout.dtype.itemsize), 1), most)
        self.waiting: list[tuple] = []
        self._expects_more = False
        self.views = [View(self.replay, self.layout)]
        if self.reflection:
            self.views.append(View(self.replay, self.layout, self.reflection))

    def next_batch(self, together: int | None = None) -> tuple[np.ndarray | None, list]:
        """The weights [B] and views of the next of some batches that are drawn `together`. `prioritize` must follow."""
        if not self.waiting:
            self._draw(together or self._together)
        (self._items, self._priorities, self._drawn_at), self._share, (weights, *views) = self.waiting.pop()
        self._expects_more = together is None
        return weights, views

    def draw_ahead(self) -> None:
        """While a batch of the usual series is learned from, have the next ready, by the priorities as they stand."""
        if self._expects_more and not self.waiting:
            self._draw(self._together)

    def _draw(self, count: int) -> None:
        items, *drawn = self.sample(self.hyperparameters.batch_size * count, learn=True)
        draw = items, np.empty(len(items)), self.replay.written
        shares = [slice(start, None, count) for start in range(count)]  # draws come sorted, so deal them out
        self.waiting = [(draw, share, map_leaves(itemgetter(share), drawn) if count > 1 else drawn) for share in shares]

    def prioritize(self, errors: np.ndarray) -> None:
        """Take the last batch's errors [B]. Replay gets them once no batch of that draw is left."""
        self._priorities[self._share], self._expects_more = errors, False
        if self.replay.priority_exponent is not None and self._share.start == 0:
            self.replay.update_priorities(self._items, self._priorities, self._drawn_at)

    def sample(self, count: int, learn: bool = False) -> tuple:
        """The rows [count] of some items, their weights, and then the views. With `learn`, curiosity learns of them."""
        replay, windows = self.replay, self.windows
        items, weights = replay.sample(self.rng, count, self.schedule.importance_exponent)
        barred = "explored" if getattr(self.hyperparameters, "cut_at_exploration", False) else None
        rows, real = replay.window(items, windows.trace + windows.n_step - 1, barred)
        rewards = windows.rewards(replay.frames["reward"][rows[1:]]) * real
        if self.curiosity:
            durations = self._durations(rows[1:][real])
            rewards[real] += self._bonus(rows[1:][real], learn) * durations
            self.bounds.see(np.array([(rewards[real] / np.maximum(durations, SHORTEST_STEP)).max()]))
        return items, weights, *map(self._batch_of(rows, rewards, np.add.reduce(real, axis=0)), self.views)

    def _durations(self, rows: np.ndarray) -> np.ndarray:
        """Of the steps into these frames, in decisions."""
        return np.ones(rows.shape, np.float32)

    def _bonus(self, rows: np.ndarray, learn: bool) -> np.ndarray:
        assert self.curiosity
        return self.curiosity.bonus([self.replay.read(name, rows) for name in self.layout.sensor_fields], learn)

    def _batch_of(self, rows: np.ndarray, rewards: np.ndarray, lengths: np.ndarray) -> Callable[[View], Any]:
        """What makes a batch of the windows in rows [1 + steps, B], from either view."""
        returns, discounts = self._n_step(rows, rewards)
        return partial(self._batch, rows[0], rows[1], rows[-1], returns[0], discounts[0])

    def _n_step(self, rows: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The returns and discounts [T, B] of the steps in rows [T + n, B]."""
        discounts = np.where(rows[1:] != rows[:-1], self._discounts(rows[1:]), 1)
        return n_step(rewards[: len(discounts)], discounts, self.windows.n_step)

    def _discounts(self, rows: np.ndarray) -> np.ndarray:
        """Of the steps into these frames."""
        return ~self.replay.frames["terminal"][rows] * np.float32(self.windows.gamma)

    def _batch(
        self, starts: np.ndarray, acted: np.ndarray, ends: np.ndarray, r_t: Array, discount_t: Array, view: View
    ) -> Batch:
        """The rows [B] are of the frames where the steps start, that hold their actions, and where they end."""
        mask_tm1, mask_t = (self.policy.encode_masks(view.masks(rows)) for rows in (starts, ends))
        s_tm1, a_tm1, s_t = view.sensors(starts), self.policy.encode(view.actions(acted)), view.sensors(ends)
        return Batch(s_tm1, mask_tm1, a_tm1, r_t, discount_t, s_t, mask_t, self._limits(len(r_t)))

    @property
    def knows_bounds(self) -> bool:
        """Weights from elsewhere have learned from rewards that it may not have seen yet."""
        return not self.bounds.borrowed or self.bounds.rewarded_steps >= REWARDS_TO_KNOW

    def _limits(self, count: int) -> Any:
        if self.hyperparameters.clip_targets and self.knows_bounds:
            return tuple([np.full(count, limit, np.float32) for limit in self.bounds.limits])

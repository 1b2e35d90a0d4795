"""From a replay buffer's items to the batches that a loss takes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from agents.compile.nests import Array
from agents.losses import n_step
from agents.replay.batch import Batch
from agents.replay.bounds import ValueBounds
from agents.replay.frames import FrameLayout
from agents.replay.mirror import Reflection
from agents.replay.ring import Replay
from agents.replay.view import View
from agents.replay.windows import Windows

SHORTEST_STEP = 1e-6  # by which a team's reward is divided, for its rate

# Takes each sensor's observations [N, *shape], and whether to learn from them. Returns a reward [N] for reaching each.
Bonus = Callable[[Sequence[np.ndarray], bool], np.ndarray]


class ActionCoding(Protocol):
    """How a loss takes the actions and masks that were played. A policy knows that."""

    def encode(self, actions: np.ndarray) -> np.ndarray: ...
    def encode_masks(self, masks: np.ndarray | None) -> np.ndarray | None: ...


class Sample(NamedTuple):
    items: np.ndarray  # [B] their rows in the replay
    weights: np.ndarray | None  # [B] their importance weights, if there are priorities
    views: list  # the plain batch and, with a mirror, the mirrored one


@dataclass(eq=False)
class Sampler:
    """Its batches are of n-step windows."""

    replay: Replay
    layout: FrameLayout
    windows: Windows
    coding: ActionCoding
    reflection: Reflection | None
    bounds: ValueBounds
    bonus: Bonus | None
    rng: np.random.Generator
    unpadded: Collection[int] = ()  # as a `View` takes them

    def __post_init__(self) -> None:
        self.views = [View(self.replay, self.layout, None, self.unpadded)]
        if self.reflection:
            self.views.append(View(self.replay, self.layout, self.reflection, self.unpadded))

    def sample(self, count: int, beta: float = 1.0, learn: bool = False) -> Sample:
        """Draw `count` items. With `learn`, the curiosity bonus learns from them."""
        replay, windows = self.replay, self.windows
        items, weights = replay.sample(self.rng, count, beta)
        barred = "explored" if windows.cut_at_exploration else None
        rows, real = replay.window(items, windows.trace + windows.n_step - 1, barred)
        rewards = windows.rewards(replay.frames["reward"][rows[1:]]) * real
        if self.bonus:
            reached = rows[1:][real]
            durations = self._durations(reached)
            rewards[real] += self.bonus_of(reached, learn) * durations
            self.bounds.see(np.array([(rewards[real] / np.maximum(durations, SHORTEST_STEP)).max()]))
        batch_of = self._batch_of(rows, rewards, np.add.reduce(real, axis=0))
        return Sample(items, weights, [batch_of(view) for view in self.views])

    def bonus_of(self, rows: np.ndarray, learn: bool) -> np.ndarray:  # [N] -> [N]
        assert self.bonus
        return self.bonus([self.replay.read(name, rows) for name in self.layout.sensor_fields], learn)

    def steps(
        self, starts: np.ndarray, acted: np.ndarray, ends: np.ndarray, r_t: Array, discount_t: Array, view: View
    ) -> Batch:
        """The rows [B] are of the frames where the steps start, that hold their actions, and where they end."""
        mask_tm1, mask_t = (self.coding.encode_masks(view.masks(rows)) for rows in (starts, ends))
        s_tm1, a_tm1, s_t = view.sensors(starts), self.coding.encode(view.actions(acted)), view.sensors(ends)
        batch = Batch(s_tm1, mask_tm1, a_tm1, r_t, discount_t, s_t, mask_t, self.bounds.for_batch(len(r_t)))
        return batch._replace(s_next=view.sensors(acted)) if self.windows.with_next else batch

    def _batch_of(self, rows: np.ndarray, rewards: np.ndarray, lengths: np.ndarray) -> Callable[[View], Any]:
        """What makes a batch of the windows in rows [1 + steps, B], from either view."""
        returns, discounts = self._n_step(rows, rewards)
        return partial(self.steps, rows[0], rows[1], rows[-1], returns[0], discounts[0])

    def _n_step(self, rows: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The returns and discounts [T, B] of the steps in rows [T + n, B]."""
        discounts = np.where(rows[1:] != rows[:-1], self._discounts(rows[1:]), 1)
        return n_step(rewards[: len(discounts)], discounts, self.windows.n_step)

    def _durations(self, rows: np.ndarray) -> np.ndarray:
        """The durations of the steps into these frames, in decisions."""
        return np.ones(rows.shape, np.float32)

    def _discounts(self, rows: np.ndarray) -> np.ndarray:
        """The discounts of the steps into these frames."""
        return ~self.replay.frames["terminal"][rows] * np.float32(self.windows.gamma)

"""The replay buffer as an agent uses it: chunks go in, batches come out, and their errors go back as priorities."""

from collections.abc import Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from agents.compile.nests import map_leaves
from agents.replay.sampler import Sampler
from agents.replay.writer import Chunk

DRAW_BYTES = 2**19  # of frames, up to which several batches are drawn at once


class Buffer:
    """Its items are the steps of single agents. `coin` orders the views of a mirrored batch."""

    of_teams = False

    def __init__(self, sampler: Sampler, batch_size: int, coin: np.random.Generator) -> None:
        self.sampler, self.coin = sampler, coin
        self.replay = sampler.replay  # the agents' frames
        self.bounds = sampler.bounds
        self._batch_size = batch_size
        self._drawn: list[tuple] = []  # batches that wait
        self._expects_more = False
        # For small frames, drawing costs a third of an update, and hardly more for several batches than for one.
        # But priorities and bonuses go stale while a batch waits.
        most = 16 if self.replay.priority_exponent is None else 4
        most = 1 if sampler.layout.recurrent or sampler.bonus else most
        self._together = min(max(DRAW_BYTES // (batch_size * sampler.layout.dtype.itemsize), 1), most)

    @property
    def items(self) -> int:
        """The number of items that can be sampled."""
        return self.sampler.replay.items

    def add(self, chunks: Sequence[Chunk], source: Hashable) -> int:
        """Store the chunks of one actor. Returns the number of new items."""
        inserted = 0
        for chunk in chunks:
            if chunk.members is None:
                self.bounds.see(self._add_frames(chunk, source), bool(chunk.frames["terminal"][-1]))
                inserted += len(chunk.items)
        return inserted

    def _add_frames(self, chunk: Chunk, source: Hashable) -> np.ndarray:
        """Store an agent's frames [K], and return the rewards [K] that are learned from."""
        has_bonus, rewards = bool(self.sampler.bonus), self.sampler.windows.rewards(chunk.frames["reward"])
        # An actor knows no bonus, so its priorities would hide just the frames that are new.
        priorities = None if has_bonus else chunk.priorities
        self.replay.add((source, chunk.slot), chunk.position == 0, chunk.frames, chunk.items, priorities)
        self.bounds.count(len(rewards) if has_bonus else int(np.count_nonzero(rewards)), len(rewards))
        return rewards

    def forget(self, before: int) -> None:
        """The frames with lower serial numbers are of other rewards. Drop them, and what the bounds have from them."""
        stored = self.stored_rewards()
        self._forget(before)
        self.forget_drawn()
        rewards, ends = self.stored_rewards()
        self.bounds.renew(*(column[: len(column) - len(rewards)] for column in stored))
        self.bounds.see(rewards[~ends])
        for last in np.unique(rewards[ends]):
            self.bounds.see(last[None], ends=True)
        self.bounds.count(0, self.replay.stored)

    def stored_rewards(self) -> tuple[np.ndarray, np.ndarray]:
        """The stored rewards [N] that the bounds go by, the oldest first, and whether each terminated an episode."""
        replay = self.sampler.replay
        rows = np.arange(replay.written - replay.stored, replay.written) % replay.capacity
        return self._rewards(replay.frames, rows), replay.frames["terminal"][rows]

    def _forget(self, before: int) -> None:
        self.replay.forget(before)

    def _rewards(self, frames: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return self.sampler.windows.rewards(frames["reward"][rows])

    def next_batch(self, beta: float, alone: bool = False) -> tuple[np.ndarray | None, list]:
        """Importance weights [B] and views. `prioritize` must follow. With `alone`, no later batch is drawn ahead."""
        if not self._drawn:
            self._draw(1 if alone else self._together, beta)
        (self._items, self._priorities, self._drawn_at), self._share, (weights, views) = self._drawn.pop()
        self._expects_more = not alone
        return weights, views

    def draw_ahead(self, beta: float) -> None:
        """Draw the next batch while the GPU learns from the current one. It uses the priorities as they are now."""
        if self._expects_more and not self._drawn:
            self._draw(self._together, beta)

    def forget_drawn(self) -> None:
        self._drawn = []

    def _draw(self, count: int, beta: float) -> None:
        items, *drawn = self.sampler.sample(self._batch_size * count, beta, learn=True)
        draw = items, np.empty(len(items)), self.sampler.replay.written
        shares = [slice(start, None, count) for start in range(count)]  # draws come sorted, so deal them out
        self._drawn = [(draw, share, map_leaves(itemgetter(share), drawn) if count > 1 else drawn) for share in shares]

    def prioritize(self, errors: np.ndarray) -> None:
        """Take the last batch's errors [B]. They become priorities once no batch of that draw is left."""
        self._priorities[self._share], self._expects_more = errors, False
        if self.replay.priority_exponent is not None and self._share.start == 0:
            self.sampler.replay.update_priorities(self._items, self._priorities, self._drawn_at)

    def state_dict(self, with_replay: bool) -> dict[str, Any]:
        return {
            "replay": self.replay.state_dict() if with_replay else None,
            "bounds": self.bounds.state_dict(),
            "generators": [rng.bit_generator.state for rng in (self.sampler.rng, self.coin)],
            "team_credit": self.of_teams,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.sampler.rng.bit_generator.state, self.coin.bit_generator.state = state["generators"]
        self.forget_drawn()
        self.bounds.load_state_dict(state["bounds"])
        if state["replay"]:
            self.replay.load_state_dict(state["replay"])
        if not state["bounds"]["strength"]:  # so the stored bounds tell nothing of the game's rewards
            self.bounds.see(self.sampler.windows.rewards(self.replay.frames["reward"][: len(self.replay)]))

"""Team credit by value decomposition (Sunehag et al. 2018): the sum of the members' values learns the team's return."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from agents.replay.team_ring import TeamReplay
from agents.replay.view import View
from agents.sampler import BatchSampler
from agents.sequences import SequenceSampler

ROUND_TO = 32  # rows of members, so that batches have few shapes for the backend to record


class TeamSampler(BatchSampler):
    """Its items are steps of teams. A batch has their returns, their members' frames, and who adds up to what."""

    replay: TeamReplay

    def __init__(self, bodies: BatchSampler) -> None:
        parts = {each.name: getattr(bodies, each.name) for each in fields(bodies)}
        parts["replay"] = TeamReplay(bodies.replay)
        super().__init__(**parts)
        self._bodies, self.views, self._together = bodies, bodies.views, 1

    def _bonus(self, rows: np.ndarray, learn: bool) -> np.ndarray:
        """The members' mean."""
        members = self.replay.members[rows]  # [N, M]
        bonus, present = np.zeros(members.shape, np.float32), members >= 0
        if present.any():
            bonus[present] = self._bodies._bonus(members[present], learn)
        return bonus.sum(axis=1) / np.maximum(present.sum(axis=1), 1)

    def _durations(self, rows: np.ndarray) -> np.ndarray:
        return self.replay.frames["duration"][rows]

    def _discounts(self, rows: np.ndarray) -> np.ndarray:
        """A team's end needs no 0, as no member is left to be valued."""
        return self.windows.gamma ** self._durations(rows)

    def _batch_of(self, rows: np.ndarray, rewards: np.ndarray, lengths: np.ndarray) -> Callable[[View], Any]:
        n, steps = self.windows.n_step, min(self.windows.trace, int(lengths.max()))
        returns, discounts = self._n_step(rows[: steps + n], rewards)
        members = self.replay.members[rows[: steps + n]]  # [T + n, B, M]; a window that has ended repeats its last
        batch_of = (self._sequences if self.layout.recurrent else self._steps)(members, steps, lengths)
        if not self.layout.recurrent:
            returns, discounts = returns[0], discounts[0]
        limits = self._limits(len(lengths))
        return lambda view: batch_of(view)._replace(r_t=returns, discount_t=discounts, bounds=limits)

    def _steps(self, members: np.ndarray, steps: int, lengths: np.ndarray) -> Callable[[View], Any]:
        """Row i of the batch has the ith member that starts a step, and the ith that is there as one ends."""
        sides, replay = members[[0, -1]], self._bodies.replay  # [2, B, M]
        present = sides >= 0
        size = -(-present.sum(axis=(1, 2)).max() // ROUND_TO) * ROUND_TO
        rows = np.full((2, size), sides[0, 0, 0])
        for own, side, mask in zip(rows, sides, present, strict=True):
            own[: mask.sum()] = side[mask]
        tm1, t = np.where(present, present.reshape(2, -1).cumsum(axis=1).reshape(sides.shape) - 1, size)
        batch_of = partial(self._bodies._batch, rows[0], replay.future(rows[0], 1)[1], rows[1], lengths, lengths)
        return lambda view: batch_of(view)._replace(members_tm1=tm1, members_t=t)

    def _sequences(self, members: np.ndarray, steps: int, lengths: np.ndarray) -> Callable[[View], Any]:
        """Each life that has a part in a team's window is one of C sequences, from its first frame there."""
        assert isinstance(self._bodies, SequenceSampler)
        replay, n, present = self._bodies.replay, self.windows.n_step, members >= 0
        # A frame may be in several windows. Its key tells which is meant.
        keys = members + replay.capacity * np.arange(len(lengths))[:, None]  # [T + n, B, M]
        known = np.unique(keys[present])
        rows = known % replay.capacity
        before = known - rows + replay.history(rows, 1)[0][0]
        starts = (before == known) | ~np.isin(before, known)
        walks = replay.future(rows[starts], len(members) - 1)  # [T + n, C]
        real = (walks[1:] != walks[:-1]).sum(axis=0).clip(max=lengths.max())  # [C]
        walks = np.take_along_axis(walks, np.minimum(np.arange(len(walks))[:, None], real), axis=0)
        count, longest = len(real), int(real.max())
        batch_of = self._bodies.sequences(walks, np.zeros(walks[1:].shape, np.float32), real, longest)
        found, first = np.unique(walks + (known - rows)[starts], return_index=True)
        places = first.take(found.searchsorted(keys), mode="clip")  # in the flat [T + n, C]
        starting = present[:steps] & (np.arange(steps)[:, None] < lengths)[..., None]
        tm1 = np.where(starting, places[:steps], min(self.windows.trace, longest) * count)
        t = np.where(present[n:], places[n:], (longest + 1) * count)

        def with_teams(view: View) -> Any:
            ends = np.arange(longest + 1)[:, None].repeat(count, axis=1)  # any frame may end a team's step
            return batch_of(view)._replace(
                ends=ends,
                mask_t=self.policy.encode_masks(view.masks(walks[: longest + 1])),
                members_tm1=tm1.reshape(-1, tm1.shape[2]),
                members_t=t.reshape(-1, t.shape[2]),
                team_lengths=lengths,
            )

        return with_teams

"""Batches whose items are the steps of teams. They hold a team's return, and a row for each of its members."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from agents.replay.sampler import Sampler
from agents.replay.sequences import SequenceSampler
from agents.replay.team_ring import TeamReplay
from agents.replay.view import View

ROUND_TO = 32  # rows of members, so that batches have few shapes to trace


class TeamSampler(Sampler):
    """Draws from an index of teams, and has the sampler of their `members` read the frames.

    In the shapes, B counts teams' windows, M the places in a team, and T the steps that are trained on.
    """

    replay: TeamReplay

    def __init__(self, members: Sampler) -> None:
        shared = {field.name: getattr(members, field.name) for field in fields(members)}
        super().__init__(**shared | {"replay": TeamReplay(members.replay)})  # type: ignore[arg-type]
        self.members, self.views = members, members.views

    def bonus_of(self, rows: np.ndarray, learn: bool) -> np.ndarray:
        """The mean of the members' bonuses."""
        members = self.replay.members[rows]  # [N, M]
        bonus, present = np.zeros(members.shape, np.float32), members >= 0
        if present.any():
            bonus[present] = self.members.bonus_of(members[present], learn)
        return bonus.sum(axis=1) / np.maximum(present.sum(axis=1), 1)

    def _durations(self, rows: np.ndarray) -> np.ndarray:
        return self.replay.frames["duration"][rows]

    def _discounts(self, rows: np.ndarray) -> np.ndarray:
        """A team's end needs no 0, as no member is left to be valued."""
        return self.windows.gamma ** self._durations(rows)

    def _batch_of(self, rows: np.ndarray, rewards: np.ndarray, lengths: np.ndarray) -> Callable[[View], Any]:
        steps = min(self.windows.trace, int(lengths.max()))
        rows = rows[: steps + self.windows.n_step]  # [T + n, B]; a window that has ended repeats its last
        returns, discounts = self._n_step(rows, rewards)
        members = self.replay.members[rows]  # [T + n, B, M]
        if isinstance(self.members, SequenceSampler):
            batch_of = self._sequences(self.members, members, steps, lengths)
        else:
            batch_of, returns, discounts = self._steps(members[0], members[-1]), returns[0], discounts[0]
        bounds = self.bounds.for_batch(len(lengths))
        return lambda view: batch_of(view)._replace(r_t=returns, discount_t=discounts, bounds=bounds)

    def _steps(self, starting: np.ndarray, ending: np.ndarray) -> Callable[[View], Any]:
        """Row i of the batch has the ith of the members [B, M] that start a step, and the ith that end one."""
        most = max((starting >= 0).sum(), (ending >= 0).sum())
        size, filler = -(-most // ROUND_TO) * ROUND_TO, starting[0, 0]
        starts, members_tm1 = _packed(starting, size, filler)
        ends, members_t = _packed(ending, size, filler)
        acted, unused = self.members.replay.future(starts, 1)[1], np.zeros(0)

        def batch_of(view: View) -> Any:
            batch = self.members.steps(starts, acted, ends, unused, unused, view)
            return batch._replace(members_tm1=members_tm1, members_t=members_t)

        return batch_of

    def _sequences(
        self, sampler: SequenceSampler, members: np.ndarray, steps: int, lengths: np.ndarray
    ) -> Callable[[View], Any]:
        """Each episode that has a part in a team's window is one of C sequences, from its first frame there."""
        replay, present = sampler.replay, members >= 0

        # A frame may be in several windows, so its key is its row plus the capacity times the window's number.
        keys = members + replay.capacity * np.arange(len(lengths))[:, None]  # [T + n, B, M]
        known = np.unique(keys[present])
        rows = known % replay.capacity
        offsets = known - rows

        # A sequence starts at each frame whose predecessor is not in the same window.
        predecessors = offsets + replay.history(rows, 1)[0][0]
        starts = (predecessors == known) | ~np.isin(predecessors, known)
        walks = replay.future(rows[starts], len(members) - 1)  # [T + n, C]
        real = (walks[1:] != walks[:-1]).sum(axis=0).clip(max=lengths.max())  # [C] steps
        walks = np.take_along_axis(walks, np.minimum(np.arange(len(walks))[:, None], real), axis=0)
        count, longest = len(real), int(real.max())
        sequences_of = sampler.sequences(walks, np.zeros(walks[1:].shape, np.float32), real, longest)

        # Where each member's frame lies in the flat [T + n, C]. One past the last place stands for nobody.
        walked_keys, first_places = np.unique(walks + offsets[starts], return_index=True)
        places = first_places.take(walked_keys.searchsorted(keys), mode="clip")  # [T + n, B, M]
        starting = present[:steps] & (np.arange(steps)[:, None] < lengths)[..., None]
        members_tm1 = np.where(starting, places[:steps], min(self.windows.trace, longest) * count)
        members_t = np.where(present[self.windows.n_step :], places[self.windows.n_step :], (longest + 1) * count)
        ends = np.arange(longest + 1)[:, None].repeat(count, axis=1)  # any frame may end a team's step

        def batch_of(view: View) -> Any:
            return sequences_of(view)._replace(
                ends=ends,
                mask_t=self.coding.encode_masks(view.masks(walks[: longest + 1])),
                members_tm1=members_tm1.reshape(-1, members.shape[2]),
                members_t=members_t.reshape(-1, members.shape[2]),
                team_lengths=lengths,
            )

        return batch_of


def _packed(members: np.ndarray, size: int, filler: int) -> tuple[np.ndarray, np.ndarray]:
    """The frames [size] of those members [B, M] that are there, and each one's place [B, M] among them, or `size`."""
    present = members >= 0
    rows = np.full(size, filler)
    rows[: present.sum()] = members[present]
    return rows, np.where(present, present.cumsum().reshape(members.shape) - 1, size)

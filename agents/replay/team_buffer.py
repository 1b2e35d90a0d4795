"""Team credit by value decomposition (Sunehag et al. 2018): the sum of the members' values learns the team's return."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agents.replay.bounds import ValueBounds
from agents.replay.buffer import Buffer
from agents.replay.ring import Replay
from agents.replay.sampler import SHORTEST_STEP, Sampler
from agents.replay.team_sampler import TeamSampler
from agents.replay.team_writer import TEAM_FRAME
from agents.replay.writer import Chunk, first_steps


class TeamBuffer(Buffer):
    """Its items are the steps of teams. The members' frames are kept as ever, and the teams are an index into them."""

    of_teams = True
    sampler: TeamSampler

    def __init__(self, members: Sampler, batch_size: int, coin: np.random.Generator) -> None:
        super().__init__(members, batch_size, coin)
        self.sampler, self._together = TeamSampler(members), 1

    def add(self, chunks: Sequence[Chunk], source: Hashable) -> int:
        inserted = 0
        for chunk in chunks:
            if chunk.members is None:
                self._add_frames(chunk, source)
            else:
                self.bounds.see(self._rewards(chunk.frames, slice(None)), bool(chunk.frames["terminal"][-1]))
                inserted += len(chunk.items)
            self.sampler.replay.take_in(source, chunk)
        return inserted

    def _rewards(self, frames: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """A team's rewards are rates, as its steps differ in length."""
        return super()._rewards(frames, rows) / frames["duration"][rows].clip(min=SHORTEST_STEP)

    def _forget(self, before: int) -> None:
        super()._forget(before)
        self.sampler.replay.forget_members(before)

    def state_dict(self, with_replay: bool) -> dict[str, Any]:
        state = super().state_dict(with_replay)
        if with_replay:
            state["replay"]["teams"] = self.sampler.replay.state_dict()
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if state["replay"] and state["team_credit"]:
            self.sampler.replay.load_state_dict(state["replay"]["teams"])


def example_batch(like: Sampler, count: int) -> Any:
    """A batch of `count` steps of a made-up team of two, to try a loss on. Nothing of `like` changes."""
    frames, team_frames = np.zeros(3, like.layout.dtype), np.zeros(3, TEAM_FRAME)
    frames["first"][0] = frames["terminal"][-1] = team_frames["terminal"][-1] = True
    team_frames["duration"] = 1
    if like.layout.masked:
        frames["mask"] = True
    items, members = first_steps(0, 3, like.windows.period), np.array([[6, 3], [5, 2], [0, 0]])
    chunks = [Chunk(slot, 0, True, frames, items, None, None) for slot in range(2)]
    chunks.append(Chunk(0, 0, True, team_frames, items, None, None, members))

    rng = np.random.default_rng(0)
    scratch = replace(like, replay=Replay(like.layout.dtype, 16), bounds=ValueBounds(0), bonus=None, rng=rng)
    buffer = TeamBuffer(scratch, count, rng)
    buffer.add(chunks, None)
    return buffer.sampler.sample(count).views[0]

"""The episodes of teams, as an index into the replay buffer that holds their members' frames."""

import logging
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from agents.replay.ring import Replay
from agents.replay.team_writer import TEAM_FRAME
from agents.replay.writer import Chunk

log = logging.getLogger(__name__)

SWEEPS = 64  # for each turn of the members' ring


class TeamReplay(Replay):
    """A team's frame names one frame of each member: that of its latest decision. `agents` holds those frames."""

    def __init__(self, agents: Replay) -> None:
        super().__init__(TEAM_FRAME, agents.capacity, agents.priority_exponent, recency=agents.recency)
        self.members = np.full((self.capacity, 1), -1, np.int32)  # rows of `agents`, or -1; as wide as any team was
        self._agents = agents
        self._floor = 0  # the members' frames with lower serial numbers are overwritten, or soon will be
        self._recent: dict[Hashable, deque[int]] = defaultdict(deque)  # by source, the serial numbers of its frames
        self._warned = False

    def take_in(self, source: Hashable, chunk: Chunk) -> None:
        """Take each chunk of an actor in turn: a team's, or a member's that `agents` has just taken."""
        recent, written = self._recent[source], self._agents.written
        if chunk.members is None:
            recent.extend(range(written - len(chunk.frames), written))
            if written - self.capacity > self._floor:
                self._sweep(written - self.capacity + self.capacity // SWEEPS)
            return
        present = chunk.members > 0  # [K, M]
        serials = np.full(present.shape, written)
        serials[present] = [recent[-back] if back <= len(recent) else -1 for back in chunk.members[present].tolist()]
        self.add((source, chunk.slot), chunk.position == 0, chunk.frames, chunk.items)
        rows = np.arange(self.written - len(serials), self.written) % self.capacity
        self.frames["oldest"][rows] = serials.min(axis=1, initial=written)
        self._widen(width := present.shape[1])
        self.members[rows, :width], self.members[rows, width:] = np.where(present, serials % self.capacity, -1), -1
        rows = np.append(rows, self._previous[rows[0]])
        if len(late := rows[self.frames["oldest"][rows] < self._floor]):
            self.drop(late)
            if not self.items and not self._warned:
                self._warned = True
                log.warning(
                    "The replay buffer is too small to hold all the members of a team. Raise "
                    "hyperparameters.buffer_size."
                )

    def forget_members(self, before: int) -> None:
        """Forget the teams' frames up to the last that names a member's frame with a lower serial number."""
        outdated = np.flatnonzero(self.frames["oldest"][: len(self)] < before)
        self.forget(int(self.serials(outdated).max(initial=-1)) + 1)

    def _sweep(self, floor: int) -> None:
        oldest = self.frames["oldest"][: len(self)]
        self.drop(np.flatnonzero((self._floor <= oldest) & (oldest < floor)))
        self._floor = floor
        for recent in self._recent.values():
            while recent and recent[0] < floor:
                recent.popleft()

    def _widen(self, width: int) -> None:
        if (more := width - self.members.shape[1]) > 0:
            self.members = np.pad(self.members, ((0, 0), (0, more)), constant_values=-1)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"members": self.members[: len(self)], "floor": self._floor}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if state["members"].max(initial=0) >= self.capacity:
            raise ValueError("its teams have members outside its replay buffer")
        self._widen(state["members"].shape[1])
        self.members[: len(self)], self._floor = state["members"], state["floor"]

"""Follows who plays in which team, and writes each team's episode beside those of its members."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from agents.replay.writer import Chunk, TrajectoryWriter, first_steps
from brains.steps import Action, Experience, States

# A team has a frame for each tick on which a member decides, and one as the last members end. As for an agent, it holds
# the step that led there. `duration` is the share of the members that completed a step in it. `TeamReplay` fills in
# `oldest`.
TEAM_FRAME = np.dtype(
    [("reward", np.float32), ("duration", np.float32), ("explored", bool), ("terminal", bool), ("oldest", np.int64)],
    align=True,
)


@dataclass(slots=True, eq=False)
class _Frame:
    """Stands for a member's frame, which the trajectory writer may still hold back."""

    number: int = -1  # counts the frames that were handed on
    answered: bool = False  # the decision on it has had its outcome
    complete: bool = False  # it was handed on, and so was the next, which holds its action


@dataclass(slots=True, eq=False)
class _Member:
    team: "_Team"
    age: int
    earned: float  # the group's reward so far, as far as its own rows tell
    reliable: bool  # `earned` is known to count from the same moment as the team's
    held: deque[_Frame] = field(default_factory=lambda: deque([_Frame()]))
    decided: _Frame = field(default_factory=_Frame)  # the one of its latest decision
    sent: _Frame = field(default_factory=_Frame)  # the last that was handed on


@dataclass(slots=True, eq=False)
class _Team:
    key: tuple
    stream: int  # unique among the living teams
    members: dict[int, _Member] = field(default_factory=dict)  # by slot
    held: list[tuple[tuple, list[_Frame]]] = field(default_factory=list)  # its frames, each with its members'
    position: int = 0  # of the first that is held
    earned: float = 0.0  # the group's reward so far
    # The step that is under way.
    size: int = 0
    explored: bool = False
    reward: float = 0.0
    outcomes: int = 0

    def add_frame(self, members: list[_Frame], explored: bool = False) -> None:
        frame = self.reward, self.outcomes / (self.size or 1), self.explored, not members, 0
        self.held.append((frame, members))
        self.size, self.explored, self.reward, self.outcomes = len(members), explored, 0.0, 0

    def count_group_reward(self, reporters: list[_Member]) -> None:
        """Each member is told what the group earned since its own last row, and that must count once.

        The last row knows the most, as endings come first. What the group earned between its last report and a
        member's joining is hidden from that member, who is believed only after reporting beside an older one.
        """
        witnesses = [member for member in reporters if member.reliable]
        if witnesses or not any(member.reliable for member in self.members.values()):
            earned = (witnesses or reporters)[-1].earned
            self.reward, self.earned = self.reward + earned - self.earned, earned
            for member in reporters:
                member.earned, member.reliable = earned, True


class TeamWriter:
    """Wraps a trajectory writer. A team's episode lasts from its first decision until no member is left."""

    def __init__(self, writer: TrajectoryWriter, period: int) -> None:
        self._writer = writer
        self._period = period
        self._members: dict[int, _Member] = {}  # by slot
        self._teams: dict[tuple, _Team] = {}
        self._free: list[int] = []  # streams
        self._sent = 0  # frames of members

    def age(self, slot: int) -> int:
        return self._writer.age(slot)

    def decide(self, states: States, action: Action) -> list[Chunk]:
        """Take note of decisions. This alone tells of a member that joins, before its first step is complete."""
        chunks, keys = [], [_team_key(states, row) for row in range(len(states))]
        for slot, age, key in zip(states.slots, states.ages, keys, strict=True):
            if (member := self._members.get(slot)) and member.age != age:  # a step never reached us
                chunks += self.cut([slot])
            elif member and member.team.key != key:  # it changes teams
                chunks += self._cut(member.team, [slot])
        explored: dict[_Team, bool] = {}
        strayed = (action.value != (action.extras or {}).get("chosen", action.value)).any(axis=1).tolist()
        for slot, age, key, strays in zip(states.slots, states.ages, keys, strayed, strict=True):
            member = self._members.get(slot) or self._join(slot, age, key)
            if member.decided is not member.held[-1]:  # or it was asked twice
                member.decided = member.held[-1]
                explored[member.team] = explored.get(member.team, False) or strays
        for team, strays in explored.items():
            team.add_frame([member.decided for member in team.members.values()], strays)
        return chunks

    def _join(self, slot: int, age: int, key: tuple) -> _Member:
        if (team := self._teams.get(key)) is None:
            team = self._teams[key] = _Team(key, self._free.pop() if self._free else len(self._teams))
        member = team.members[slot] = self._members[slot] = _Member(team, age, team.earned, reliable=not team.size)
        return member

    def write(self, experience: Experience, extras: Mapping[str, np.ndarray]) -> list[Chunk]:
        state, chunks = experience.state, []
        known = zip(map(self._members.get, state.slots), state.ages, strict=True)
        if not all(member and member.age == age and not member.decided.answered for member, age in known):
            chunks = self.decide(state, Action(experience.action, dict(extras)))  # someone else made these decisions
        reporters: dict[_Team, list[_Member]] = {}
        columns = experience.reward, experience.group_reward
        for slot, reward, share in zip(state.slots, *(column.tolist() for column in columns), strict=True):
            member = self._members[slot]
            member.age, member.earned, member.decided.answered = member.age + 1, member.earned + share, True
            member.held.append(_Frame())
            member.team.reward += reward - share
            member.team.outcomes += 1
            reporters.setdefault(member.team, []).append(member)
        for team, members in reporters.items():
            team.count_group_reward(members)

        chunks += (written := self._writer.write(experience, extras))
        timed_out: dict[_Team, list[_Frame]] = {}
        for chunk in written:
            member = self._number(chunk)
            last = timed_out.setdefault(member.team, [])
            if chunk.ends:
                del member.team.members[chunk.slot], self._members[chunk.slot]
                last += [member.sent] * bool(chunk.frames["truncated"][-1])
        for team, last in timed_out.items():
            if not team.members:  # else the team goes on without them, whatever ended their episodes
                team.add_frame(last)
            chunks += self._hand_on(team)
        return chunks

    def cut(self, slots: Iterable[int]) -> list[Chunk]:
        """End these episodes where they stand, and their teams with them."""
        teams = dict.fromkeys(self._members[slot].team for slot in slots if slot in self._members)
        return [chunk for team in teams for chunk in self._cut(team, list(team.members))]

    def _cut(self, team: _Team, slots: Sequence[int]) -> list[Chunk]:
        chunks = self._writer.cut(slots)
        for chunk in chunks:
            self._number(chunk)
        for slot in slots:
            del team.members[slot], self._members[slot]
        if not team.members:
            team.held = [each for each in team.held if all(frame.answered for frame in each[1])]
        return chunks + self._hand_on(team)

    def _number(self, chunk: Chunk) -> _Member:
        member = self._members[chunk.slot]
        for number in range(self._sent, self._sent + len(chunk.frames)):
            member.sent.complete, member.sent = True, member.held.popleft()
            member.sent.number = number
        member.sent.complete = chunk.ends
        self._sent += len(chunk.frames)
        return member

    def _hand_on(self, team: _Team) -> list[Chunk]:
        """The team's frames, as far as the replay buffer will have all that they refer to."""
        if not team.members:
            self._free.append(self._teams.pop(team.key).stream)
        waiting = (index for index, (_, members) in enumerate(team.held) if not _are_complete(members))
        if not (size := next(waiting, len(team.held))):
            return []
        frames, members = zip(*team.held[:size], strict=True)
        width = max(map(len, members))
        back = [[self._sent - frame.number for frame in each] + [0] * (width - len(each)) for each in members]
        position, team.position, team.held = team.position, team.position + size, team.held[size:]
        about = team.stream, position, not team.members, np.array(list(frames), TEAM_FRAME)
        return [Chunk(*about, first_steps(position, size, self._period), None, None, np.array(back, np.int32))]


def _are_complete(frames: Collection[_Frame]) -> bool:
    return all(frame.complete for frame in frames)


def _team_key(states: States, row: int) -> tuple:
    """The agent's group.

    An agent without one plays alone if the game has groups, and else with its whole environment instance.
    """
    slot, group = states.slots[row], states.groups[row]
    return (slot % states.copies, group) if group or states.spec.grouped is None else (slot,)

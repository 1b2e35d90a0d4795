"""The table of slots: which agent sits where in one environment instance, and what its episode has earned."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat
from typing import Protocol

import numpy as np

from brains.envs.base import DECIDES, TRUNCATED, Rows
from brains.loop.episode import Episode
from brains.specs import BrainSpec
from brains.steps import States

Decision = tuple[States, np.ndarray]  # a batch and its actions


@dataclass(slots=True, eq=False)
class Seat:
    """A slot, and the episode in it."""

    slot: int
    agent: int  # its id in the game
    settled: bool  # an episode that starts here now is unaffected by a reset
    vacated: int = 0  # the tick on which its last episode ended
    span: int = 0  # the ticks that it lasted
    # This round.
    decisions: int = 0
    played: bool = False  # it has a part in the score
    first_score: float | None = None  # set as the scored episode ends, which latches the done flag
    scored_reward: float = 0.0  # on this tick
    # This episode.
    alive: bool = False
    whole: bool = False  # it began as the game's episodes do, and with the present brains
    scoring: bool = False
    born: int = 0  # the tick
    team: int = 0
    group: int = 0
    age: int = 0
    decision: Decision | None = None  # while the outcome is awaited
    row: int = 0  # in that batch
    earlier: Episode | None = None  # the sum of its records so far
    # This episode, since its last record.
    length: int = 0
    score: float = 0.0
    group_score: float = 0.0
    learning_reward: float = 0.0
    rewarded_steps: int = 0
    rewards: list[float] = field(default_factory=list)  # see note_reward

    def note_reward(self, reward: float) -> None:
        """Keep the last step's for a user's accumulation. The first step brings what the episode earned before it."""
        reward = self.score if self.length == 1 else reward
        if self.scoring:
            self.scored_reward = reward
        else:
            self.rewards[self.length - 1 :] = [reward]

    def record(
        self, brain: str, instance: int, cut: bool, final_reward: float = 0.0, truncated: bool = False
    ) -> Episode:
        """The episode since its last record. `earlier` then holds all of it."""
        scored = self.scoring and self.played
        if scored:
            self.first_score = self.score
        totals = self.length, self.score, self.learning_reward, self.rewarded_steps
        ending = final_reward, truncated, self.group, self.group_score
        episode = Episode(brain, self.slot, self.team, scored, cut, *totals, *ending, instance)
        self.earlier = episode.after(self.earlier)
        self.forget()
        return episode

    def forget(self) -> None:
        self.scoring = False
        self.length = self.rewarded_steps = 0
        self.score = self.group_score = self.learning_reward = 0.0


@dataclass(slots=True, eq=False)
class Arrivals:
    """One behaviour's rows of one tick, from all instances, sorted by what they do."""

    states: States
    count: int = 0  # of the rows that have been sorted
    completing: list[int] = field(default_factory=list)  # the rows that bring a decision's outcome
    decisions: list[tuple[Decision, int]] = field(default_factory=list)  # for each, that decision and its row
    statuses: list[int] = field(default_factory=list)
    deciding: list[int] = field(default_factory=list)  # the rows that wait for an action
    seats: list[Seat] = field(default_factory=list)  # for each, its seat


class Scorer(Protocol):
    """Hears of the episodes that begin and end."""

    def began(self, seat: Seat) -> None: ...
    def ended(self, name: str, seat: Seat, final_reward: float, truncated: bool) -> None: ...


class Slots:
    """Seats outlast rounds and resets, so that an agent that keeps its id keeps its slot."""

    def __init__(self, instance: int, instances: int, runs_on: bool) -> None:
        self.instance = instance
        self.instances = instances
        self.runs_on = runs_on  # episodes outlast a round
        self.running = False  # the instance can go on without a reset
        self.ticks = 0
        self.t = 0  # the most decisions of any slot in this round
        self.seats: dict[str, list[Seat]] = defaultdict(list)
        self._seat_of: dict[str, dict[int, Seat]] = defaultdict(dict)  # by behaviour and the id that last sat there

    def __iter__(self) -> Iterator[Seat]:
        return (seat for seats in self.seats.values() for seat in seats)

    def follow(self, spec: BrainSpec, rows: Rows, arrivals: Arrivals, scorer: Scorer, keep_rewards: bool) -> None:
        """Match one behaviour's rows to their seats: each completes a decision, waits for one, or both."""
        states, seat_of, row = arrivals.states, self._seat_of[spec.name], arrivals.count - 1
        completing, decisions, statuses = arrivals.completing, arrivals.decisions, arrivals.statuses
        deciding, seats = arrivals.deciding, arrivals.seats
        arrivals.count += len(rows.ids)
        shares = rows.raw_group_rewards or rows.group_rewards or repeat(0.0)
        for agent, status, raw, share in zip(
            rows.ids, rows.status, rows.raw_rewards or rows.rewards, shares, strict=False
        ):
            row += 1
            seat = seat_of.get(agent)
            if seat is not None and seat.decision is not None:
                completing.append(row)
                decisions.append((seat.decision, seat.row))
                statuses.append(status)
                seat.decision = None
                seat.age += 1
                seat.length += 1
                seat.decisions += 1
                if seat.decisions > self.t:
                    self.t = seat.decisions
                seat.score += raw
                seat.group_score += share
                seat.learning_reward += states.rewards[row]
                seat.rewarded_steps += raw != 0
                seat.played |= seat.scoring
                if keep_rewards:
                    seat.note_reward(raw)
            elif status == DECIDES or spec.takes_turns:  # where players take turns, one may end before its first
                seat = self._start_episode(spec, agent, states.teams[row], rows, scorer)
                states.rewards[row] = states.group_rewards[row] = 0.0  # no action of this episode earned them
                if self.runs_on or spec.takes_turns:  # yet the game counts them in its score
                    seat.score, seat.group_score = raw, share
                if keep_rewards and status != DECIDES:
                    seat.scored_reward = raw
            else:  # an ending with no decision before it
                if seat is not None and seat.alive:
                    self.vacate(seat)
                continue
            states.slots[row], states.ages[row] = seat.slot, seat.age
            if status == DECIDES:
                seat.group = states.groups[row]
                deciding.append(row)
                seats.append(seat)
            else:
                scorer.ended(spec.name, seat, raw, status == TRUNCATED)
                self.vacate(seat)

    def _start_episode(self, spec: BrainSpec, agent: int, team: int, rows: Rows, scorer: Scorer) -> Seat:
        """Seat an agent where it sat before, or else in the first seat that no other comes back to."""
        seats, seat_of = self.seats[spec.name], self._seat_of[spec.name]
        seat = seat_of.get(agent)
        if seat is None:
            if not spec.takes_turns:  # there a player that is missing only waits for the next game
                present = {other for other, status in zip(rows.ids, rows.status, strict=True) if status == DECIDES}
                seat = next((seat for seat in seats if not seat.alive and seat.agent not in present), None)
            if seat is None:
                seats.append(seat := Seat(len(seats) * self.instances + self.instance, agent, settled=not self.runs_on))
            seat_of.pop(seat.agent, None)
            seat.agent, seat_of[agent] = agent, seat
        if not seat.alive:  # or else other brains began this episode
            seat.alive, seat.whole, seat.born, seat.team, seat.age = True, seat.settled, self.ticks, team, 0
            seat.earlier = None
            scorer.began(seat)
        return seat

    def vacate(self, seat: Seat) -> None:
        seat.alive, seat.decision, seat.settled = False, None, True
        seat.vacated, seat.span = self.ticks, self.ticks - seat.born

    def playing_groups(self) -> set[int]:
        """The groups that have a member whose episode began before this tick, and goes on."""
        return {seat.group for seat in self if seat.alive and seat.born < self.ticks} - {0}

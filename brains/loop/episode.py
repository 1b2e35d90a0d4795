"""Who sits in which slot of one copy of the environment, and what each has scored this episode.

An episode scores each slot's first whole life that starts in it, and waits for that life to end. The choice is made
before the life has begun, so it favours neither short nor long ones.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from brains.envs.base import DECIDES, Rows
from brains.loop.rules import Rules, default_brain_reward_accumulation_fn, default_end_episode_criteria
from brains.steps import States

VACANCY_TICKS = 20  # for which an empty slot is awaited at least: Unity's longest decision period


class Life(NamedTuple):
    """The record of a life that has ended."""

    brain: str
    slot: int
    team: int
    scored: bool  # it is its slot's score in the episode
    cut: bool  # the episode ended before it did
    length: int
    score: float  # raw rewards, its own and its group's
    learning_reward: float  # after wrappers
    rewarded_steps: int
    final_reward: float  # raw; in a duel it tells a win from a loss
    truncated: bool = False  # the environment ended it by a time limit
    group: int = 0
    group_score: float = 0.0  # the part of `score` that its group earned

    @property
    def own_score(self) -> float:
        return self.score - self.group_score


class Result(NamedTuple):
    """The record of an episode that has ended."""

    copy: int
    t: int
    score: float
    hit_max_t: bool
    cut_lives: int = 0  # scored ones that were still open


@dataclass(slots=True, eq=False)
class Seat:
    """A slot, and the life in it."""

    slot: int
    body: int
    settled: bool  # a life that starts here now bears no trace of a reset
    vacated: int = 0  # the tick on which its last life ended
    span: int = 0  # the ticks that it lasted
    # This episode.
    decisions: int = 0
    played: bool = False  # it has a part in the score
    first_score: float | None = None  # set as the scored life ends, which latches the done flag
    scored_reward: float = 0.0  # on this tick
    # This life.
    alive: bool = False
    whole: bool = False  # it began as the game's lives do, and with the present brains
    scoring: bool = False
    born: int = 0  # the tick
    team: int = 0
    group: int = 0
    age: int = 0
    decision: tuple[States, np.ndarray] | None = None  # the batch and its actions, while the outcome is awaited
    row: int = 0  # in that batch
    # This life, since its last record.
    length: int = 0
    score: float = 0.0
    group_score: float = 0.0
    learning_reward: float = 0.0
    rewarded_steps: int = 0
    rewards: list[float] = field(default_factory=list)  # see note_reward

    def note_reward(self, reward: float) -> None:
        """Keep the last step's for a user's accumulation. The first step brings what the life earned before it."""
        reward = self.score if self.length == 1 else reward
        if self.scoring:
            self.scored_reward = reward
        else:
            self.rewards[self.length - 1 :] = [reward]

    def record(self, brain: str, cut: bool, final_reward: float = 0.0, truncated: bool = False) -> Life:
        """The life so far. If it goes on, its next record starts from here."""
        scored = self.scoring and self.played
        if scored:
            self.first_score = self.score
        totals = self.length, self.score, self.learning_reward, self.rewarded_steps
        ending = final_reward, truncated, self.group, self.group_score
        self.forget()
        return Life(brain, self.slot, self.team, scored, cut, *totals, *ending)

    def forget(self) -> None:
        self.scoring = False
        self.length = self.rewarded_steps = 0
        self.score = self.group_score = self.learning_reward = 0.0


class Episode:
    """The running episode of one copy. Seats outlast it, so that a body that keeps its id keeps its slot."""

    def __init__(self, copy: int, copies: int, runs_on: bool) -> None:
        self.copy = copy
        self.copies = copies
        self.runs_on = runs_on  # lives outlast it too
        self.running = False  # the copy can go on without a reset
        self.scoring = False  # false between two episodes, while the lives run on
        self.t = 0
        self.ticks = 0  # of the copy, over all episodes
        self.overdue = False  # a life has made max_t decisions
        self.may_be_over = False
        self.seats: dict[str, list[Seat]] = defaultdict(list)
        self.seat_of: dict[str, dict[int, Seat]] = defaultdict(dict)  # by behaviour and the id that last sat there
        self._sums: dict[str, tuple[list[int], np.ndarray]] = {}  # by brain, slots and the callback's total for them

    def begin(self) -> None:
        """Start an episode: with a reset, unless the copy is running."""
        self.t, self.overdue, self.may_be_over, self._sums = 0, False, False, {}
        for seats in self.seats.values():
            for seat in seats:
                seat.decisions, seat.played, seat.first_score, seat.scored_reward = 0, False, None, 0.0
                seat.scoring = seat.alive and seat.whole and not seat.age and seat.decision is None
                if not self.running:
                    seat.settled = not self.runs_on
        self.running = self.scoring = True

    def end(self) -> None:
        """Score no more, though the copy may go on."""
        self.scoring = False
        for seats in self.seats.values():
            for seat in seats:
                seat.scoring = False

    def start_life(self, name: str, body: int, team: int, rows: Rows) -> Seat:
        """Seat a body where it sat before, or else in the first seat that no other of `rows` comes back to."""
        seats, seat_of = self.seats[name], self.seat_of[name]
        seat = seat_of.get(body)
        if seat is None:
            present = {other for other, status in zip(rows.ids, rows.status, strict=True) if status == DECIDES}
            seat = next((seat for seat in seats if not seat.alive and seat.body not in present), None)
            if seat is None:
                seats.append(seat := Seat(len(seats) * self.copies + self.copy, body, settled=not self.runs_on))
            seat_of.pop(seat.body, None)
            seat.body, seat_of[body] = body, seat
        if not seat.alive:  # or else other brains began this life
            seat.alive, seat.whole, seat.born, seat.team, seat.age = True, seat.settled, self.ticks, team, 0
            seat.scoring = seat.whole and self.scoring and not seat.played
            seat.played |= not self.runs_on  # where lives run on, one without a step is left to the next episode
        return seat

    def vacate(self, seat: Seat) -> None:
        seat.alive, seat.decision, seat.settled = False, None, True
        seat.vacated, seat.span, self.may_be_over = self.ticks, self.ticks - seat.born, True

    def _played(self, name: str) -> list[Seat]:
        return [seat for seat in self.seats[name] if seat.played]

    def accumulate(self, name: str, rules: Rules) -> None:
        """Pass this tick's scored rewards through the user's callback."""
        if not (seats := self._played(name)):
            return
        slots = [seat.slot for seat in seats]
        result = np.array(rules.accumulate_rewards(np.array([seat.scored_reward for seat in seats])), float)
        for seat in seats:
            seat.scored_reward = 0.0
        known, total = self._sums.get(name, (slots, np.zeros_like(result)))
        if len(known) < len(slots) and result.shape[:1] == (len(slots),):  # slots have joined, anywhere in the order
            result[np.isin(slots, known)] += total
        else:
            result += total
        self._sums[name] = slots, result

    def is_over(self, names: Iterable[str], rules: Rules) -> bool:
        """Ask the criteria. A brain that has no body yet counts as one that is not done, so that it gets its turn."""
        if not self.may_be_over and rules.end_episode is default_end_episode_criteria:
            return False
        self.may_be_over = False
        flags = []
        for name in names:
            seats = self._awaited(name) if self.runs_on else self._played(name)
            flags += [seat.first_score is not None for seat in seats] or [False]
        return bool(flags and rules.end_episode(flags))

    def _awaited(self, name: str) -> list[Seat]:
        """The slots that have a life, or may soon have one. Not to wait for those would favour short lives."""
        seats = self.seats[name]
        since = self.ticks - max([VACANCY_TICKS, *(seat.span for seat in seats)])
        seats = [seat for seat in seats if seat.played or seat.alive or seat.vacated >= since]
        self.may_be_over |= not all(seat.played or seat.alive for seat in seats)  # waiting may end without an ending
        return seats

    def score_the_rest(self, names: Collection[str], rules: Rules, lives: list[Life]) -> None:
        """In an episode that ends early, a slot without a whole life scores the one that it has, open or in `lives`."""
        for name in names:
            ended = {life.slot: index for index, life in enumerate(lives) if life.brain == name}
            rest = [seat for seat in self.seats[name] if not seat.played and (seat.slot in ended or seat.length)]
            for seat in rest:
                seat.played, seat.scoring = True, seat.slot not in ended
                if not seat.scoring:
                    life = lives[ended[seat.slot]] = lives[ended[seat.slot]]._replace(scored=True)
                    seat.first_score = life.score
            for step in range(max((len(seat.rewards) for seat in rest), default=0)):
                for seat in rest:
                    seat.scored_reward = seat.rewards[step] if step < len(seat.rewards) else 0.0
                self.accumulate(name, rules)

    def brain_scores(self, names: Iterable[str], rules: Rules) -> dict[str, Any]:
        """By brain, the summed rewards of its slots' scored lives."""
        if rules.accumulate_rewards is not default_brain_reward_accumulation_fn:
            return {name: total for name, (_, total) in self._sums.items()}
        scores = {name: [seat.first_score for seat in self._played(name)] for name in names}
        return {name: np.array(slots, float) for name, slots in scores.items() if slots}

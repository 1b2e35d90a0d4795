"""Who sits in which slot of one copy of the environment, and what each has scored this episode."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from brains.envs.base import DECIDES, Rows
from brains.loop.rules import Rules, default_brain_reward_accumulation_fn, default_end_episode_criteria
from brains.steps import States


class Life(NamedTuple):
    """The record of a life that has ended."""

    brain: str
    slot: int
    team: int
    scored: bool  # it was its slot's first of the episode
    cut: bool  # the episode ended before it did
    length: int
    score: float  # raw rewards
    learning_reward: float  # after wrappers
    rewarded_steps: int
    final_reward: float  # raw; in a duel it tells a win from a loss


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
    # This episode.
    decisions: int = 0
    played: bool = False
    first_score: float | None = None  # set at the first ending, which latches the done flag
    scored_reward: float = 0.0  # on this tick
    # This life.
    alive: bool = False
    team: int = 0
    age: int = 0
    score: float = 0.0
    learning_reward: float = 0.0
    rewarded_steps: int = 0
    decision: tuple[States, np.ndarray] | None = None  # the batch and its actions, while the outcome is awaited
    row: int = 0  # in that batch

    def end(self, brain: str, final_reward: float = 0.0, cut: bool = False) -> Life:
        scored = self.first_score is None
        if scored:
            self.first_score = self.score
        self.alive = False
        self.decision = None
        totals = self.age, self.score, self.learning_reward, self.rewarded_steps
        return Life(brain, self.slot, self.team, scored, cut, *totals, final_reward)


class Episode:
    """The running episode of one copy. Seats outlast it, so that a body that keeps its id keeps its slot."""

    def __init__(self, copy: int, copies: int) -> None:
        self.copy = copy
        self.copies = copies
        self.running = False
        self.t = 0
        self.new_ending = False
        self.seats: dict[str, list[Seat]] = defaultdict(list)
        self.seat_of: dict[str, dict[int, Seat]] = defaultdict(dict)  # by behaviour and the id that last sat there
        self._sums: dict[str, tuple[list[int], np.ndarray]] = {}  # by brain, slots and the callback's total for them

    def begin(self) -> None:
        self.running, self.t, self.new_ending, self._sums = True, 0, False, {}
        for seats in self.seats.values():
            for seat in seats:
                seat.decisions, seat.played, seat.first_score, seat.scored_reward = 0, False, None, 0.0

    def start_life(self, name: str, body: int, team: int, rows: Rows) -> Seat:
        """Seat a body where it sat before, or else in the first seat that no other of `rows` comes back to."""
        seats, seat_of = self.seats[name], self.seat_of[name]
        seat = seat_of.get(body)
        if seat is None:
            present = {other for other, status in zip(rows.ids, rows.status, strict=True) if status == DECIDES}
            seat = next((seat for seat in seats if not seat.alive and seat.body not in present), None)
            if seat is None:
                seats.append(seat := Seat(len(seats) * self.copies + self.copy, body))
            seat_of.pop(seat.body, None)
            seat.body, seat_of[body] = body, seat
        seat.alive = seat.played = True
        seat.team, seat.age, seat.score, seat.learning_reward, seat.rewarded_steps = team, 0, 0.0, 0.0, 0
        return seat

    def _played(self, name: str) -> list[Seat]:
        return [seat for seat in self.seats[name] if seat.played]

    def accumulate(self, name: str, rules: Rules) -> None:
        """Pass this tick's scored rewards through the user's callback."""
        seats = self._played(name)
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
        if not self.new_ending and rules.end_episode is default_end_episode_criteria:
            return False
        self.new_ending = False
        flags = []
        for name in names:
            flags += [seat.first_score is not None for seat in self._played(name)] or [False]
        return bool(flags and rules.end_episode(flags))

    def brain_scores(self, names: Iterable[str], rules: Rules) -> dict[str, Any]:
        """By brain, the summed rewards of its slots' first lives."""
        if rules.accumulate_rewards is not default_brain_reward_accumulation_fn:
            return {name: total for name, (_, total) in self._sums.items()}
        scores = {name: [seat.first_score for seat in self._played(name)] for name in names}
        return {name: np.array(slots, float) for name, slots in scores.items() if slots}

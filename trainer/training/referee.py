"""The sides of a game, and who won each match between them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from brains.loop.episode import Episode
from brains.loop.step import Step

Side = set[tuple[int, str]]  # (team, behaviour)
Key = tuple[int, int, Hashable]  # an entry's instance, side, and group or slot
VERDICT_RATIO = 10  # a win's and a loss's rewards are within this factor, while a step's cost is far below a prize


def sides_of(members: Side) -> list[Side]:
    """A side is a team or, where all are of one team, a behaviour."""
    by = 0 if len({team for team, _ in members}) > 1 else 1
    return [{each for each in members if each[by] == key} for key in sorted({each[by] for each in members})]


@dataclass(frozen=True)
class Entry:
    """One group, or one agent that is in none, in one match."""

    episodes: list[Episode]
    last: list[Episode]  # of these, the ones that ended the match
    tick: int

    @property
    def place(self) -> tuple[int, int]:
        return self.last[0].group, self.last[0].slot

    @property
    def score(self) -> float:
        """The members' mean own reward, and the group's reward, all of which only the last members have seen."""
        members = {(episode.brain, episode.slot) for episode in self.episodes}
        own = sum(episode.own_score for episode in self.episodes) / len(members)
        return own + sum(episode.group_score for episode in self.last) / len(self.last)


def compare(ours: Sequence[Entry], theirs: Sequence[Entry]) -> int:
    """1 if our side beat theirs, -1 if it lost, and 0 for a draw. A side that sent nothing has earned nothing."""
    endings = [[episode for entry in side for episode in entry.last] for side in (ours, theirs)]
    if any(episode.cut for side in endings for episode in side):
        return 0
    if not any(episode.truncated for side in endings for episode in side):
        one, other = (_mean([episode.final_reward for episode in side]) for side in endings)
        if one * other < 0 and max(abs(one / other), abs(other / one)) <= VERDICT_RATIO:  # the game names the winner
            return 1 if one > 0 else -1
    one, other = (_mean([entry.score for entry in side]) for side in (ours, theirs))
    return 0 if math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-9) else 1 if one > other else -1


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / max(len(values), 1)


class Referee:
    """Follows the matches of all environment instances, and gives the results of the first of `sides`.

    With `one_match`, an instance is known to play a single match at a time.
    Unless it `runs_on`, each round ends in a reset.
    """

    def __init__(self, sides: Sequence[Side], one_match: bool, runs_on: bool) -> None:
        self._side_of = {member: number for number, side in enumerate(sides) for member in side}
        self._sides = len(sides)
        self._one_match = one_match
        self._runs_on = runs_on
        self._tick = 0
        self._open: dict[Key, list[Episode]] = defaultdict(list)  # the episodes of each entry's match so far
        self._ended: dict[tuple[int, int], list[Entry]] = defaultdict(list)  # by instance and side, in this round

    def results(self, step: Step) -> Iterator[int]:
        """One for each match of the rounds that have ended: 1 is a win over all other sides, and -1 a loss to any."""
        self._tick += 1
        self._one_match |= bool(step.over)
        self._note(step.episodes)
        for result in step.results:
            if result.hit_max_t or not self._runs_on:  # the reset cuts the match of a group whose members come back
                for key in [key for key in self._open if key[0] == result.instance]:
                    self._close(key, [self._open[key][-1]._replace(cut=True)])
            sides = [self._ended.pop((result.instance, side), []) for side in range(self._sides)]
            for ours, *others in self._matches(sides):
                yield min(compare(ours, theirs) for theirs in [side for side in others if side] or [[]])

    def _note(self, episodes: Sequence[Episode]) -> None:
        endings: dict[Key, list[Episode]] = defaultdict(list)
        for episode in episodes:
            if (side := self._side_of.get((episode.team, episode.brain))) is not None:
                who = episode.group or (episode.brain, episode.slot)
                self._open[episode.instance, side, who].append(episode)
                if not episode.group_plays_on:
                    endings[episode.instance, side, who].append(episode)
        for key, last in endings.items():
            self._close(key, last)

    def _close(self, key: Key, last: list[Episode]) -> None:
        entry = Entry(self._open.pop(key), last, self._tick)
        if any(episode.scored for episode in entry.episodes):
            self._ended[key[:2]].append(entry)

    def _matches(self, sides: list[list[Entry]]) -> Iterator[list[list[Entry]]]:
        """Deal each side's entries out to the matches of the instance, as no game says who met whom."""
        if not (present := [side for side in sides if side]):
            return
        grouped = all(entry.last[0].group for side in present for entry in side)
        count = 1 if self._one_match and not grouped else min(map(len, present))
        together = len({frozenset(entry.tick for entry in side) for side in present}) == 1  # each match ends at once
        ordered = [sorted(side, key=lambda entry: (entry.tick * together, entry.place)) for side in sides]
        shares = [np.array_split(np.arange(len(side)), count) for side in sides]
        for match in range(count):
            yield [[side[index] for index in share[match]] for side, share in zip(ordered, shares, strict=True)]

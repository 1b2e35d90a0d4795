"""A brain's score: the mean of all its episodes that ended lately, provided that they are not just the quick ones."""

import itertools
from collections import deque
from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

from brains.loop.episode import Episode
from trainer.storage.metrics import SCORE, UNFINISHED, Averages

T = TypeVar("T")

KEPT = 10_000  # episodes; a mean over more would be no surer
ENDED_PER_UNFINISHED = 20  # at least, so that the unfinished ones can move a mean by 5% of the scores' range at most
LONG = 2  # times the longest episode in a window: one that has run for longer is of a kind that the window lacks


class RecentEpisodes(Generic[T]):
    """A value for each of a brain's latest episodes."""

    def __init__(self, kept: int = KEPT) -> None:
        self.count = 0
        self.values: deque[T] = deque(maxlen=max(kept, KEPT))
        self._lengths: deque[int] = deque(maxlen=self.values.maxlen)
        self._latest: dict[int, int] = {}  # by slot, the number of its latest episode, from 0

    def add(self, value: T, slot: int = -1, length: int = 0) -> None:
        self.values.append(value)
        self._lengths.append(length)
        self._latest[slot] = self.count
        self.count += 1

    def window(self, wanted: int, running: Mapping[int, int]) -> tuple[list[T], int]:
        """The latest `wanted` values or more, and the number of long episodes that are missing from them.

        `running` has the length of each slot's open episode. The window reaches back until it holds an episode of
        each of those slots, or so many that the rest hardly matter. It is empty while too few have ended for that.
        """
        needs = sorted((self.count - self._latest.get(slot, -1) for slot in running), reverse=True)
        fair = min(max(need, ENDED_PER_UNFINISHED * left_out) for left_out, need in enumerate([*needs, 0]))
        size = min(max(wanted, fair, 1), self.count)
        longest = max(itertools.islice(reversed(self._lengths), size), default=0)
        unfinished = sum(
            self._latest.get(slot, -1) < self.count - size or length > LONG * longest
            for slot, length in running.items()
        )
        if ENDED_PER_UNFINISHED * unfinished > self.count:
            return [], unfinished
        return list(itertools.islice(reversed(self.values), size)), unfinished


class Standing(NamedTuple):
    score: float | None
    unfinished: int  # long episodes that have not ended yet


class Scoreboard:
    """The one score of a brain, for its summaries, the progress line and the choice of the best weights."""

    def __init__(self) -> None:
        self._recent: RecentEpisodes[tuple[int, Episode]] = RecentEpisodes()  # each with the brain's step at its end
        self._logged: float | None = None  # the last summary's score
        self._counted = 0  # the episodes that had ended by then
        self._size = 0  # how many of them it averaged
        self._forgotten = 0

    @property
    def episodes(self) -> int:
        return self._forgotten + self._recent.count

    def add(self, episode: Episode, step: int) -> None:
        self._recent.add((step, episode), episode.slot, episode.length)

    def forget(self, until: int) -> None:
        """The episodes that had ended by this step were of another game, so no later score includes them."""
        kept = [(step, episode) for step, episode in self._recent.values if step > until]
        self._forgotten, self._recent = self.episodes - len(kept), RecentEpisodes()
        self._logged, self._counted = None, max(self._counted, self._forgotten)
        for step, episode in kept:
            self.add(episode, step)

    def mean(self, episodes: int, running: Mapping[int, int]) -> float | None:
        """The mean score of at least this many of the latest episodes."""
        window = self._recent.window(episodes, running)[0]
        return sum(episode.score for _, episode in window) / len(window) if window else None

    def standing(self, since: int, running: Mapping[int, int]) -> Standing:
        """The score that a summary would log now, or else that of the last one."""
        episodes, unfinished = self._window(since, running)
        return Standing(
            sum(episode.score for episode in episodes) / len(episodes) if episodes else self._logged, unfinished
        )

    def summarize(self, since: int, running: Mapping[int, int]) -> dict[str, float]:
        """The metrics of the episodes that ended after the last score, or after the step `since`."""
        (episodes, unfinished), averages = self._window(since, running), Averages()
        for episode in episodes:
            averages.add_episode(episode)
        metrics = averages.take()
        if episodes:
            self._logged, self._counted, self._size = metrics[SCORE], self.episodes, len(episodes)
        return metrics | {UNFINISHED: unfinished}

    def _window(self, since: int, running: Mapping[int, int]) -> tuple[list[Episode], int]:
        if not (new := self.episodes - self._counted):
            return [], self._recent.window(self._size, running)[1]
        lately = sum(1 for _ in itertools.takewhile(lambda entry: entry[0] > since, reversed(self._recent.values)))
        window, unfinished = self._recent.window(max(new, lately), running)
        return [episode for _, episode in window], unfinished

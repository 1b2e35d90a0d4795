"""Scores the rounds of one environment instance, and chooses the episodes that make a brain's score.

A round scores each slot's first whole episode that starts in it, and waits for that episode to end. The choice is made
before the episode has begun, so it favours neither short nor long ones.

Where the game restarts episodes itself (`runs_on`, as in Unity), each episode that ends counts for its brain's score.
Elsewhere the reset after a round cuts a slot's later episodes, and sooner the long ones. So there only the scored ones
count, all at once as their round ends.
"""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from brains.loop.episode import Episode, Result
from brains.loop.rules import Rules, as_score, default_brain_reward_accumulation_fn, default_end_episode_criteria
from brains.loop.slots import Seat, Slots
from brains.loop.step import Step

VACANCY_TICKS = 20  # for which an empty slot is awaited at least: Unity's longest decision period
RUN_ON_LIMIT = 3  # times max_t: a slot may finish an earlier episode, stand empty, and only then play its scored one


class Round:
    """The running round of one instance. `brains` are the behaviours that are scored, and `names` all brains."""

    def __init__(self, slots: Slots) -> None:
        self.slots = slots
        self.scoring = False  # false between two rounds, while the episodes run on
        self.outdated = False  # a lesson waits for the next reset
        self._may_be_over = False
        self._ended: list[tuple[Episode, Episode]] = []  # on this tick, each as its last record and as a whole
        self._held: list[Episode] = []  # for the brains' scores, until the round ends
        self._due = 0.0  # the tick before which no episode can reach max_t
        self._sums: dict[str, tuple[list[int], np.ndarray]] = {}  # by brain, slots and the callback's total for them

    def begin(self) -> None:
        """Start a round: with a reset, unless the instance is running."""
        slots = self.slots
        slots.t, self._due, self._may_be_over, self._sums, self._held = 0, 0, False, {}, []
        for seat in slots:
            seat.decisions, seat.played, seat.first_score, seat.scored_reward = 0, False, None, 0.0
            seat.scoring = seat.alive and seat.whole and not seat.age and seat.decision is None
            if not slots.running:
                seat.settled = not slots.runs_on
        self.outdated &= slots.running
        slots.running = self.scoring = True

    def end(self) -> None:
        """Score no more, though the instance may go on."""
        self.scoring = False
        for seat in self.slots:
            seat.scoring = False

    def began(self, seat: Seat) -> None:
        seat.scoring = seat.whole and self.scoring and not seat.played
        seat.played |= not self.slots.runs_on  # where episodes run on, one without a step is left to the next round

    def ended(self, name: str, seat: Seat, final_reward: float, truncated: bool) -> None:
        episode = seat.record(name, self.slots.instance, False, final_reward, truncated)
        self._ended.append((episode, seat.earlier or episode))
        self._may_be_over = True

    @property
    def endings(self) -> int:
        """The number of episodes that have ended so far on this tick."""
        return len(self._ended)

    def report_endings(self, brains: Collection[str], step: Step) -> None:
        """Call this once all rows of the tick are in, as a group may have members of several behaviours."""
        if not self._ended:
            return
        playing = self.slots.playing_groups() if any(episode.group for episode, _ in self._ended) else ()
        for episode, whole in self._ended:
            if episode.brain in brains:
                step.episodes.append(episode._replace(group_plays_on=True) if episode.group in playing else episode)
                if self.slots.runs_on:
                    self._finish([whole], step)
                elif episode.scored:
                    self._held.append(whole)
        self._ended = []

    def _finish(self, episodes: list[Episode], step: Step) -> None:
        step.finished += [episode._replace(outdated=True) for episode in episodes] if self.outdated else episodes

    def open_episodes(self, name: str) -> dict[int, int]:
        """By slot, the decisions so far of the open episodes that will count for the brain's score."""
        return {
            seat.slot: seat.length + (seat.earlier.length if seat.earlier else 0)
            for seat in self.slots.seats[name]
            if seat.alive and (seat.scoring or self.slots.runs_on)
        }

    def is_overdue(self, brains: Collection[str], max_t: float) -> bool:
        """Whether the round, or an episode that began in an earlier one, has reached its limit."""
        slots = self.slots
        if not slots.runs_on:
            return slots.t >= max_t
        if slots.ticks >= self._due:  # an episode ages by at most one decision a tick
            ages = (seat.age for name in brains for seat in slots.seats[name] if seat.alive)
            self._due = slots.ticks + max_t - max(ages, default=0)
        return slots.ticks >= self._due or slots.t >= max_t * RUN_ON_LIMIT

    def is_over(self, names: Iterable[str], rules: Rules) -> bool:
        """Ask the criteria. A brain that has no agent yet counts as one that is not done, so that it gets its turn."""
        if not self._may_be_over and rules.end_round is default_end_episode_criteria:
            return False
        self._may_be_over = False
        flags = []
        for name in names:
            seats = self._awaited(name) if self.slots.runs_on else self._played(name)
            flags += [seat.first_score is not None for seat in seats] or [False]
        return bool(flags and rules.end_round(flags))

    def _played(self, name: str) -> list[Seat]:
        return [seat for seat in self.slots.seats[name] if seat.played]

    def _awaited(self, name: str) -> list[Seat]:
        """The slots that have an episode, or may soon have one. Not to wait for those would favour short episodes."""
        seats = self.slots.seats[name]
        since = self.slots.ticks - max([VACANCY_TICKS, *(seat.span for seat in seats)])
        seats = [seat for seat in seats if seat.played or seat.alive or seat.vacated >= since]
        self._may_be_over |= not all(seat.played or seat.alive for seat in seats)  # waiting may end without an ending
        return seats

    def absent(self, brains: Iterable[str]) -> set[str]:
        """The brains whose agents all ended without a scored episode, and did not come back."""
        seats = self.slots.seats
        acted = {name for name in brains if any(seat.decisions for seat in seats[name])}
        return {name for name in acted if not any(seat.played or seat.alive for seat in seats[name])}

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

    def score(self, brains: Collection[str], rules: Rules, step: Step, hit_max_t: bool, resets: bool) -> None:
        """Score the round and end it. A scored episode that is still open counts as it stands."""
        slots, cut = self.slots, 0
        if slots.runs_on:
            self._score_the_rest(brains, rules, step.episodes)
        for name in brains:
            for seat in slots.seats[name]:
                scored = seat.scoring and seat.played
                if scored or (slots.runs_on and seat.alive and seat.age >= rules.max_t):
                    episode = seat.record(name, slots.instance, cut=True)
                    step.episodes.append(episode)
                    cut += scored
                    if resets:
                        self._held.append(seat.earlier or episode)
        self._finish(sorted(self._held, key=lambda episode: episode.slot), step)  # so that no part of them favours any
        score = as_score(rules.score_round(self._brain_scores(brains, rules)))
        step.results.append(Result(slots.instance, slots.t, score, hit_max_t, cut))
        self.end()

    def _score_the_rest(self, brains: Collection[str], rules: Rules, episodes: list[Episode]) -> None:
        """In a round that ends early, a slot without a whole episode scores its open one, or its one in `episodes`."""
        for name in brains:
            ended = {episode.slot: index for index, episode in enumerate(episodes) if episode.brain == name}
            rest = [seat for seat in self.slots.seats[name] if not seat.played and (seat.slot in ended or seat.length)]
            for seat in rest:
                seat.played, seat.scoring = True, seat.slot not in ended
                if not seat.scoring:
                    episode = episodes[ended[seat.slot]] = episodes[ended[seat.slot]]._replace(scored=True)
                    seat.first_score = episode.score
            for step in range(max((len(seat.rewards) for seat in rest), default=0)):
                for seat in rest:
                    seat.scored_reward = seat.rewards[step] if step < len(seat.rewards) else 0.0
                self.accumulate(name, rules)

    def _brain_scores(self, brains: Iterable[str], rules: Rules) -> dict[str, Any]:
        """By brain, the summed rewards of its slots' scored episodes."""
        if rules.accumulate_rewards is not default_brain_reward_accumulation_fn:
            return {name: total for name, (_, total) in self._sums.items()}
        scores = {name: [seat.first_score for seat in self._played(name)] for name in brains}
        return {name: np.array(slots, float) for name, slots in scores.items() if slots}

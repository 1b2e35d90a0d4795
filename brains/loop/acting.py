"""The one acting loop. Warmup, training, evaluation, hook agents and remote actors all consume it."""

import logging
import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import numpy as np

from brains.brain import BrainSet
from brains.envs.base import DECIDES, TRUNCATED, Rows, Tick
from brains.envs.pool import EnvPool, Request
from brains.errors import UserError, suggest
from brains.loop.episode import Episode, Life, Result, Seat
from brains.loop.rows import as_actions, empty_experience, gather_decisions, join_rows, note_extras
from brains.loop.rules import (
    BrainTransitions,
    Rules,
    as_score,
    as_transitions,
    default_brain_reward_accumulation_fn,
    default_preprocess_brain_actions_for_env_fn,
    default_step_agents_fn,
    join_actions,
)
from brains.specs import BrainSpec
from brains.steps import Experience, States

log = logging.getLogger(__name__)

RUN_ON_LIMIT = 3  # times max_t: a slot may finish an earlier life, stand empty, and only then live its scored one


@dataclass(slots=True, eq=False)
class Step:
    """What one tick brought."""

    experiences: dict[str, Experience]  # for every brain, though it may have no rows
    counts: dict[str, int]  # of those rows, where there are any
    t: int
    lives: list[Life]
    results: list[Result]
    stats: list[tuple[str, float, str]]
    infos: dict[str, list[Any]] = field(default_factory=dict)  # as `Rows.infos`, for the rows of `experiences`

    def teach(
        self,
        brain_set: BrainSet,
        step_agents: Callable[[BrainSet, BrainTransitions, int], Any] = default_step_agents_fn,
    ) -> None:
        """Hand the brains their rows, through the user's callback if there is one."""
        if step_agents is default_step_agents_fn:
            for name, count in self.counts.items():
                if count:
                    brain_set[name].step(self.experiences[name])
        elif self.counts:
            step_agents(brain_set, as_transitions(self.experiences), self.t)

    def show(self, brain_set: BrainSet) -> None:
        """Let the brains watch their rows, and learn nothing."""
        for name in self.counts:
            brain_set[name].step(self.experiences[name], learn=False)


class Loop:
    """Plays the copies of an environment with a set of brains, one tick at a time."""

    def __init__(self, pool: EnvPool, seed: int = 0) -> None:
        self.pool = pool
        self.specs: dict[str, BrainSpec] = dict(pool.envs[0].specs)
        self.waiting: dict[str, tuple[States, list[Seat]]] = {}  # by behaviour, the rows that need an action
        self._runs_on = pool.envs[0].runs_on
        self._episodes = [Episode(copy, pool.count, self._runs_on) for copy in range(pool.count)]
        self._ready = list(self._episodes)  # those whose copy waits for us
        self._episodes_left = [math.inf] * pool.count
        self._rng = np.random.default_rng(seed)
        self._brain_set: BrainSet | None = None
        self._names: list[str] = []  # its brains, also those whose behaviour has yet to appear
        self._empty: dict[str, Experience] = {}  # by claimed behaviour
        self._never_returned: set[str] = set()  # behaviours that were reported for it

    def play(
        self,
        brain_set: BrainSet,
        rules: Rules,
        episodes: int | None = None,
        again: Callable[[], bool] = lambda: False,
        interlude: bool = False,
    ) -> Generator[Step, None, None]:
        """Play fresh episodes: without end, or a fixed share of `episodes` on each copy, so that none is favoured.

        While `again` says so, as many more follow. An `interlude` takes over from other play, and hands back to it.
        """
        leave = self.hand_over if interlude else self.stop
        leave()
        self.attach(brain_set)
        count = self.pool.count
        shares = [math.inf if episodes is None else len(range(copy, episodes, count)) for copy in range(count)]
        try:
            while True:
                self._episodes_left = shares.copy()
                while any(self._episodes_left) or self.playing:
                    yield self.tick(rules)
                if not again():
                    break
        except BaseException:  # perhaps halfway through a tick
            self.stop()
            raise
        leave()

    @property
    def playing(self) -> bool:
        return any(episode.scoring for episode in self._episodes)

    def attach(self, brain_set: BrainSet) -> None:
        """Let these brains drive from now on."""
        if brain_set is self._brain_set and len(brain_set) == len(self._names):
            return
        if not self.pool.envs[0].late_specs:
            for name in set(brain_set.names()) - self.specs.keys():
                raise UserError(f"The environment has no behaviour {name!r}. {suggest(name, self.specs)}")
        self._brain_set, self._names, self._empty = None, brain_set.names(), {}
        for spec in self.specs.values():
            self._claim(brain_set, spec)
        self._brain_set = brain_set

    def meet(self, specs: Mapping[str, BrainSpec]) -> None:
        """Take note of behaviours that have appeared."""
        for name, spec in specs.items():
            if name not in self.specs:
                self.specs[name] = spec
                if self._brain_set is not None:
                    self._claim(self._brain_set, spec)

    def _claim(self, brain_set: BrainSet, spec: BrainSpec) -> None:
        if brain_set.claim(spec):
            self._empty[spec.name] = empty_experience(spec, self.pool.count)
        else:
            log.warning("No brain claims behaviour %r, so it acts randomly and is not scored.", spec.name)
        self._names = brain_set.names()

    def stop(self) -> None:
        """Abandon the running episodes, unscored. The next tick resets every copy."""
        for episode in self._episodes:
            self._abandon(episode)
        self.waiting = {}
        self._ready = list(self._episodes)
        self._episodes_left = [math.inf] * self.pool.count

    def hand_over(self) -> None:
        """Like `stop`, but with no reset where lives run on. For the agents, the open ones end here all the same."""
        if not self._runs_on:
            self.stop()
            return
        for episode in self._episodes:
            episode.end()
            for name, seats in episode.seats.items():
                begun = [seat for seat in seats if seat.alive and (seat.age or seat.decision)]
                self._tell_cut(name, begun)
                for seat in begun:
                    seat.whole, seat.age, seat.decision = False, 0, None
                    seat.forget()
        for name, (states, seats) in self.waiting.items():
            unpaid = [0.0] * len(seats)
            self.waiting[name] = replace(states, ages=[0] * len(seats), rewards=unpaid, group_rewards=unpaid), seats
        self._episodes_left = [math.inf] * self.pool.count

    def tick(self, rules: Rules, states: Mapping[str, States] | None = None, everyone: bool = False) -> Step:
        """Answer the waiting rows, reset the copies that need it, and take in what comes back.

        `states` stand in for what the waiting rows observe. With `everyone`, it waits for all copies.
        """
        if self.pool.busy and len(self._ready) == self.pool.count:
            self.pool.exchange({}, everyone=True)  # answers that belong to abandoned episodes
        requests: dict[int, Request] = {}
        for episode in self._ready:
            if episode.running:  # also past its share of the episodes, unscored
                requests[episode.copy] = {}
            if not episode.scoring and self._episodes_left[episode.copy]:
                self._episodes_left[episode.copy] -= 1
                episode.begin()
                requests.setdefault(episode.copy, rules.train_mode)
        if self.waiting:
            self._act(rules, states, requests)
        self._ready = []
        return self._take_in(self.pool.exchange(requests, everyone), rules)

    def _act(self, rules: Rules, given: Mapping[str, States] | None, requests: dict[int, Any]) -> None:
        """One forward pass for each agent. Each seat remembers its decision, and each copy gets its rows."""
        chosen, decisions = {}, {}
        for name, (states, _) in self.waiting.items():
            if given and name in given:
                states = given[name]
            if self._brain_set is not None and name in self._empty:
                chosen[name] = self._brain_set[name].get_actions(states, rules.random_actions)
                values = join_actions(chosen[name])
                note_extras(states, chosen[name])
            else:
                values = states.spec.actions.random(self._rng, len(states), states.masks)
            decisions[name] = states, as_actions(values, states)  # a copy, which the callback cannot reach
        custom = rules.preprocess_actions is not default_preprocess_brain_actions_for_env_fn
        changed = rules.preprocess_actions(chosen) if custom and chosen else {}

        count = self.pool.count
        for name, decision in decisions.items():
            actions = as_actions(changed[name], decision[0]) if name in changed else decision[1].copy()
            seats, start = self.waiting[name][1], 0
            for row, seat in enumerate(seats, 1):
                seat.decision, seat.row = decision, row - 1
                if row == len(seats) or (seats[row].slot - seat.slot) % count:  # the last row of its copy
                    requests[seat.slot % count][name], start = actions[start:row], row
        self.waiting = {}

    def _take_in(self, answers: list[tuple[int, Tick | None]], rules: Rules) -> Step:
        step = Step({}, {}, 0, [], [], [])
        parts: dict[str, list[tuple[Episode, Rows]]] = {}
        for copy, tick in answers:
            episode = self._episodes[copy]
            self._ready.append(episode)
            if tick is None:  # the copy crashed, so this episode is played again
                self._episodes_left[copy] += episode.scoring
                self._abandon(episode)
                continue
            episode.ticks += 1
            for name, rows in tick.rows.items():
                if name not in self.specs:
                    self.meet(self.pool.envs[copy].specs)
                parts.setdefault(name, []).append((episode, rows))
            if tick.stats:
                step.stats += tick.stats

        step.experiences = self._empty.copy()
        for name, its_parts in parts.items():
            self._follow_lives(name, its_parts, rules, step)

        longest = rules.max_t * RUN_ON_LIMIT if self._runs_on else rules.max_t
        for copy, tick in answers:
            episode = self._episodes[copy]
            if tick is not None:
                step.t = max(step.t, episode.t)
                ended = (episode.scoring and episode.t and episode.is_over(self._names, rules)) or tick.over
                overdue = episode.scoring and (episode.overdue or episode.t >= longest)
                if ended or overdue:
                    if episode.scoring:
                        self._score(episode, rules, step, hit_max_t=not ended)
                    if not self._runs_on or overdue or tick.over:
                        self._cut(episode, step)
        if len(step.counts) > 1:  # in the order of the brains, whichever reported first
            step.counts = {name: step.counts[name] for name in self._empty if name in step.counts}
        for name in step.counts:
            step.experiences[name].t_step = step.t
        return step

    def _follow_lives(self, name: str, parts: list[tuple[Episode, Rows]], rules: Rules, step: Step) -> None:
        """Match one behaviour's rows to their seats: each completes a decision, waits for one, or both."""
        arrived = join_rows(self.specs[name], [rows for _, rows in parts], self.pool.count)
        claimed = name in self._empty
        own_accumulation = rules.accumulate_rewards is not default_brain_reward_accumulation_fn
        completed: list[int] = []
        decisions, endings, deciding, seats = [], [], [], []
        row = -1
        for episode, rows in parts:
            seat_of, before = episode.seat_of[name], len(completed)
            shares = rows.raw_group_rewards or rows.group_rewards or repeat(0.0)
            for body, status, raw, share in zip(
                rows.ids, rows.status, rows.raw_rewards or rows.rewards, shares, strict=False
            ):
                row += 1
                seat = seat_of.get(body)
                if seat is not None and seat.decision is not None:
                    completed.append(row)
                    decisions.append((seat.decision, seat.row))
                    endings.append(status)
                    seat.decision = None
                    seat.age += 1
                    seat.length += 1
                    seat.decisions += 1
                    if seat.decisions > episode.t:
                        episode.t = seat.decisions
                    seat.score += raw
                    seat.group_score += share
                    seat.learning_reward += arrived.rewards[row]
                    seat.rewarded_steps += raw != 0
                    seat.played |= seat.scoring
                    if own_accumulation:
                        seat.note_reward(raw)
                    if status != DECIDES:
                        life = seat.record(name, False, raw, status == TRUNCATED)
                        episode.vacate(seat)
                        if claimed:
                            step.lives.append(life)
                    elif seat.age >= rules.max_t and claimed:
                        episode.overdue = True
                elif status == DECIDES:
                    seat = episode.start_life(name, body, arrived.teams[row], rows)
                    arrived.rewards[row] = arrived.group_rewards[row] = 0.0  # no action of this life earned them
                    if self._runs_on:  # yet the game counts them in its score
                        seat.score, seat.group_score = raw, share
                else:  # an ending with no decision before it
                    if seat is not None and seat.alive:
                        episode.vacate(seat)
                    continue
                arrived.slots[row], arrived.ages[row] = seat.slot, seat.age
                if status == DECIDES:
                    seat.group = arrived.groups[row]
                    deciding.append(row)
                    seats.append(seat)
            if own_accumulation and claimed and episode.scoring and len(completed) > before:
                episode.accumulate(name, rules)

        if deciding:
            self.waiting[name] = arrived if len(deciding) > row else arrived.take(deciding), seats
        if claimed and completed:
            states, actions = gather_decisions(decisions)
            next_states = arrived if len(completed) > row else arrived.take(completed)
            step.counts[name] = len(completed)
            done, truncated = np.array(endings, bool), np.array([status == TRUNCATED for status in endings])
            rewards = np.array(next_states.rewards)
            step.experiences[name] = Experience(states, actions, rewards, next_states, done, truncated)
            if parts[0][1].infos:
                infos = [info for _, rows in parts for info in rows.infos or [None] * len(rows.ids)]
                step.infos[name] = [infos[row] for row in completed]

    def _score(self, episode: Episode, rules: Rules, step: Step, hit_max_t: bool) -> None:
        """Score the episode and end it. A scored life that is still open counts as it stands."""
        if self._runs_on:
            episode.score_the_rest(self._empty, rules, step.lives)
        seats = [(name, seat) for name in self._empty for seat in episode.seats[name] if seat.scoring and seat.played]
        step.lives += [seat.record(name, cut=True) for name, seat in seats]
        score = as_score(rules.score_episode(episode.brain_scores(self._empty, rules)))
        step.results.append(Result(episode.copy, episode.t, score, hit_max_t, len(seats)))
        episode.end()
        if hit_max_t and self._runs_on:
            self._report_absent(episode)

    def _report_absent(self, episode: Episode) -> None:
        for name in self._empty.keys() - self._never_returned:
            seats = episode.seats[name]
            if any(seat.decisions for seat in seats) and not any(seat.played or seat.alive for seat in seats):
                self._never_returned.add(name)
                log.warning(
                    "The agents of %r ended and did not come back, so they are not scored. "
                    "If the game restarts them only at a reset, use --reset-each-episode.",
                    name,
                )

    def _cut(self, episode: Episode, step: Step) -> None:
        """Truncate the copy's open lives, as it is going to be reset."""
        for experience in step.experiences.values():
            for row, slot in enumerate(experience.state.slots):
                if slot % self.pool.count == episode.copy and not experience.done[row]:
                    experience.done[row] = experience.truncated[row] = True
        self._abandon(episode, told=True)
        for name, (states, seats) in list(self.waiting.items()):
            if rows_left := [row for row, seat in enumerate(seats) if seat.alive]:
                self.waiting[name] = states.take(rows_left), [seats[row] for row in rows_left]
            else:
                del self.waiting[name]

    def _abandon(self, episode: Episode, told: bool = False) -> None:
        """End its lives. If the agents are `told` by this tick's steps, that leaves those whose outcome is awaited."""
        episode.running = episode.scoring = False
        for name, seats in episode.seats.items():
            living = [seat for seat in seats if seat.alive]
            self._tell_cut(name, [seat for seat in living if seat.decision or (seat.age and not told)])
            for seat in living:
                seat.forget()
                episode.vacate(seat)

    def _tell_cut(self, name: str, seats: list[Seat]) -> None:
        if seats and self._brain_set and name in self._empty:
            self._brain_set[name].end_lives([seat.slot for seat in seats], self.pool.count)

"""The one acting loop. Warmup, training, evaluation, hook agents and remote actors all consume it.

It carries rows and actions between the environment and the brains. A tick is one message from each environment instance
that is ready, and a round is one episode for each agent of an instance. `Slots` follows who is who, and `Round` scores.
"""

import logging
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from brains.brain import BrainSet
from brains.envs.base import TRUNCATED, Rows, Tick
from brains.envs.pool import EnvPool, Request
from brains.errors import UserError, suggest
from brains.loop.episode import Running
from brains.loop.rows import as_actions, empty_experience, gather_decisions, join_rows, note_extras
from brains.loop.rules import (
    Rules,
    default_brain_reward_accumulation_fn,
    default_preprocess_brain_actions_for_env_fn,
    join_actions,
)
from brains.loop.scoring import Round
from brains.loop.slots import Arrivals, Seat, Slots
from brains.loop.step import Step
from brains.specs import BrainSpec
from brains.steps import Experience, States

__all__ = ["Loop", "Step"]

log = logging.getLogger(__name__)

Waiting = dict[str, tuple[States, list[Seat]]]  # by behaviour, the rows that need an action
Answer = tuple[int, Tick | None]  # an instance's number, and its tick. None stands for a crash


class Loop:
    """Plays the instances of an environment with a set of brains, one tick at a time."""

    def __init__(self, pool: EnvPool, seed: int = 0) -> None:
        self.pool = pool
        self.specs: dict[str, BrainSpec] = dict(pool.envs[0].specs)
        self.waiting: Waiting = {}
        self._runs_on = pool.envs[0].runs_on
        self._rounds = {instance: Round(Slots(instance, pool.count, self._runs_on)) for instance in range(pool.count)}
        self._ready = list(self._rounds)  # the instances that wait for us
        self._early: list[Answer] = []  # those that came in outside a tick
        self._rounds_left = dict.fromkeys(self._rounds, math.inf)
        self._rng = np.random.default_rng(seed)
        self._brain_set: BrainSet | None = None
        self._names: list[str] = []  # its brains, also those whose behaviour has yet to appear
        self._empty: dict[str, Experience] = {}  # by claimed behaviour
        self._never_returned: set[str] = set()  # behaviours that were reported for it

    def play(
        self,
        brain_set: BrainSet,
        rules: Rules,
        rounds: int | None = None,
        again: Callable[[], bool] = lambda: False,
        interlude: bool = False,
    ) -> Generator[Step, None, None]:
        """Play fresh rounds: without end, or a fixed share of `rounds` on each instance, so that none is favoured.

        While `again` returns true, as many rounds follow again. An `interlude`, such as an evaluation during training,
        takes over from other play without a reset, and hands back to it.
        """
        leave = self.hand_over if interlude else self.stop
        leave()
        self.attach(brain_set)
        shares = {
            instance: math.inf if rounds is None else len(range(index, rounds, len(self._rounds)))
            for index, instance in enumerate(self._rounds)
        }
        try:
            while True:
                self._rounds_left = shares.copy()
                while any(self._rounds_left.values()) or self.playing:
                    yield self.tick(rules)
                if not again():
                    break
        except GeneratorExit:
            pass
        except BaseException:  # perhaps halfway through a tick
            self.stop()
            raise
        leave()

    @property
    def playing(self) -> bool:
        return any(each.scoring for each in self._rounds.values())

    def running(self) -> Running:
        """The open episodes that will count for the brains' scores."""
        rounds = self._rounds.values()
        return {
            name: {slot: length for each in rounds for slot, length in each.open_episodes(name).items()}
            for name in self._empty
        }

    @contextmanager
    def one_instance(self) -> Iterator[None]:
        """Inside this, one instance plays, if possible one that is between two rounds. The others wait, and go on."""
        rounds = self._rounds
        chosen = next((instance for instance in self._ready if not rounds[instance].scoring), 0)
        answers = self._early + (self.pool.exchange({}, everyone=True) if self.pool.busy else [])
        answers = [answer for answer in answers if answer[0] not in self._ready]  # or else its round was abandoned
        others = [instance for instance in self._ready if instance != chosen]
        waiting = _rows_where(self.waiting, lambda seat: seat.slot % self.pool.count != chosen)
        self.waiting = _rows_where(self.waiting, lambda seat: seat.slot % self.pool.count == chosen)
        self._rounds = {chosen: rounds[chosen]}
        self._ready = [instance for instance in self._ready if instance == chosen]
        self._early = [answer for answer in answers if answer[0] == chosen]
        try:
            yield
        finally:
            self._rounds, self._rounds_left = rounds, dict.fromkeys(rounds, math.inf)
            self._ready += others
            self._early += [answer for answer in answers if answer[0] != chosen]
            for name, (states, seats) in self.waiting.items():
                waiting[name] = _joined(waiting[name], (states, seats)) if name in waiting else (states, seats)
            self.waiting = waiting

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

    def change(self, specs: Sequence[BrainSpec]) -> None:
        """Behaviours have other sensors or actions from now on, so the brains must be attached again."""
        self.stop()
        self.pool.expect(specs)
        self.specs |= {spec.name: spec for spec in specs}
        self._brain_set, self._empty = None, {}

    def _claim(self, brain_set: BrainSet, spec: BrainSpec) -> None:
        if brain_set.claim(spec):
            self._empty[spec.name] = empty_experience(spec, self.pool.count)
        else:
            log.warning("No brain claims behaviour %r, so it acts randomly and is not scored.", spec.name)
        self._names = brain_set.names()

    def stop(self) -> None:
        """Abandon the running rounds, unscored. The next tick resets every instance."""
        for each in self._rounds.values():
            self._abandon(each)
        self.waiting, self._early, self._ready = {}, [], list(self._rounds)
        self._rounds_left = dict.fromkeys(self._rounds, math.inf)

    def restart(self) -> None:
        """Reset each instance soon, but not before each of its agents has finished an episode since the last reset."""
        for each in self._rounds.values():
            each.outdated = True

    def hand_over(self) -> None:
        """Like `stop`, but with no reset where episodes run on.

        The brains are still told that their episodes end here.
        """
        if not self._runs_on:
            self.stop()
            return
        for each in self._rounds.values():
            each.end()
            for name, seats in each.slots.seats.items():
                begun = [seat for seat in seats if seat.alive and (seat.age or seat.decision)]
                self._tell_cut(name, begun)
                for seat in begun:
                    seat.whole, seat.age, seat.decision = False, 0, None
                    seat.record(name, each.slots.instance, cut=True)
        for name, (states, seats) in self.waiting.items():
            zeros = [0.0] * len(seats)
            self.waiting[name] = replace(states, ages=[0] * len(seats), rewards=zeros, group_rewards=zeros), seats
        self._rounds_left = dict.fromkeys(self._rounds, math.inf)

    def tick(self, rules: Rules, states: Mapping[str, States] | None = None, everyone: bool = False) -> Step:
        """Answer the waiting rows, reset the instances that need it, and take in what comes back.

        `states` stand in for what the waiting rows observe. With `everyone`, it waits for all instances.
        """
        if self.pool.busy and len(self._ready) == len(self._rounds):
            self.pool.exchange({}, everyone=True)  # answers that belong to abandoned rounds
        requests: dict[int, Request] = {}
        for instance in self._ready:
            each = self._rounds[instance]
            if each.slots.running:  # also past its share of the rounds, unscored
                requests[instance] = {}
            if not each.scoring and self._rounds_left[instance]:
                self._rounds_left[instance] -= 1
                each.begin()
                requests.setdefault(instance, rules.train_mode)
        if self.waiting:
            self._act(rules, states, requests)
        answers = self._early + self.pool.exchange(requests, everyone)
        self._early, self._ready = [], [instance for instance, _ in answers]
        return self._take_in(answers, rules)

    def _act(self, rules: Rules, given: Mapping[str, States] | None, requests: dict[int, Any]) -> None:
        """One forward pass for each agent. Each seat remembers its decision, and each instance gets its rows."""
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
                if row == len(seats) or (seats[row].slot - seat.slot) % count:  # the last row of its instance
                    requests[seat.slot % count][name], start = actions[start:row], row
        self.waiting = {}

    def _take_in(self, answers: list[Answer], rules: Rules) -> Step:
        step = Step({}, {}, 0, [], [], [])
        parts: dict[str, list[tuple[Round, Rows]]] = {}
        for instance, tick in answers:
            each = self._rounds[instance]
            if tick is None:  # the instance crashed, so this round is played again
                self._rounds_left[instance] += each.scoring
                self._abandon(each)
                continue
            each.slots.ticks += 1
            for name, rows in tick.rows.items():
                if name not in self.specs:
                    self.meet(self.pool.envs[instance].specs)
                parts.setdefault(name, []).append((each, rows))
            if tick.stats:
                step.stats += tick.stats

        step.experiences = self._empty.copy()
        for name, its_parts in parts.items():
            self._take_rows(name, its_parts, rules, step)
        for instance, tick in answers:
            if tick is not None:
                self._end_tick(self._rounds[instance], tick.over, rules, step)
        if len(step.counts) > 1:  # in the order of the brains, whichever reported first
            step.counts = {name: step.counts[name] for name in self._empty if name in step.counts}
        for name in step.counts:
            step.experiences[name].t_step = step.t
        return step

    def _take_rows(self, name: str, parts: list[tuple[Round, Rows]], rules: Rules, step: Step) -> None:
        """Turn one behaviour's rows into the states that wait for an action, and the experience that they complete."""
        spec, claimed = self.specs[name], name in self._empty
        arrivals = Arrivals(join_rows(spec, [rows for _, rows in parts], self.pool.count))
        arrived, deciding, completing = arrivals.states, arrivals.deciding, arrivals.completing
        accumulates = rules.accumulate_rewards is not default_brain_reward_accumulation_fn
        for each, rows in parts:
            before = len(completing) + each.endings
            each.slots.follow(spec, rows, arrivals, each, accumulates)
            if accumulates and claimed and each.scoring and len(completing) + each.endings > before:
                each.accumulate(name, rules)

        if deciding:
            self.waiting[name] = arrived if len(deciding) == arrivals.count else arrived.take(deciding), arrivals.seats
        if claimed and completing:
            states, actions = gather_decisions(arrivals.decisions)
            next_states = arrived if len(completing) == arrivals.count else arrived.take(completing)
            step.counts[name] = len(completing)
            done = np.array(arrivals.statuses, bool)
            truncated = np.array([status == TRUNCATED for status in arrivals.statuses])
            rewards = np.array(next_states.rewards)
            step.experiences[name] = Experience(states, actions, rewards, next_states, done, truncated)
            if parts[0][1].infos:
                infos = [info for _, rows in parts for info in rows.infos or [None] * len(rows.ids)]
                step.infos[name] = [infos[row] for row in completing]

    def _end_tick(self, each: Round, game_over: bool, rules: Rules, step: Step) -> None:
        """End the instance's round if it is over, and see whether the instance needs a reset."""
        slots, brains = each.slots, self._empty
        each.report_endings(brains, step)
        step.t = max(step.t, slots.t)
        ended = game_over or (each.scoring and slots.t and each.is_over(self._names, rules))
        overdue = each.scoring and each.is_overdue(brains, rules.max_t)
        if game_over:
            step.over.append(slots.instance)
        if ended or overdue:
            resets = not self._runs_on or overdue or game_over
            if each.scoring:
                each.score(brains, rules, step, not ended, resets)
                if self._runs_on and not ended:
                    self._report_absent(each.absent(brains))
            if resets:
                self._cut(each, step)
        elif each.outdated and self._runs_on and all(seat.settled for seat in slots if seat.alive):
            self._rounds_left[slots.instance] += each.scoring
            self._cut(each, step)

    def _report_absent(self, names: set[str]) -> None:
        for name in names - self._never_returned:
            self._never_returned.add(name)
            log.warning(
                "The agents of %r ended and did not come back, so they are not scored. "
                "If the game restarts them only at a reset, use --reset-each-episode.",
                name,
            )

    def _cut(self, each: Round, step: Step) -> None:
        """Truncate the instance's open episodes, as it is going to be reset."""
        for experience in step.experiences.values():
            for row, slot in enumerate(experience.state.slots):
                if slot % self.pool.count == each.slots.instance and not experience.done[row]:
                    experience.done[row] = experience.truncated[row] = True
        self._abandon(each, told=True)
        self.waiting = _rows_where(self.waiting, lambda seat: seat.alive)

    def _abandon(self, each: Round, told: bool = False) -> None:
        """End the round's episodes.

        With `told`, this tick's steps report the end, so only the agents that still await an outcome need `end_lives`.
        """
        each.slots.running = each.scoring = False
        for name, seats in each.slots.seats.items():
            living = [seat for seat in seats if seat.alive]
            self._tell_cut(name, [seat for seat in living if seat.decision or (seat.age and not told)])
            for seat in living:
                seat.forget()
                each.slots.vacate(seat)

    def _tell_cut(self, name: str, seats: list[Seat]) -> None:
        if seats and self._brain_set and name in self._empty:
            self._brain_set[name].end_lives([seat.slot for seat in seats], self.pool.count)


def _rows_where(waiting: Waiting, keep: Callable[[Seat], bool]) -> Waiting:
    kept = {name: [row for row, seat in enumerate(seats) if keep(seat)] for name, (_, seats) in waiting.items()}
    return {
        name: (states.take(kept[name]), [seats[row] for row in kept[name]])
        for name, (states, seats) in waiting.items()
        if kept[name]
    }


def _joined(*parts: tuple[States, list[Seat]]) -> tuple[States, list[Seat]]:
    first = parts[0][0]
    rows = [(states, row) for states, seats in parts for row in range(len(seats))]
    return States.join(first.spec, rows, first.copies), [seat for _, seats in parts for seat in seats]

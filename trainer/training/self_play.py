"""Self-play as mlagents-learn has it: one side learns, while past snapshots play the others.

A change of sides resets nothing. Each agent stays a learner, or an opponent, until its episode ends.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.base import actor_of, policy_of
from brains.brain import Brain, BrainSet
from brains.errors import UserError
from brains.loop.acting import Step
from brains.loop.episode import Episode, Running
from brains.specs import BrainSpec
from brains.steps import Action, States
from trainer.config import SelfPlaySettings
from trainer.training.referee import Side, sides_of

log = logging.getLogger(__name__)

HANDICAP_STEP = 24  # times the step of a rating, as the handicap has to keep up with exploration


@dataclass(eq=False)
class Snapshot:
    """A policy and its rating."""

    elo: float
    weights: dict[str, np.ndarray] | None = None  # None is the agent as it stands


class SelfPlayBrain(Brain):
    """Stands in for a brain in the acting loop, and gives the rows of the sides that do not learn to an opponent."""

    def __init__(self, brain: Brain, settings: SelfPlaySettings, league: "League") -> None:
        frozen = actor_of(brain.agents[0], seed=0)
        if len(brain.agents) > 1 or not (frozen and (frozen_policy := policy_of(frozen))):
            raise UserError(
                f"Self-play needs {brain.name!r} to have one algorithm with a network, such as dqn, for all its agents."
            )
        super().__init__(brain.name, brain.agents)
        self.settings = settings
        self.current = self.opponent = Snapshot(settings.initial_elo)
        # By team, the points that exploring and playing that side cost the learner against its own greedy play.
        self.handicaps: defaultdict[int, float] = defaultdict(float)
        self.pool: deque[Snapshot] = deque(maxlen=settings.window)
        self.since_save = self.since_swap = 0  # its own steps, and its opponent's
        self.learning_slots: dict[int, int] = {}  # those whose latest episode learns, each with its team
        self._league = league
        self._frozen, self._frozen_policy = frozen, frozen_policy
        self._frozen.set_mode("eval")
        self.save()

    def save(self) -> None:
        self.pool.append(Snapshot(self.current.elo, self.agents[0].acting_policy().get_weights()))
        self.since_save = 0

    def swap(self, rng: np.random.Generator) -> None:
        latest = rng.random() < self.settings.play_against_latest_model_ratio
        self.face(self.current if latest else self.pool[rng.integers(len(self.pool))])
        self.since_swap = 0

    def face(self, opponent: Snapshot) -> None:
        self.opponent = opponent
        self._frozen_policy.set_weights(opponent.weights or self.agents[0].acting_policy().get_weights())

    def get_actions(self, states: States, random: bool = False) -> list[Action]:
        if 0 in states.ages:
            self._cast(states)
        learns = np.array([slot in self.learning_slots for slot in states.slots])
        values: np.ndarray = np.zeros((len(states), states.spec.actions.width), states.spec.actions.dtype)
        extras = {}  # the learner's; the opponent's rows hold zeros, and are never taught
        for agent, rows in ((self.agents[0], np.flatnonzero(learns)), (self._frozen, np.flatnonzero(~learns))):
            if len(rows):
                action = agent.get_action(states.take(rows.tolist()))
                values[rows] = action.value
                if action.extras and agent is not self._frozen:
                    for key, array in action.extras.items():
                        extras[key] = np.zeros((len(states), *array.shape[1:]), array.dtype)
                        extras[key][rows] = array
        return [Action(values, extras or None)]

    def _cast(self, states: States) -> None:
        """Make each episode that begins a learner's or an opponent's."""
        learners = self._league.learners(self.name, states.teams)
        for slot, age, team, learns in zip(states.slots, states.ages, states.teams, learners, strict=True):
            if not age and learns:
                self.learning_slots[slot] = team
            elif not age:
                self.learning_slots.pop(slot, None)

    def end_lives(self, slots: Sequence[int], instances: int) -> None:
        self.agents[0].end_lives(slots)


class League:
    """Gives the sides their turns to learn, and rates them."""

    def __init__(self, settings: Callable[[str], SelfPlaySettings | None], seed: int) -> None:
        self.brains: dict[str, SelfPlayBrain] = {}
        self._settings = settings
        self._rng = np.random.default_rng(seed)
        self._members: Side = set()
        self._learning: Side = set()
        self._turn = self._turn_steps = 0
        self._scored_learned: dict[tuple[str, int], bool] = {}  # by brain and slot, of its latest scored episode
        self._stored: dict[str, Any] = {}  # by name, a checkpoint's state until that brain appears

    def field(self, brain_set: BrainSet) -> BrainSet:
        """The brains as the acting loop should see them in training."""

        def stand_in(spec: BrainSpec) -> Brain | None:
            brain = brain_set.claim(spec)
            if brain is None or (settings := self._settings(brain.name)) is None:
                return brain
            if brain.name not in self.brains:
                self.brains[brain.name] = SelfPlayBrain(brain, settings, self)
                self._restore(self.brains[brain.name])
            return self.brains[brain.name]

        return BrainSet(factory=stand_in)

    def learners(self, name: str, teams: Sequence[int]) -> list[bool]:
        """Whether each of these teams of the behaviour is on the side whose turn it is."""
        if not self._members >= (members := {(team, name) for team in teams}):
            self._members |= members
            self._choose_side()
            for other, member in self.brains.items():  # those that were cast before all sides had shown up
                slots = member.learning_slots.items()
                member.learning_slots = {slot: team for slot, team in slots if (team, other) in self._learning}
        return [(team, name) in self._learning for team in teams]

    def _choose_side(self) -> None:
        sides = sides_of(self._members)
        self._learning = sides[self._turn % len(sides)]

    def sift(self, step: Step) -> None:
        """Take the opponents' rows and episodes out of a step, and rate the matches that have ended."""
        for name in step.counts.keys() & self.brains.keys():
            member, states = self.brains[name], step.experiences[name].state
            kept = [row for row, slot in enumerate(states.slots) if slot in member.learning_slots]
            step.experiences[name] = step.experiences[name].take(kept)
            member.since_swap += step.counts[name] - len(kept)
            member.since_save += len(kept)
            self._turn_steps += sum((states.teams[row], name) in self._learning for row in kept)
            step.counts[name] = len(kept)
        if step.episodes or step.finished:
            self._scored_learned |= {
                (episode.brain, episode.slot): self._learns(episode) for episode in step.episodes if episode.scored
            }
            step.episodes = [episode for episode in step.episodes if self._learns(episode)]
            step.finished = [  # a scored one may come only with the end of its round, when its slot has moved on
                episode
                for episode in step.finished
                if (self._scored_learned[episode.brain, episode.slot] if episode.scored else self._learns(episode))
            ]
            self._rate_matches(step.episodes)

    def _learns(self, episode: Episode) -> bool:
        if episode.brain not in self.brains:
            return True
        if not episode.length:  # it never acted, so it was never cast
            return self.learners(episode.brain, [episode.team])[0]
        return episode.slot in self.brains[episode.brain].learning_slots

    def of_learners(self, running: Running) -> Running:
        """The running episodes without the opponents'."""
        for name, member in self.brains.items():
            running[name] = {slot: n for slot, n in running.get(name, {}).items() if slot in member.learning_slots}
        return running

    def _rate_matches(self, episodes: Sequence[Episode]) -> None:
        """Rate a group's match once, when all its members are done, and no interrupted one, as mlagents-learn does."""
        matches = defaultdict(list)
        for episode in episodes:
            if episode.brain in self.brains and not episode.group_plays_on:
                match = episode.brain, episode.team, episode.instance, episode.group or -1 - episode.slot
                matches[match].append(episode)
        for (name, team, *_), last in matches.items():
            if not any(episode.cut or episode.truncated for episode in last):
                self._rate(name, team, sum(episode.final_reward for episode in last))

    def _rate(self, name: str, team: int, final_reward: float) -> None:
        """Move the ratings by a learner's result, which is the sign of its last reward."""
        others = sorted({other for side in sides_of(self._members) if (team, name) not in side for _, other in side})
        if not others:
            return
        member, opponents = self.brains[name], [self.brains[other].opponent for other in others]
        gap = np.mean([opponent.elo for opponent in opponents]) - member.current.elo + member.handicaps[team]
        change = float((np.sign(final_reward) + 1) / 2 - 1 / (1 + 10 ** (gap / 400)))
        if opponents == [member.current]:
            member.handicaps[team] -= HANDICAP_STEP * change
        else:
            member.current.elo += change
            for opponent in opponents:
                opponent.elo -= change

    def advance(self, budgets: Mapping[str, float]) -> bool:
        """Save snapshots and swap opponents as they fall due. True if the turn passes to another side.

        `budgets` has the steps in all of each brain that still learns.
        """
        for _, member in sorted(self.brains.items()):
            if member.since_save >= member.settings.save_steps:
                member.save()
            if member.since_swap >= member.settings.swap_steps:
                member.swap(self._rng)
        names = [name for _, name in self._learning if name in budgets]
        if any(self._turn_steps < self.brains[name].settings.turn(budgets[name]) for name in names):
            return False
        if not any(name in budgets for _, name in self._members - self._learning):  # nobody waits for a turn
            return False
        self._turn, self._turn_steps = self._turn + 1, 0
        self._choose_side()
        for _, member in sorted(self.brains.items()):
            member.swap(self._rng)
        return True

    def warn_if_alone(self) -> None:
        if len(sides_of(self._members)) == 1:
            log.warning(
                "Self-play found no opponent. Give the sides different team ids, or `self_play` to both brains."
            )

    def state_dict(self) -> dict[str, Any]:
        brains = {
            name: {
                "elo": member.current.elo,
                "handicaps": dict(member.handicaps),
                "pool": [{"elo": snapshot.elo, "weights": snapshot.weights} for snapshot in member.pool],
                "opponent": member.pool.index(member.opponent) if member.opponent in member.pool else None,
                "since": [member.since_save, member.since_swap],
            }
            for name, member in self.brains.items()
        }
        return {
            "clubs": self._stored | brains,
            "turn": [self._turn, self._turn_steps],
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stored = dict(state["clubs"])
        (self._turn, self._turn_steps), self._rng.bit_generator.state = state["turn"], state["rng"]

    def _restore(self, member: SelfPlayBrain) -> None:
        if state := self._stored.pop(member.name, None):
            snapshots = [Snapshot(**snapshot) for snapshot in state["pool"]]
            for snapshot in snapshots:  # one that does not fit must show now, and not when its turn comes
                member.face(snapshot)
            member.pool.clear()
            member.pool.extend(snapshots)
            member.current.elo, (member.since_save, member.since_swap) = state["elo"], state["since"]
            member.handicaps.update(state["handicaps"])
            member.face(member.current if state["opponent"] is None else snapshots[state["opponent"]])

"""A match: the brains play each side of a game in turn, while an opponent plays the others."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.base import RandomAgent
from brains.brain import Brain, BrainSet
from brains.errors import UserError, suggest
from brains.loop.acting import Loop, Step
from brains.loop.episode import Result
from brains.loop.rows import as_actions, note_extras
from brains.loop.rules import Rules, as_score, join_actions
from brains.steps import Action, Experience, States, take_extras
from trainer.config import RunConfig
from trainer.models import Models, holds_models
from trainer.restore import brains_to_play
from trainer.storage.checkpoint import Checkpoint
from trainer.training.evaluation import Evaluation, play_greedily
from trainer.training.referee import Referee, Side, sides_of

OUTCOMES = {1: "wins", 0: "draws", -1: "losses"}
SCOUTED_ROUNDS = 20  # of random play, in which a second side must show itself


@dataclass
class Match(Evaluation):
    """An evaluation of the brains' own episodes, with their wins, draws and losses by side."""

    sides: dict[str, Counter[str]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        sides = {name: {key: counts[key] for key in OUTCOMES.values()} for name, counts in self.sides.items()}
        totals = {key: sum(counts[key] for counts in sides.values()) for key in OUTCOMES.values()}
        return super().to_dict() | totals | {"sides": sides}


class SharedBrain(Brain):
    """Stands in for a brain in the acting loop, and gives the rows of the other sides to the opponent's."""

    def __init__(self, own: Brain, opponent: Brain, side: Side) -> None:
        super().__init__(own.name, own.agents + opponent.agents)
        self._own, self._opponent, self._side = own, opponent, side

    def get_actions(self, states: States, random: bool = False) -> list[Action]:
        actions: dict[int, Action] = {}
        for brain, rows in self._split(states):
            share = states.take(rows)
            answers = brain.get_actions(share, random)
            values = as_actions(join_actions(answers), share)
            note_extras(share, answers)
            for index, row in enumerate(rows):
                extras, at = share.extras_rows[index] if share.extras_rows else (None, 0)
                actions[row] = Action(values[index : index + 1], take_extras(extras, [at]))
        return [actions[row] for row in range(len(states))]

    def step(self, experience: Experience, learn: bool = True) -> None:
        for brain, rows in self._split(experience.state):
            brain.step(experience.take(rows), learn=False)

    def end_lives(self, slots: Sequence[int], instances: int) -> None:
        for brain in (self._own, self._opponent):
            brain.end_lives(slots, instances)

    def _split(self, states: States) -> list[tuple[Brain, list[int]]]:
        is_own = np.array([(team, self.name) in self._side for team in states.teams])
        shares = (self._own, np.flatnonzero(is_own)), (self._opponent, np.flatnonzero(~is_own))
        return [(brain, rows.tolist()) for brain, rows in shares if len(rows)]


def make_opponents(opponent: Any, loop: Loop, config: RunConfig) -> BrainSet:
    """Brains as they are, "random", or those of a run, a checkpoint or ONNX files."""
    if isinstance(opponent, BrainSet):
        return opponent
    if opponent == "random":
        return _random_players(loop, config.env_settings.seed)
    if not isinstance(opponent, str | Path):
        raise UserError(f"An opponent is a BrainSet, 'random' or a path, not a {type(opponent).__name__}.")
    if holds_models(opponent):
        return Models(opponent).brains(loop.specs.values(), config.env_settings.seed + 1)
    return brains_to_play(Checkpoint(opponent), config.torch_settings.device, config.checkpoint_settings.trust)


def play_match(
    loop: Loop,
    brain_set: BrainSet,
    opponents: BrainSet,
    rules: Rules,
    rounds: int,
    match: Match,
    on_step: Callable[[Step], None] = lambda step: None,
    on_round: Callable[[Result], None] = lambda result: None,
) -> None:
    """Add this many greedy rounds on each side to `match`."""
    names = [name for name in brain_set.names() if name in loop.specs]
    for name in names:
        if name not in opponents:
            raise UserError(f"The opponent has no brain {name!r}. {suggest(name, opponents.names())}")
        opponents.claim(loop.specs[name])

    def play_as(side: Side, outcomes: Counter[str]) -> None:
        scores: dict[int, dict[str, list[float]]] = {}  # by instance and brain, those of this round's own episodes
        others = [other for other in sides.values() if other is not side]
        referee = Referee([side, *others], one_match, loop.pool.envs[0].runs_on)

        def count(step: Step) -> None:
            match.steps += sum(step.counts.values())
            match.cuts.add(step)
            outcomes.update(OUTCOMES[result] for result in referee.results(step))
            for episode in step.episodes:
                if episode.scored and (episode.team, episode.brain) in side:
                    match.scores[episode.brain].append(episode.score)
                    scores.setdefault(episode.instance, {}).setdefault(episode.brain, []).append(episode.score)
            on_step(_share_of(side, step))
            for result in step.results:
                own = {name: np.array(values) for name, values in scores.pop(result.instance, {}).items()}
                score = as_score(rules.score_round(own)) if own else 0.0
                match.episodes.add(score)
                on_round(result._replace(score=score))

        players = BrainSet(SharedBrain(brain_set[name], opponents[name], side) for name in names)
        play_greedily(loop, players, rules, rounds, Evaluation(), count)

    sides, one_match = _find_sides(loop, names, rules)
    match.sides = {label: Counter() for label in sides}
    for label, side in sides.items():
        play_as(side, match.sides[label])


def _share_of(side: Side, step: Step) -> Step:
    """The step with the rows of this side only."""
    share = replace(step, experiences={}, counts={}, infos={})
    for name in step.counts:
        experience = step.experiences[name]
        if rows := [row for row, team in enumerate(experience.state.teams) if (team, name) in side]:
            share.experiences[name], share.counts[name] = experience.take(rows), len(rows)
            share.infos[name] = [step.infos[name][row] for row in rows] if name in step.infos else []
    return share


def _find_sides(loop: Loop, names: Sequence[str], rules: Rules) -> tuple[dict[str, Side], bool]:
    """The sides by their labels, and whether the whole game ends with a match. Only play shows either."""
    members: Side = set()
    one_match = False
    with closing(loop.play(_random_players(loop, 0), rules, SCOUTED_ROUNDS)) as steps:
        for step in steps:
            members |= {(episode.team, episode.brain) for episode in step.episodes if episode.brain in names}
            one_match |= bool(step.over)
            if step.results and len(members) > 1:
                break
    if len(sides := sides_of(members)) < 2:
        raise UserError("An opponent needs a game with two sides: two teams, or two behaviours. This one has one.")
    has_teams = len({team for team, _ in members}) > 1
    return {_label(side, has_teams): side for side in sides}, one_match


def _label(side: Side, has_teams: bool) -> str:
    return ", ".join(sorted(name for _, name in side)) + f" (team {min(side)[0]})" * has_teams


def _random_players(loop: Loop, seed: int) -> BrainSet:
    seeds = np.random.SeedSequence(seed).generate_state(len(loop.specs)).tolist()
    return BrainSet(Brain(name, [RandomAgent(spec, seed=seeds.pop())]) for name, spec in loop.specs.items())

"""Greedy play, and what it scored."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from agents.base import policy_of
from brains.brain import Brain, BrainSet
from brains.loop.acting import Loop, Step
from brains.loop.episode import Result
from brains.loop.rules import Rules
from trainer.callbacks import Goal
from trainer.export import as_exported
from trainer.export.drawing import check_temperature
from trainer.models import ModelAgent
from trainer.scores import Scores
from trainer.training.action_changes import ActionChanges

log = logging.getLogger(__name__)

Weights = dict[tuple[str, int], dict[str, np.ndarray]]  # by brain and the agent's number in it


class Allowance(NamedTuple):
    """The steps that an evaluation during training may take."""

    usual: float  # after these it begins no further round
    most: float  # here it is broken off


class _OutOfSteps(Exception):
    """Breaks an evaluation off."""


@dataclass
class Cuts:
    """Counts the scored episodes, and those of them that max_t cut."""

    episodes: int = 0
    cut: int = 0
    max_t: int = 0
    told: bool = False

    def add(self, step: Step) -> None:
        self.episodes += sum(episode.scored for episode in step.episodes)
        for result in step.results:
            if result.hit_max_t:
                self.cut, self.max_t = self.cut + result.cut_episodes, result.t

    def warn(self) -> None:
        """Say once that most are cut."""
        if self.cut > self.episodes / 2 and not self.told:
            log.warning(
                "Most episodes are cut at max_t = %d, which may hide a final reward. Raise --max-t.", self.max_t
            )
            self.told = True


@dataclass
class Evaluation:
    """The scores of some greedy rounds, and by brain the `scores` of the episodes in them."""

    episodes: Scores = field(default_factory=Scores)  # a score for each round
    scores: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    steps: int = 0
    cuts: Cuts = field(default_factory=Cuts)
    action_changes: ActionChanges = field(default_factory=ActionChanges)
    weights: Weights = field(default_factory=dict)  # those that played, if the agents have moved on since

    @property
    def mean(self) -> float:
        return float(np.mean(self.episodes.scores))

    def interval(self, brain: str) -> float:
        """Half the width of a 95% Student's t interval for the brain's mean, taking its episodes as independent."""
        scores = self.scores[brain]
        if len(scores) < 2:
            return math.nan
        n = len(scores) - 1  # the quantile by its expansion in 1 / n, which is within 0.5% from n = 3
        t = {1: 12.706, 2: 4.303}.get(n) or 1.96 + 2.3724 / n + 2.8227 / n**2 + 2.556 / n**3 + 1.59 / n**4
        return t * float(np.std(scores, ddof=1)) / math.sqrt(len(scores))

    def to_dict(self) -> dict[str, Any]:
        statistics: dict[str, Callable[..., Any]] = {"mean": np.mean, "std": np.std, "min": np.min, "max": np.max}
        brains = {
            name: {key: float(statistic(scores)) for key, statistic in statistics.items()} | {"lives": len(scores)}
            for name, scores in sorted(self.scores.items())
        }
        for name, change in self.action_changes.means().items():
            if name in brains:
                brains[name]["action_change"] = round(change, 3)
        return {"episodes": len(self.episodes), "mean": self.mean, "brains": brains}


@contextmanager
def mode(brain_set: BrainSet, training: bool, warmup: bool = False) -> Iterator[None]:
    """Put the agents in a mode, those of late brains too, and afterwards back."""
    before = {id(agent): agent.training for agent in brain_set.agents()}
    factory = brain_set.factory

    def enter(brain: Any) -> Any:
        for agent in brain.agents if brain else ():
            agent.set_mode("train" if training and brain.learning else "eval")
            agent.set_warmup(warmup)
        return brain

    for brain in brain_set.brains():
        enter(brain)
    brain_set.factory = factory and (lambda spec: enter(factory(spec)))
    try:
        yield
    finally:
        brain_set.factory = factory
        for agent in brain_set.agents():
            agent.set_mode("train" if before.get(id(agent), True) else "eval")
            agent.set_warmup(False)


@contextmanager
def players_for(brain_set: BrainSet, deterministic: bool, temperature: float, seed: int) -> Iterator[BrainSet]:
    """The brains that play in an evaluation. At a temperature, those are the models that an export would write."""
    check_temperature(temperature)
    deterministic = deterministic or temperature == 0
    if temperature != 1 and not deterministic:
        rng, players = np.random.default_rng(seed), BrainSet(factory=brain_set.factory)
        for name, brain in brain_set:
            agents = [as_exported(agent, name, temperature, int(rng.integers(2**62))) for agent in brain.agents]
            players.add(Brain(name, agents))
        yield players
        return
    with ExitStack() as stack:

        def enter(brain: Any) -> Any:
            for agent in brain.agents if brain else ():
                if player := agent if isinstance(agent, ModelAgent) else policy_of(agent):
                    stack.callback(setattr, player, "deterministic", player.deterministic)
                    player.deterministic = deterministic
            return brain

        for brain in brain_set.brains():
            enter(brain)
        stack.callback(setattr, brain_set, "factory", factory := brain_set.factory)
        brain_set.factory = factory and (lambda spec: enter(factory(spec)))  # for behaviours that appear late
        yield brain_set


def play_greedily(
    loop: Loop,
    brain_set: BrainSet,
    rules: Rules,
    rounds: int | None,
    evaluation: Evaluation,
    on_step: Callable[[Step], None] = lambda step: None,
    on_round: Callable[[Result], None] = lambda result: None,
    again: Callable[[], bool] = lambda: False,
    interlude: bool = False,
) -> Evaluation:
    """Add this many rounds to `evaluation`. `again` and `interlude` are as in `Loop.play`."""
    loop.hand_over()  # so that open training episodes end in their own mode
    with mode(brain_set, training=False), closing(loop.play(brain_set, rules, rounds, again, interlude)) as steps:
        for step in steps:
            step.show(brain_set)
            evaluation.steps += sum(step.counts.values())
            for episode in step.episodes:
                if episode.scored:
                    evaluation.scores[episode.brain].append(episode.score)
            evaluation.cuts.add(step)
            evaluation.action_changes.add(step)
            on_step(step)
            for result in step.results:
                evaluation.episodes.add(result.score)
                on_round(result)
    return evaluation


def evaluate(
    loop: Loop,
    brain_set: BrainSet,
    rules: Rules,
    goal: Goal,
    rounds: int,
    allowance: Allowance,
    on_step: Callable[[Step], None] = lambda step: None,
) -> Evaluation:
    """Play at most this many `rounds`, on one environment instance, while the training episodes of the others wait.

    An evaluation that is broken off has no scores, as it would lack just its longest episodes. One that reaches the
    goal goes on to fill the goal's window, whatever the allowance, since that ends the run.
    """
    evaluation, widest = Evaluation(Scores(goal.window)), 0
    scores = evaluation.episodes

    def again() -> bool:
        if goal.is_in_reach(scores):
            return not scores.full
        return len(scores) < rounds and evaluation.steps < allowance.usual

    def check(step: Step) -> None:
        nonlocal widest
        on_step(step)
        widest = max(widest, sum(step.counts.values()))
        is_spent = evaluation.steps + widest > allowance.most
        if is_spent and not step.results and not (len(scores) and goal.is_in_reach(scores)):
            raise _OutOfSteps

    with loop.one_instance():
        try:
            return play_greedily(loop, brain_set, rules, 1, evaluation, check, again=again, interlude=True)
        except _OutOfSteps:
            return Evaluation(steps=evaluation.steps)

"""Decides when a run is solved, and which of its weights are the best."""

import math
from collections import Counter

from agents.base import give_weights
from trainer.callbacks import Goal
from trainer.storage.metrics import GREEDY_SCORE
from trainer.training.evaluation import Allowance, Evaluation, Weights
from trainer.training.interrupts import Interrupts
from trainer.training.saving import RunWriter
from trainer.training.sources import Source
from trainer.training.state import Budget, RunState

BEST_EPISODES = 10  # at least, behind a score that counts as the best
EVALUATIONS = 20  # in a run, for agents that never stop exploring
USUAL_SHARE = 0.1  # of the steps since the last evaluation, after which the next begins no further round
LARGEST_SHARE = 0.25  # of the training steps, for all evaluations together. That is a fifth of the game's steps


class Evaluator:
    """Goes by the training episodes, or by greedy play where the agents never stop exploring.

    With `by_rounds`, the training episodes count as the user's callbacks score them, and not by the brains' scores.
    """

    def __init__(
        self,
        run: RunState,
        source: Source,
        writer: RunWriter | None,
        goal: Goal,
        interrupts: Interrupts,
        by_rounds: bool,
    ) -> None:
        self._run = run
        self._source = source
        self._writer = writer
        self._goal = goal
        self._interrupts = interrupts
        self._by_rounds = by_rounds
        self._ranked = self._before_lesson = self._ended()  # the episodes that were already ranked
        self._first_step, self._first_round = run.steps, run.rounds
        self._evaluated = run.steps
        self._spent = 0  # steps, on evaluations
        self._cost = 0.0  # the steps that one greedy round is expected to take, once there was an evaluation
        self._under_way = self._outdated = False  # an evaluation has begun; its lesson is over

    @property
    def _greedy(self) -> bool:
        return self._source.evaluates_greedily or any(agent.explores_forever for agent in self._run.brain_set.agents())

    def after_round(self) -> None:
        self._run.solved = self._goal.score is not None and not self._greedy and self._goal.is_met(self._run.scores)

    def after_lesson(self) -> None:
        """The scores of an easier lesson do not compare, and nor do those of other rewards."""
        self._run.best, self._outdated = -math.inf, self._under_way
        self._ranked = self._before_lesson = self._ended()

    def _ended(self) -> Counter[str]:
        """The episodes so far, by brain. Rounds count under the empty name."""
        run = self._run
        if self._by_rounds:
            return Counter({"": len(run.scores)})
        return Counter({stats.brain.name: stats.scoreboard.episodes for stats in run.all_stats()})

    def rank_episodes(self, at_least: int = BEST_EPISODES) -> None:
        """See whether the episodes since the last ranking set a new best, if there are at least that many."""
        run, ended = self._run, self._ended()
        new, in_lesson = ended - self._ranked, ended - self._before_lesson
        if self._greedy or new.total() < at_least:
            return
        # A mean that lacks a brain would not compare with later ones. In self-play, a side may be waiting its turn.
        names = list(new) if run.league.brains else [name for name in ended if ended[name] or run.running.get(name)]
        means = []
        for name in names:
            count = max(new[name], min(in_lesson[name], BEST_EPISODES))
            if count < at_least or (mean := self._mean(name, count)) is None:
                return
            means.append(mean)
        self._ranked = ended
        self._rank(sum(means) / len(means))

    def _mean(self, name: str, count: int) -> float | None:
        run = self._run
        if self._by_rounds:
            return sum(run.scores.scores[-count:]) / count
        return run.stats_of(name).scoreboard.mean(count, run.running.get(name, {}))

    @property
    def _allowed(self) -> float:
        """The steps that evaluations may still take."""
        return LARGEST_SHARE * (self._run.steps - self._first_step) - self._spent

    def evaluate_if_due(self, budget: Budget, at_boundary: bool) -> None:
        """An evaluation begins at the end of a round, so that it keeps no episode from ending."""
        if self._greedy:
            if at_boundary and not self._under_way and self._is_due(budget):
                self._evaluate()
            self._take_in(self._source.take_evaluation())

    def _is_due(self, budget: Budget) -> bool:
        run = self._run
        horizon = budget.steps or sum(budget.horizon(stats) for stats in run.all_stats())
        if budget.rounds and run.rounds:
            horizon = min(horizon, run.steps * budget.rounds / run.rounds)
        cost = self._cost or (run.steps - self._first_step) / max(run.rounds - self._first_round, 1)
        for_the_last = max(cost - LARGEST_SHARE * (horizon - run.steps), 0)
        return run.steps - self._evaluated >= max(horizon / EVALUATIONS, 1) and self._allowed >= cost + for_the_last

    def evaluate_last(self) -> None:
        """Wait for the evaluation that is under way, and evaluate the final weights if the allowance may suffice."""
        run = self._run
        if self._greedy and not run.solved:
            self._take_in(self._source.take_evaluation(wait=True))
            if not run.solved and run.steps > self._evaluated and self._allowed >= max(self._cost / 2, 1):
                self._evaluate()
                self._take_in(self._source.take_evaluation(wait=True))

    def _evaluate(self) -> None:
        usual = min(USUAL_SHARE * (self._run.steps - self._evaluated), self._allowed / 2)
        self._evaluated, self._under_way = self._run.steps, True
        self._source.start_evaluation(Allowance(usual, self._allowed), self._interrupts.check)

    def _take_in(self, evaluation: Evaluation | None) -> None:
        run = self._run
        if evaluation is None:
            return
        rounds, outdated, self._under_way, self._outdated = len(evaluation.episodes), self._outdated, False, False
        self._spent += evaluation.steps
        self._cost = evaluation.steps / rounds if rounds else 2 * evaluation.steps  # it was broken off
        if not rounds or outdated or run.solved:
            return
        for name, scores in evaluation.scores.items():
            run.stats_of(name).averages.add(GREEDY_SCORE, sum(scores) / len(scores), "last")
        run.solved = self._goal.is_met(evaluation.episodes)
        if run.solved:  # keep the weights that solved it
            for (name, number), weights in evaluation.weights.items():
                give_weights(run.brain_set[name].agents[number], weights)
        self._rank(evaluation.mean, evaluation.weights)

    def _rank(self, score: float, weights: Weights | None = None) -> None:
        # In self-play the opponent grows too, so a score says nothing, and the newest is taken as the best.
        if score >= self._run.best or self._run.league.brains:
            self._run.best = score
            if self._writer:
                self._writer.save_best(weights)

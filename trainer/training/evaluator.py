"""Decides when a run is solved, and which of its weights are the best."""

import math

from trainer.callbacks import Goal
from trainer.storage.run_writer import RunWriter
from trainer.training.evaluation import Evaluation, Weights
from trainer.training.interrupts import Interrupts
from trainer.training.sources import Source
from trainer.training.state import Budget, RunState

BEST_EPISODES = 10  # at least, behind a score that counts as the best
EVALUATIONS = 20  # in a run, for agents that never stop exploring


class Evaluator:
    """Goes by the training episodes, or by greedy play where the agents never stop exploring."""

    def __init__(
        self, run: RunState, source: Source, writer: RunWriter | None, goal: Goal, interrupts: Interrupts
    ) -> None:
        self._run = run
        self._source = source
        self._writer = writer
        self._goal = goal
        self._interrupts = interrupts
        self._evaluated = run.steps
        self._ranked = len(run.scores)  # episodes that have had their chance to be the best

    @property
    def _greedy(self) -> bool:
        return self._source.evaluates_greedily or any(agent.explores_forever for agent in self._run.brain_set.agents())

    def after_episode(self) -> None:
        self._run.solved = self._goal.score is not None and not self._greedy and self._goal.is_met(self._run.scores)

    def after_lesson(self) -> None:
        """An easier lesson's scores do not compare."""
        self._run.best, self._ranked = -math.inf, len(self._run.scores)

    def rank_episodes(self, at_least: int = BEST_EPISODES) -> None:
        """Give the episodes since the last time their chance, if there are that many."""
        scores = self._run.scores.scores
        if len(scores) >= self._ranked + at_least and not self._greedy:
            recent, self._ranked = scores[min(self._ranked, max(len(scores) - BEST_EPISODES, 0)) :], len(scores)
            self._rank(sum(recent) / len(recent))

    def evaluate_if_due(self, budget: Budget, at_boundary: bool) -> None:
        """An evaluation may cut the running episodes, so it waits for the end of one, within reason."""
        run = self._run
        if self._greedy:
            horizon = budget.steps or sum(budget.horizon(stats) for stats in run.all_stats())
            if budget.episodes and run.episodes:
                horizon = min(horizon, run.steps * budget.episodes / run.episodes)
            if run.steps - self._evaluated >= max(horizon / EVALUATIONS * (1 if at_boundary else 4), 1):
                self._evaluate()
            self._take_in(self._source.take_evaluation())

    def evaluate_last(self) -> None:
        """Give the final weights their evaluation, and wait for all that are under way."""
        run = self._run
        if self._greedy and not run.solved and run.steps > self._evaluated:
            self._evaluate()
        while not run.solved and (evaluation := self._source.take_evaluation(wait=True)):
            self._take_in(evaluation)

    def _evaluate(self) -> None:
        self._source.start_evaluation(self._run.steps - self._evaluated, self._interrupts.check)
        self._evaluated = self._run.steps

    def _take_in(self, evaluation: Evaluation | None) -> None:
        run = self._run
        if evaluation is None or run.solved:
            return
        for name, scores in evaluation.lives.items():
            run.stats_of(name).averages.add("Evaluation/Cumulative Reward", sum(scores) / len(scores), "last")
        run.solved = self._goal.is_met(evaluation.episodes)
        if run.solved:  # keep the weights that solved it
            for (name, number), weights in evaluation.weights.items():
                run.brain_set[name].agents[number].set_weights(weights)
        self._rank(evaluation.mean, evaluation.weights)

    def _rank(self, score: float, weights: Weights | None = None) -> None:
        # In self-play the opponent grows too, so a score says nothing, and the newest is taken as the best.
        if score >= self._run.best or self._run.league.brains:
            self._run.best = score
            if self._writer:
                self._writer.save_best(weights)

"""One call of `Trainer.train`: consumes steps, and does what falls due until the run is solved or spent."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

from brains.brain import BrainSet
from brains.loop.episode import Running
from brains.loop.step import Step
from trainer.bottleneck import Shares
from trainer.callbacks import Goal, default_end_of_episode_score_display_fn
from trainer.scores import Scores
from trainer.storage.file_format import SaveError
from trainer.training.evaluation import Cuts
from trainer.training.evaluator import Evaluator
from trainer.training.interrupts import Interrupts
from trainer.training.reward_watch import RewardWatch
from trainer.training.saving import RunWriter
from trainer.training.scoreboard import Standing
from trainer.training.sources import Source
from trainer.training.state import BrainStats, Budget, RunState
from trainer.training.stopwatch import Stopwatch

log = logging.getLogger(__name__)

CHECK_STEPS = 32  # between two looks at what is due


class ProgressLine(Protocol):
    """What shows how a run goes. `trainer.display` has the one for a terminal."""

    @property
    def is_due(self) -> bool: ...
    def show(self, display: Callable[..., str | None], episode: int, score: float, scores: Scores) -> None: ...
    def update(
        self, share: float, steps: int, standings: Mapping[str, Standing], lessons: Sequence[str], time_shares: Shares
    ) -> None: ...
    def close(self) -> None: ...


@dataclass(eq=False)
class Training:
    run: RunState
    source: Source
    writer: RunWriter | None
    budget: Budget
    goal: Goal
    step_episode_agents: Callable[[BrainSet, int], Any]
    display: Callable[[int, float, Scores], str | None]
    progress: ProgressLine
    on_summary: Callable[[str, int, dict[str, float]], Any] | None = None
    has_own_score: bool = False  # a user's callback scores the rounds

    def __post_init__(self) -> None:
        self._interrupts = Interrupts(self.source.is_waiting)
        self._evaluator = Evaluator(self.run, self.source, self.writer, self.goal, self._interrupts, self.has_own_score)
        self._rewards = RewardWatch(self.run, self.writer, self._evaluator.after_lesson)
        self._cuts = Cuts()
        self._stopwatch = Stopwatch(self.run, self.source.times)
        self._clock = time.monotonic()
        self._begun = self._told_to_stop = False
        self._finished_at: int | None = None  # the step that was saved and exported at the last Stop

    def go(self) -> None:
        """Train. However that ends, the run is saved, unless it never began or saving is what failed."""
        self.source.set_parameters(self.run.curriculum.parameters())
        with self._interrupts, closing(self.progress):
            try:
                self._consume()
            except SaveError:
                raise
            except BaseException:
                self._wrap_up()
                raise
            self._wrap_up()

    def _consume(self) -> None:
        self._pace()
        if self._is_over():
            return
        with closing(self.source.steps(self._save_at_stop)) as steps:
            try:
                self._follow(steps)
            finally:
                self._look_at_episodes()
            self.run.lookout.announce(self.run.lookout.look(last=True))
            self._evaluator.evaluate_last()

    def _follow(self, steps: Iterator[Step]) -> None:
        run, check_interrupts, next_check = self.run, self._interrupts.check, 0
        for step in steps:
            if not self._begun and (step.counts or step.results):
                self._begin()
            if run.starts.upcoming and step.counts:
                self._read_clock()
                self._rewards.begin()
            run.record(step)
            if step.episodes:
                self._cuts.add(step)
            if step.overtaken:
                continue
            if step.results:
                self._end_rounds(step)
            if self._begun and (step.results or run.steps >= next_check):
                self._evaluator.evaluate_if_due(self.budget, at_boundary=bool(step.results))
                if not self._attend():
                    break
                next_check = run.steps + self._steps_until_due()
            check_interrupts()

    def _save_at_stop(self) -> None:
        """The next Play may never come, and the user may want to try the model first."""
        self.run.lookout.forget()
        if self.writer and self._begun:
            self._read_clock()
            self._summarize_the_rest()
            self._evaluator.rank_episodes()
            self.writer.finish()
            has_failed = any(stats.export_failed for stats in self.run.all_stats())
            done, self._finished_at = ("Saved", None) if has_failed else ("Saved and exported", self.run.steps)
            log.warning("%s step %s to %s. Ctrl-C ends the run.", done, f"{self.run.steps:,}", self.writer.folder.path)
        self._rewards.expect_start()
        self._interrupts.check()

    def _look_at_episodes(self) -> Running:
        """Note those that are still running. After an error the source has none, and the last sight of them stays."""
        if (running := self.source.running()) is not None:
            self.run.running = running
        return self.run.running

    def _begin(self) -> None:
        """A first step is made, so all input has proved good, and an old run may go."""
        if self.writer:
            self.writer.open()
        self._begun = True

    def _end_rounds(self, step: Step) -> None:
        run = self.run
        # Beside the brains' scores, a mean of rounds is shown only to a user who has a say in it, or waits for it.
        own_display = self.display is not default_end_of_episode_score_display_fn
        shows_rounds = own_display or self.has_own_score or self.goal.score is not None
        for result in step.results:
            if run.solved or run.rounds >= (self.budget.rounds or math.inf):
                break
            run.rounds += 1
            run.scores.add(result.score)
            self.step_episode_agents(run.brain_set, run.rounds)
            if shows_rounds:
                self.progress.show(self.display, run.rounds, result.score, run.scores)
            self._evaluator.after_round()
        self._cuts.warn()

    def _attend(self) -> bool:
        """Do what is due. False at the end."""
        run = self.run
        self._read_clock()
        self._rewards.look()
        shares = self._pace()
        over = self._is_over()
        if not over:
            self._change_scene(shares)
            run.lookout.announce(run.lookout.look())
        if self.writer:
            self.writer.announce()
        # A brain's last summary waits for the last evaluation.
        due = [stats for stats in run.all_stats() if not over and self._is_summary_due(stats)]
        if due or self.progress.is_due:
            self._look_at_episodes()
        for stats in due:
            self._summarize(stats)
        if due:
            self._evaluator.rank_episodes()
        if self.writer and not over:
            self.writer.save_if_due(self.budget)
        if self.progress.is_due and not over:
            self._show_progress()
            self._stopwatch.advise()
        return not (over or self._told_to_stop)

    def _is_summary_due(self, stats: BrainStats) -> bool:
        period = self.budget.summary_period(stats)
        return stats.brain.learning and stats.steps // period > stats.summarized // period

    def _show_progress(self) -> None:
        run = self.run
        share = min((run.progress(stats, self.budget) for stats in run.learners()), default=0)
        self.progress.update(
            share, run.steps, run.standings(self.budget), run.curriculum.describe(), self._stopwatch.shares()
        )

    def _read_clock(self) -> None:
        now = time.monotonic()
        if not self.run.starts.upcoming:  # the wait for the next Play is no training
            self.run.seconds += now - self._clock
        self._clock = now

    def _pace(self) -> dict[str, float]:
        """Tell the agents the spent share of their budget, and stop the brains that have none left."""
        shares = {}
        for stats in self.run.all_stats():
            brain, learning = stats.brain, stats.steps < self.budget.limit(stats)
            shares[brain.name] = self.run.progress(stats, self.budget)
            for agent in brain.agents:
                agent.set_progress(shares[brain.name])
                if learning != brain.learning:
                    agent.set_mode("train" if learning else "eval")
            brain.learning = learning
        return shares

    def _is_over(self) -> bool:
        run, budget, learners = self.run, self.budget, self.run.learners()
        spent = bool(learners) and not any(stats.brain.learning for stats in learners)
        stopped = run.steps >= (budget.steps or math.inf) or run.rounds >= (budget.rounds or math.inf)
        return run.solved or spent or stopped

    def _change_scene(self, shares: dict[str, float]) -> None:
        """Move on to the lessons, opponents and sides whose turn has come."""
        run = self.run
        new_lesson, restart = run.curriculum.advance(shares, self._look_at_episodes)
        if new_lesson:
            self._rewards.after_lesson()
            self.source.set_parameters(run.curriculum.parameters())
            self._evaluator.after_lesson()
            run.teaching.after_lesson()
        run.teaching.advance({name: stats.steps for name, stats in run.brain_stats.items()}, self._look_at_episodes)
        if run.league.brains:
            budgets = {
                stats.brain.name: self.budget.horizon(stats) for stats in run.all_stats() if stats.brain.learning
            }
            run.league.advance(budgets)
        if restart:
            self.source.restart()

    def _steps_until_due(self) -> int:
        waits = [CHECK_STEPS, (self.budget.steps or math.inf) - self.run.steps]
        for stats in self.run.all_stats():
            if stats.brain.learning:
                periods = self.budget.summary_period(stats), self.budget.checkpoint_interval(stats)
                waits += [period - stats.steps % period for period in periods]
                waits.append(self.budget.limit(stats) - stats.steps)
        return int(min(waits))

    def _summarize(self, stats: BrainStats) -> None:
        metrics = self.run.summary(stats, self.budget.summary_period(stats)) | self._stopwatch.metrics(stats.brain.name)
        if self.writer:
            self.writer.log(stats.brain.name, metrics)
        if callback := self.on_summary:
            self.on_summary = None  # one that raises is not called again while the run is saved
            if callback(stats.brain.name, stats.steps, {tag: float(value) for tag, value in metrics.items()}):
                self._told_to_stop = True
            self.on_summary = callback

    def _summarize_the_rest(self) -> None:
        for stats in self.run.all_stats():
            if stats.steps > stats.summarized:
                self._summarize(stats)

    def _wrap_up(self) -> None:
        for brain in self.run.brain_set.brains():
            brain.learning = True  # the budget does not bind a warmup or a loop that the user runs next
        if not self._begun:
            return
        self._interrupts.saving = True
        self._read_clock()
        best = self.run.best
        try:
            self.run.league.warn_if_alone()
            self._summarize_the_rest()
            self._evaluator.rank_episodes(at_least=1)
            self._show_progress()
        finally:
            if self.writer and self._finished_at != self.run.steps:
                self.writer.finish()
            elif self.writer and self.run.best != best:
                self.writer.save_latest()

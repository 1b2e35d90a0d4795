"""One call of `Trainer.train`: consumes steps, and does what falls due until the run is solved or spent."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from brains.brain import BrainSet
from brains.loop import Step
from trainer.archive import Archive
from trainer.callbacks import Goal
from trainer.checkpoint import SaveError
from trainer.evaluation import Cuts
from trainer.interrupts import Interrupts
from trainer.progress import Progress
from trainer.referee import Referee
from trainer.run import Budget, Ledger, Run
from trainer.scores import Scores
from trainer.sources import Source

CHECK_STEPS = 32  # between two looks at what is due


@dataclass(eq=False)
class Training:
    run: Run
    source: Source
    archive: Archive | None
    budget: Budget
    goal: Goal
    step_episode_agents: Callable[[BrainSet, int], Any]
    display: Callable[[int, float, Scores], str | None]
    progress: Progress

    def __post_init__(self) -> None:
        self._interrupts = Interrupts(self.source.is_waiting)
        self._referee = Referee(self.run, self.source, self.archive, self.goal, self._interrupts)
        self._cuts = Cuts()
        self._clock = time.monotonic()
        self._begun = False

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
        run, check_interrupts, next_check = self.run, self._interrupts.check, 0
        self._pace()
        if self._is_over():
            return
        with closing(self.source.steps()) as steps:
            for step in steps:
                if not self._begun and (step.counts or step.results):
                    self._begin()
                run.record(step)
                if step.lives:
                    self._cuts.add(step)
                if step.results:
                    self._end_episodes(step)
                if self._begun and (step.results or run.steps >= next_check):
                    self._referee.judge_if_due(self.budget, at_boundary=bool(step.results))
                    if not self._attend():
                        break
                    next_check = run.steps + self._steps_until_due()
                check_interrupts()
            self._referee.judge_last()

    def _begin(self) -> None:
        """A first step is made, so all input has proved good, and an old run may go."""
        if self.archive:
            self.archive.open()
        self._begun = True

    def _end_episodes(self, step: Step) -> None:
        run = self.run
        for result in step.results:
            if run.solved or run.episodes >= (self.budget.episodes or math.inf):
                break
            run.episodes += 1
            run.scores.add(result.score)
            self.step_episode_agents(run.brain_set, run.episodes)
            self.progress.show(self.display, run.episodes, result.score, run.scores)
            self._referee.after_episode()
        self._cuts.warn()

    def _attend(self) -> bool:
        """Do what is due. False at the end."""
        run = self.run
        self._read_clock()
        shares = self._pace()
        over = self._is_over()
        if not over:
            self._change_scene(shares)
        if self.archive:
            self.archive.announce()
        for ledger in run.all_ledgers():
            period = self.budget.summary_period(ledger)
            # A brain's last summary waits for the last judging.
            if not over and ledger.brain.learning and ledger.steps // period > ledger.summarized // period:
                self._summarize(ledger)
                self._referee.rank_episodes()
        if self.archive and not over:
            self.archive.save_if_due(self.budget)
        if self.progress.is_due or over:
            share = min((shares[ledger.brain.name] for ledger in run.learners()), default=0)
            self.progress.update(share, run.steps, run.recent_scores())
        return not over

    def _read_clock(self) -> None:
        now = time.monotonic()
        self.run.seconds, self._clock = self.run.seconds + now - self._clock, now

    def _pace(self) -> dict[str, float]:
        """Tell the agents the spent share of their budget, and stop the brains that have none left."""
        shares = {}
        for ledger in self.run.all_ledgers():
            brain, learning = ledger.brain, ledger.steps < self.budget.limit(ledger)
            shares[brain.name] = self.run.progress(ledger, self.budget)
            for agent in brain.agents:
                agent.set_progress(shares[brain.name])
                if learning != brain.learning:
                    agent.set_mode("train" if learning else "eval")
            brain.learning = learning
        return shares

    def _is_over(self) -> bool:
        run, budget, learners = self.run, self.budget, self.run.learners()
        spent = bool(learners) and not any(ledger.brain.learning for ledger in learners)
        stopped = run.steps >= (budget.steps or math.inf) or run.episodes >= (budget.episodes or math.inf)
        return run.solved or spent or stopped

    def _change_scene(self, shares: dict[str, float]) -> None:
        """Move on to the lessons, opponents and sides whose turn has come."""
        run = self.run
        new_lesson, restart = run.curriculum.advance(shares)
        if new_lesson:
            self.source.set_parameters(run.curriculum.parameters())
            self._referee.after_lesson()
        if (run.league.clubs and run.league.advance(lambda name: run.brain_set[name].learning)) or restart:
            self.source.restart()

    def _steps_until_due(self) -> int:
        waits = [CHECK_STEPS, (self.budget.steps or math.inf) - self.run.steps]
        for ledger in self.run.all_ledgers():
            if ledger.brain.learning:
                periods = self.budget.summary_period(ledger), self.budget.checkpoint_interval(ledger)
                waits += [period - ledger.steps % period for period in periods]
                waits.append(self.budget.limit(ledger) - ledger.steps)
        return int(min(waits))

    def _summarize(self, ledger: Ledger) -> None:
        figures = self.run.summary(ledger)
        if self.archive:
            self.archive.log(ledger.brain.name, figures)

    def _wrap_up(self) -> None:
        for brain in self.run.brain_set.brains():
            brain.learning = True  # the budget does not bind a warmup or a loop that the user runs next
        if not self._begun:
            return
        self._interrupts.saving = True
        self._read_clock()
        self.run.league.warn_if_alone()
        for ledger in self.run.all_ledgers():
            if ledger.steps > ledger.summarized:
                self._summarize(ledger)
        self._referee.rank_episodes(at_least=1)
        if self.archive:
            self.archive.finish()

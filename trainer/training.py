"""One call of `Trainer.train`: consumes steps, and does what falls due until the run is solved or spent."""

import logging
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
from trainer.evaluation import Evaluation, Weights
from trainer.interrupts import Interrupts
from trainer.progress import Progress
from trainer.run import Budget, Ledger, Run
from trainer.scores import Scores
from trainer.sources import Source

log = logging.getLogger(__name__)

CHECK_STEPS = 32  # between two looks at what is due
CHECKPOINT_SECONDS = 300  # at most, unless `checkpoint_interval` is set
BEST_EPISODES = 10  # at least, behind a score that counts as the best
JUDGINGS = 20  # in a run, for agents that never stop exploring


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
        self._interrupts = Interrupts()
        self._interrupts.is_safe = self.source.is_waiting
        self._clock = self._saved_at = time.monotonic()
        self._judged = self.run.steps
        self._ranked = len(self.run.scores)  # episodes that have had their chance to be the best
        self._speed_marks: dict[str, tuple[int, float]] = {}  # by brain, the run's steps and seconds at its summary
        self._start = self.run.steps, self.run.seconds
        self._first_lives = self._cut_lives = 0

    def go(self) -> None:
        """Train. However that ends, the run is saved, unless saving is what failed."""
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
        run, check_interrupts = self.run, self._interrupts.check
        next_check = self._attend()
        if self.archive and not self.archive.folder.latest.exists():
            self.archive.save_latest()
        if next_check is None:
            return
        with closing(self.source.steps()) as steps:
            for step in steps:
                run.record(step)
                if step.lives:
                    self._first_lives += sum(life.scored for life in step.lives)
                if step.results:
                    self._end_episodes(step)
                if step.results or run.steps >= next_check:
                    if self._greedy and self._judging_is_due(at_boundary=bool(step.results)):
                        self._judge()
                    if (next_check := self._attend()) is None:
                        break
                check_interrupts()
            if self._greedy and not run.solved and run.steps > self._judged:
                self._judge()
            while not run.solved and (verdict := self.source.verdict(wait=True)):
                self._weigh(verdict)

    @property
    def _greedy(self) -> bool:
        return self.source.judges_greedily or any(agent.explores_forever for agent in self.run.brain_set.agents())

    def _end_episodes(self, step: Step) -> None:
        run = self.run
        for result in step.results:
            if run.solved or run.episodes >= (self.budget.episodes or math.inf):
                return
            run.episodes += 1
            run.scores.add(result.score)
            self.step_episode_agents(run.brain_set, run.episodes)
            self.progress.show(self.display, run.episodes, result.score, run.scores)
            run.solved = self.goal.score is not None and not self._greedy and self.goal.is_met(run.scores)
        if cut := [result.t for result in step.results if result.hit_max_t]:
            self._cut_lives += sum(life.scored and life.cut for life in step.lives)
            if self._cut_lives > self._first_lives / 2:
                log.warning("Most lives are cut at max_t = %d, which may hide a final reward. Raise --max-t.", cut[0])
                self._first_lives = 2**62  # once is enough

    def _judging_is_due(self, at_boundary: bool) -> bool:
        """Judging may cut the running episodes, so it waits for the end of one, within reason."""
        horizon = self.budget.steps or sum(self.budget.horizon(ledger) for ledger in self.run.ledgers.values())
        if self.budget.episodes and self.run.episodes:
            horizon = min(horizon, self.run.steps * self.budget.episodes / self.run.episodes)
        return self.run.steps - self._judged >= horizon / JUDGINGS * (1 if at_boundary else 4)

    def _judge(self) -> None:
        self.source.start_judging(self.run.steps - self._judged, self._interrupts.check)
        self._judged = self.run.steps

    def _weigh(self, verdict: Evaluation | None) -> None:
        if verdict is None or self.run.solved:
            return
        for name, scores in verdict.lives.items():
            self.run.ledger(name).tally.add("Evaluation/Cumulative Reward", sum(scores), weight=len(scores))
        self.run.solved = self.goal.is_met(verdict.episodes)
        if self.run.solved:  # keep the weights that solved it
            for (name, number), weights in verdict.weights.items():
                self.run.brain_set[name].agents[number].set_weights(weights)
        self._rank(verdict.mean, verdict.weights)

    def _rank(self, score: float, weights: Weights | None = None) -> None:
        # In self-play the opponent grows too, so a score says nothing, and the newest is taken as the best.
        if score >= self.run.best or self.run.league.clubs:
            self.run.best = score
            if self.archive:
                self.archive.save_best(weights)

    def _attend(self) -> int | None:
        """Do what is due. Returns the run's steps at which to come again, or None at the end."""
        run, budget = self.run, self.budget
        self._weigh(self.source.verdict())
        now = time.monotonic()
        run.seconds, self._clock = run.seconds + now - self._clock, now
        ledgers = run.all_ledgers()
        shares = {ledger.brain.name: run.progress(ledger, budget) for ledger in ledgers}
        for ledger in ledgers:
            learning = ledger.steps < budget.limit(ledger)
            for agent in ledger.brain.agents:
                agent.set_progress(shares[ledger.brain.name])
                if learning != ledger.brain.learning:
                    agent.set_mode("train" if learning else "eval")
            ledger.brain.learning = learning

        new_lesson, restart = run.curriculum.advance(shares)
        if new_lesson:
            self.source.set_parameters(run.curriculum.parameters())
            run.best, self._ranked = -math.inf, len(run.scores)  # an easier lesson's scores do not compare
        if (run.league.clubs and run.league.advance(lambda name: run.brain_set[name].learning)) or restart:
            self.source.restart()

        waits = [CHECK_STEPS, (budget.steps or math.inf) - run.steps]
        for ledger in ledgers:
            if self.archive and ledger.brain.name not in self.archive.announced:
                self.archive.announce(ledger.brain.name)
            period = self._summary_period(ledger)
            if ledger.steps // period > ledger.summarized // period:
                self._summarize(ledger)
            if ledger.brain.learning:
                waits += [period - ledger.steps % period, budget.limit(ledger) - ledger.steps]
        learners = [ledger for ledger in ledgers if ledger.can_learn] or ledgers
        spent = bool(learners) and not any(ledger.brain.learning for ledger in learners)
        over = run.solved or spent or min(waits) <= 0 or run.episodes >= (budget.episodes or math.inf)
        if self.archive and not over and any(self._checkpoint_is_due(ledger) for ledger in ledgers):
            self._checkpoint()
        if self.progress.is_due or over:
            share = min([shares[ledger.brain.name] for ledger in learners] or [0])
            self.progress.update(share, run.steps, run.recent_scores())
        return None if over else run.steps + int(min(waits))

    def _summary_period(self, ledger: Ledger) -> int:
        return ledger.settings.summary_freq or int(min(max(self.budget.horizon(ledger) // 5000 * 100, 200), 10_000))

    def _summarize(self, ledger: Ledger) -> None:
        run, name = self.run, ledger.brain.name
        figures = run.summary(ledger)
        steps, seconds = self._speed_marks.get(name, self._start)
        if run.seconds > seconds:
            figures["Speed/Steps Per Second"] = (run.steps - steps) / (run.seconds - seconds)
        self._speed_marks[name] = run.steps, run.seconds
        if self.archive:
            self.archive.log(name, figures)
        if not self._greedy and len(run.scores) >= self._ranked + BEST_EPISODES:
            self._rank_episodes()

    def _rank_episodes(self) -> None:
        scores = self.run.scores.scores
        recent, self._ranked = scores[min(self._ranked, max(len(scores) - BEST_EPISODES, 0)) :], len(scores)
        self._rank(sum(recent) / len(recent))

    def _checkpoint_is_due(self, ledger: Ledger) -> bool:
        interval = ledger.settings.checkpoint_interval
        if interval is None and self._clock - self._saved_at > CHECKPOINT_SECONDS:
            return True
        interval = interval or int(max(self.budget.horizon(ledger) // 5, 1000))
        return ledger.steps // interval > ledger.checkpointed // interval

    def _checkpoint(self) -> None:
        assert self.archive
        for ledger in self.run.ledgers.values():
            ledger.checkpointed = ledger.steps
        self.archive.save_latest()
        self._saved_at = time.monotonic()

    def _wrap_up(self) -> None:
        self._interrupts.saving = True
        run = self.run
        run.seconds += time.monotonic() - self._clock
        run.league.warn_if_alone()
        for ledger in run.ledgers.values():
            if ledger.steps > ledger.summarized or ledger.tally.has("Evaluation/Cumulative Reward"):
                self._summarize(ledger)
        if not self._greedy and len(run.scores) > self._ranked:
            self._rank_episodes()
        if self.archive:
            self._checkpoint()
            if not self.archive.folder.best.exists():
                self.archive.save_best()
            self.archive.export_models()

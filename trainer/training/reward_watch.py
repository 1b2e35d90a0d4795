"""Notices that a game's rewards have changed at a resume or a new Play, and lets the run start afresh from there."""

import logging
import math
from collections.abc import Callable
from pathlib import Path

from agents.base import StoresSteps
from trainer.storage.metrics import REWARDS_CHANGED
from trainer.training.saving import RunWriter
from trainer.training.starts import Start
from trainer.training.state import RunState

log = logging.getLogger(__name__)

FALSE_ALARMS = 0.001  # the chance, at most, for one brain after one start
LOOKS = 400, 1000, 1850, 6000  # the brain's steps since the start. The last is for rewards that are rare
MOST_PENDING = 3  # starts of one brain, as each holds a checkpoint on the disk
SETTLING_ROUNDS = 2  # of each environment instance: the one that is running, and one that has begun unseen


class RewardWatch:
    """Its state is the run's `starts`, so a test goes on after a kill. `on_change` is called for each change."""

    def __init__(self, run: RunState, writer: RunWriter | None, on_change: Callable[[], None] = lambda: None) -> None:
        self._run = run
        self._writer = writer
        self._on_change = on_change

    def _agents(self, brain: str) -> list[StoresSteps]:
        agents = self._run.brain_set[brain].agents if brain in self._run.brain_set else []
        return [agent for agent in agents if isinstance(agent, StoresSteps)]

    def _serials(self, brain: str) -> list[int]:
        return [agent.next_serial() for agent in self._agents(brain)]

    def _is_stored(self, brain: str, serials: list[int]) -> bool:
        """A replay buffer may have been lost since these were noted, and have begun to count anew."""
        now = self._serials(brain)
        return len(now) == len(serials) and all(then <= serial for then, serial in zip(serials, now, strict=True))

    def resume(self, fresh_replay: bool) -> None:
        if fresh_replay:
            self._drop_all()
        else:
            self.expect_start()

    def expect_start(self) -> None:
        """No episode is open, and the next step may be of an edited game."""
        run, starts = self._run, self._run.starts
        self._follow_lesson()
        starts.lesson_settles = 0
        starts.upcoming = [
            Start(brain=name, steps=run.stats_of(name).steps, total_steps=run.steps, serials=self._serials(name))
            for name in run.brain_set.names()
        ]

    def begin(self) -> None:
        """The first step since has come, and nothing has been saved yet."""
        run, starts = self._run, self._run.starts
        starts.lesson_began = {name: own for name, own in starts.lesson_began.items() if self._is_stored(name, own)}
        new = [start for start in starts.upcoming if any(start.serials) and run.brain_set[start.brain].learning]
        earlier = [start for start in starts.pending if start.looks < len(LOOKS) - 1 and start.total_steps < run.steps]
        starts.pending, starts.upcoming = [], []
        for name in run.brain_set.names() if run.config.run_settings.watch_rewards else ():
            own = [start for start in earlier + new if start.brain == name and self._is_stored(name, start.serials)]
            del own[1 : 1 - MOST_PENDING]
            starts.pending += own
        if self._writer and any(start.total_steps == run.steps for start in starts.pending):
            self._writer.hold_earlier()

    def look(self) -> None:
        """Make the tests that are due."""
        run, starts = self._run, self._run.starts
        self._follow_lesson()
        for start in list(starts.pending):
            passed = sum(run.stats_of(start.brain).steps - start.steps >= steps for steps in LOOKS)
            if passed > start.looks and start in starts.pending:
                start.looks = passed
                self._test(start)
        starts.pending = [start for start in starts.pending if start.looks < len(LOOKS)]

    def after_lesson(self) -> None:
        """A lesson may have rewards of its own, so no test reaches across its beginning."""
        run, starts = self._run, self._run.starts
        while starts.pending:
            self._test(start := starts.pending[0])
            starts.pending = [other for other in starts.pending if other is not start]
        instances = run.config.env_settings.num_envs * max(run.config.run_settings.actors, 1)
        starts.lesson_settles = run.rounds + SETTLING_ROUNDS * instances
        self._follow_lesson()

    def _follow_lesson(self) -> None:
        run, starts = self._run, self._run.starts
        if starts.lesson_settles:
            starts.lesson_began = {name: self._serials(name) for name in run.brain_set.names()}
            if run.rounds >= starts.lesson_settles:
                starts.lesson_settles = 0

    def _test(self, start: Start) -> None:
        level = FALSE_ALARMS / len(LOOKS) / len(start.serials)
        if (verdict := self._compare(start, level))[0] > math.log(level):
            return
        # The edit may have come at another start. The evidence is strongest where it did.
        others = [each for each in self._pending_of(start.brain) if each is not start]
        verdicts = [(verdict, start), *((self._compare(each, level), each) for each in others)]
        (_, before, now), start = min(verdicts, key=lambda pair: pair[0])
        self._drop_before(start, before, now)

    def _pending_of(self, brain: str) -> list[Start]:
        return [start for start in self._run.starts.pending if start.brain == brain]

    def _compare(self, start: Start, level: float) -> tuple[float, float, float]:
        firsts = self._run.starts.lesson_began.get(start.brain, [0] * len(start.serials))
        has_opponents = bool(self._run.league.brains)
        agents = zip(self._agents(start.brain), firsts, start.serials, strict=True)
        return min(agent.compare_rewards(first, serial, level, has_opponents) for agent, first, serial in agents)

    def _drop_before(self, start: Start, before: float, now: float) -> None:
        starts = self._run.starts
        kept = self._writer.keep_earlier(start.total_steps) if self._writer else None
        for agent, serial in zip(self._agents(start.brain), start.serials, strict=True):
            agent.forget_steps(serial)
        settled = [each for each in self._pending_of(start.brain) if each.total_steps <= start.total_steps]
        starts.pending = [each for each in starts.pending if each not in settled]
        self._start_afresh({start.brain: start.steps}, start.total_steps, is_noticed=True)
        log.warning(
            "The rewards of %r changed at its step %s: steps that gave a reward of %.3g now give %.3g. It learns only "
            "from the steps since, and the best checkpoint starts afresh.%s",
            *(start.brain, f"{start.steps:,}", before, now, _whereabouts(kept)),
        )

    def _drop_all(self) -> None:
        run, kept = self._run, None
        if self._writer:
            for start in run.starts.pending:  # the edit that went unnoticed may have come at one of these
                self._writer.keep_earlier(start.total_steps)
            kept = self._writer.keep_earlier()
        for name in run.brain_set.names():
            for agent in self._agents(name):
                agent.forget_steps(agent.next_serial())
        run.starts.pending = []
        self._start_afresh({stats.brain.name: stats.steps for stats in run.all_stats()}, run.steps, is_noticed=False)
        log.warning("The stored steps are dropped, and the best checkpoint starts afresh.%s", _whereabouts(kept))

    def _start_afresh(self, brains: dict[str, int], total_steps: int, is_noticed: bool) -> None:
        self._run.best = -math.inf
        for name, steps in brains.items():
            self._run.stats_of(name).forget_scores(steps)
        self._on_change()
        if self._writer:
            self._writer.mark_change(brains, {REWARDS_CHANGED: float(is_noticed)}, total_steps)


def _whereabouts(kept: Path | None) -> str:
    return f" The earlier checkpoints are kept in {kept}." if kept else ""

"""The state of a run: what each brain has done, and how far along the whole is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agents.settings import DEFAULT_MAX_STEPS
from brains.brain import Brain, BrainSet
from brains.loop.episode import Running
from brains.loop.step import Step
from trainer.config import BehaviorSettings, RunConfig
from trainer.findings import Lookout
from trainer.scores import Scores
from trainer.storage.metrics import LESSON, Averages
from trainer.training.curriculum import Curriculum
from trainer.training.scoreboard import Scoreboard, Standing
from trainer.training.self_play import League
from trainer.training.starts import Starts
from trainer.training.teaching import Teaching, teacher_of


@dataclass(eq=False)
class BrainStats:
    """One brain's steps and scores."""

    brain: Brain
    settings: BehaviorSettings
    steps: int = 0  # while it was learning
    summarized: int = 0  # its steps at the last summary
    checkpointed: int = 0
    export_failed: bool = False  # the last one
    speed_mark: tuple[int, float] = (0, 0.0)  # the run's steps and seconds at its last summary
    averages: Averages = field(default_factory=Averages)
    scoreboard: Scoreboard = field(default_factory=Scoreboard)

    @property
    def max_steps(self) -> int | None:
        own = [agent.max_steps for agent in self.brain.agents if agent.max_steps]
        return self.settings.max_steps or (sum(own) if own else None)

    @property
    def awaits_its_turn(self) -> bool:
        """True in self-play until its side learns for the first time."""
        return self.settings.self_play is not None and not self.steps

    @property
    def can_learn(self) -> bool:
        return any(agent.has_budget for agent in self.brain.agents)

    def forget_scores(self, until: int) -> None:
        """The game changed at this step, so earlier scores do not compare. A teacher plays again to find its own."""
        self.scoreboard.forget(until)
        if teacher := teacher_of(self.brain):
            teacher.begin_turn()


@dataclass(frozen=True)
class Budget:
    """The total steps or rounds at which a run ends. With neither, each brain without `max_steps` gets its default."""

    steps: int | None = None
    rounds: int | None = None
    defaults: Mapping[str, int] = field(default_factory=dict)  # by brain, what a built-in scene brings

    def default(self, name: str) -> int:
        return self.defaults.get(name, DEFAULT_MAX_STEPS)

    def limit(self, stats: BrainStats) -> float:
        """The steps after which the brain stops learning."""
        return stats.max_steps or (math.inf if self.steps or self.rounds else self.default(stats.brain.name))

    def horizon(self, stats: BrainStats) -> float:
        """The steps that the brain's schedules and intervals are fitted to."""
        return min(stats.max_steps or (self.steps or self.default(stats.brain.name)), self.steps or math.inf)

    def summary_period(self, stats: BrainStats) -> int:
        """By default about fifty summaries, at round numbers.

        A long run may well be stopped early, so its first two periods are each cut in five.
        """
        period = int(min(max(self.horizon(stats) // 5000 * 100, 200), 10_000))
        is_early = period >= 5000 and stats.summarized < 2 * period
        return stats.settings.summary_freq or (period // 5 if is_early else period)

    def checkpoint_interval(self, stats: BrainStats) -> int:
        return stats.settings.checkpoint_interval or int(max(self.horizon(stats) // 5, 1000))


class RunState:
    """A run's counters and scores.

    They last as long as a trainer goes on with one set of brains, and through checkpoints.
    """

    def __init__(self, brain_set: BrainSet, config: RunConfig) -> None:
        self.brain_set = brain_set
        self.steps = self.rounds = 0
        self.seconds = 0.0
        self.scores = Scores()
        self.best = -math.inf  # the score of best.ckpt
        self.solved = False
        self.resumed = False  # until it trains again
        self.was_advised = False  # on what would make it quicker
        self.metric_rows = 0
        self.running: Running = {}  # as training last saw them
        self.brain_stats: dict[str, BrainStats] = {}
        self.curriculum = Curriculum(config.environment_parameters, config.env_settings.seed)
        self.league = League(lambda name: self.stats_of(name).settings.self_play, config.env_settings.seed)
        self.starts = Starts()
        self.lookout = Lookout(brain_set)
        self.teaching = Teaching(brain_set)
        self.config = config

    def stats_of(self, name: str) -> BrainStats:
        if name not in self.brain_stats:
            mark = self.steps, self.seconds
            self.brain_stats[name] = BrainStats(self.brain_set[name], self.config.behavior(name), speed_mark=mark)
        return self.brain_stats[name]

    def all_stats(self) -> list[BrainStats]:
        return [self.stats_of(name) for name in self.brain_set.names()]

    def learners(self) -> list[BrainStats]:
        """The brains whose budgets the run waits for."""
        brain_stats = self.all_stats()
        return [stats for stats in brain_stats if stats.can_learn] or brain_stats

    def record(self, step: Step) -> None:
        self.lookout.add(step)
        for name, count in step.counts.items():
            stats = self.brain_stats.get(name) or self.stats_of(name)
            if stats.brain.learning:
                stats.steps += count
                self.steps += count
        for episode in step.episodes:
            stats = self.stats_of(episode.brain)
            if stats.brain.learning:
                stats.averages.add("Environment/Rewarded Steps", episode.rewarded_steps, weight=episode.length)
        for episode in step.finished:
            stats = self.stats_of(episode.brain)
            stats.scoreboard.add(episode, stats.steps)
            if not episode.outdated:
                self.curriculum.record(
                    episode.brain, episode.own_score, episode.group_score, episode.slot, episode.length
                )
        for tag, value, how in step.stats:
            for stats in self.all_stats():
                stats.averages.add(tag, value, how)

    def progress(self, stats: BrainStats, budget: Budget) -> float:
        """The share of its learning that lies behind the brain, by whichever limit is nearest."""
        own = stats.steps / (stats.max_steps or (math.inf if budget.steps else budget.default(stats.brain.name)))
        return min(max(own, self.steps / (budget.steps or math.inf), self.rounds / (budget.rounds or math.inf)), 1)

    def standings(self, budget: Budget) -> dict[str, Standing]:
        """Each brain's score over the steps of one summary."""
        return {
            name: stats.scoreboard.standing(stats.steps - budget.summary_period(stats), self.running.get(name, {}))
            for name, stats in self.brain_stats.items()
        }

    def summary(self, stats: BrainStats, period: int) -> dict[str, float]:
        """What there is to log about a brain since its last summary. One that comes early scores a whole `period`."""
        is_early = stats.steps // period == stats.summarized // period
        since = stats.steps - period if is_early else stats.summarized
        agents = Averages()
        for agent in stats.brain.agents:
            for tag, value in agent.metrics().items():
                agents.add(tag, value)
        metrics = stats.scoreboard.summarize(since, self.running.get(stats.brain.name, {}))
        metrics |= stats.averages.take() | agents.take() | self.teaching.metrics(stats.brain)
        for name, value in self.curriculum.parameters().items():
            if self.curriculum.has_lessons(name):
                metrics[LESSON + name] = self.curriculum.lessons()[name]
            metrics[f"Environment/Parameter/{name}"] = value if isinstance(value, int | float) else value.mean
        if member := self.league.brains.get(stats.brain.name):
            metrics["Self-play/ELO"] = member.current.elo
        steps, seconds = stats.speed_mark
        if self.seconds > seconds:
            metrics["Speed/Steps Per Second"] = (self.steps - steps) / (self.seconds - seconds)
        stats.summarized, stats.speed_mark = stats.steps, (self.steps, self.seconds)
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key) for key in _PLAIN},
            "episodes": self.rounds,
            "scores": np.array(self.scores.scores),
            "ledgers": {
                name: {"steps": stats.steps, "summarized": stats.summarized} for name, stats in self.brain_stats.items()
            },
            "curriculum": self.curriculum.state_dict(),
            "league": self.league.state_dict(),
            "starts": self.starts.model_dump(),
            "teachers": self.teaching.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for key in _PLAIN:
            setattr(self, key, state[key])
        self.rounds = state["episodes"]
        self.scores, self.resumed = Scores(scores=state["scores"]), True
        for name in filter(state["ledgers"].__contains__, self.brain_set.names()):
            stats, stored = self.stats_of(name), state["ledgers"][name]
            stats.steps = stats.checkpointed = stored["steps"]
            stats.summarized = stored["summarized"]
        self.curriculum.load_state_dict(state["curriculum"])
        self.league.load_state_dict(state["league"])
        self.starts = Starts.model_validate(state["starts"])
        self.teaching.load_state_dict(state["teachers"])


_PLAIN = ("steps", "seconds", "best", "metric_rows")

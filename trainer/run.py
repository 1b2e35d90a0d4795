"""The books of a run: what each brain has done, and how far along the whole is."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agents import RandomAgent
from agents.settings import DEFAULT_MAX_STEPS
from brains.brain import Brain, BrainSet
from brains.loop import Step
from trainer.config import BehaviorSettings, RunConfig
from trainer.curriculum import Curriculum
from trainer.metrics import Tally
from trainer.scores import Scores
from trainer.self_play import League


@dataclass(eq=False)
class Ledger:
    """One brain's page."""

    brain: Brain
    settings: BehaviorSettings
    steps: int = 0  # while it was learning
    summarized: int = 0  # its steps at the last summary
    checkpointed: int = 0
    speed_mark: tuple[int, float] = (0, 0.0)  # the run's steps and seconds at its last summary
    tally: Tally = field(default_factory=Tally)
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=100))  # the scores of its last lives

    @property
    def max_steps(self) -> int | None:
        own = [agent.max_steps for agent in self.brain.agents if agent.max_steps]
        return self.settings.max_steps or (sum(own) if own else None)

    @property
    def can_learn(self) -> bool:
        return not all(isinstance(agent, RandomAgent) for agent in self.brain.agents)


@dataclass(frozen=True)
class Budget:
    """Where a run ends, in its totals. With neither, each brain without `max_steps` gets its default."""

    steps: int | None = None
    episodes: int | None = None
    defaults: Mapping[str, int] = field(default_factory=dict)  # by brain, what a built-in scene brings

    def default(self, name: str) -> int:
        return self.defaults.get(name, DEFAULT_MAX_STEPS)

    def limit(self, ledger: Ledger) -> float:
        """The steps after which the brain stops learning."""
        return ledger.max_steps or (math.inf if self.steps or self.episodes else self.default(ledger.brain.name))

    def horizon(self, ledger: Ledger) -> float:
        """The steps that the brain's schedules and intervals are fitted to."""
        return min(ledger.max_steps or (self.steps or self.default(ledger.brain.name)), self.steps or math.inf)

    def summary_period(self, ledger: Ledger) -> int:
        """By default about fifty summaries, at round numbers."""
        return ledger.settings.summary_freq or int(min(max(self.horizon(ledger) // 5000 * 100, 200), 10_000))

    def checkpoint_interval(self, ledger: Ledger) -> int:
        return ledger.settings.checkpoint_interval or int(max(self.horizon(ledger) // 5, 1000))


class Run:
    """It lasts as long as a trainer goes on with one set of brains, and through checkpoints."""

    def __init__(self, brain_set: BrainSet, config: RunConfig) -> None:
        self.brain_set = brain_set
        self.steps = self.episodes = 0
        self.seconds = 0.0
        self.scores = Scores()
        self.best = -math.inf  # the score of best.ckpt
        self.solved = False
        self.resumed = False  # until it trains again
        self.metric_rows = 0
        self.ledgers: dict[str, Ledger] = {}
        self.curriculum = Curriculum(config.environment_parameters, config.env_settings.seed)
        self.league = League(lambda name: self.ledger(name).settings.self_play, config.env_settings.seed)
        self._config = config

    def ledger(self, name: str) -> Ledger:
        if name not in self.ledgers:
            mark = self.steps, self.seconds
            self.ledgers[name] = Ledger(self.brain_set[name], self._config.behavior(name), speed_mark=mark)
        return self.ledgers[name]

    def all_ledgers(self) -> list[Ledger]:
        return [self.ledger(name) for name in self.brain_set.names()]

    def learners(self) -> list[Ledger]:
        """Those whose budgets the run waits for."""
        ledgers = self.all_ledgers()
        return [ledger for ledger in ledgers if ledger.can_learn] or ledgers

    def record(self, step: Step) -> None:
        for name, count in step.counts.items():
            ledger = self.ledgers.get(name) or self.ledger(name)
            if ledger.brain.learning:
                ledger.steps += count
                self.steps += count
        for life in step.lives:
            ledger = self.ledger(life.brain)
            if ledger.brain.learning:
                ledger.tally.add_life(life)
            if life.scored:
                ledger.recent.append(life.score)
                self.curriculum.record(life.brain, life.score)
        for tag, value, how in step.stats:
            for ledger in self.all_ledgers():
                ledger.tally.add(tag, value, how)

    def progress(self, ledger: Ledger, budget: Budget) -> float:
        """The share of its learning that lies behind the brain, by whichever limit is nearest."""
        own = ledger.steps / (ledger.max_steps or (math.inf if budget.steps else budget.default(ledger.brain.name)))
        return min(max(own, self.steps / (budget.steps or math.inf), self.episodes / (budget.episodes or math.inf)), 1)

    def recent_scores(self) -> dict[str, float]:
        return {name: float(np.mean(ledger.recent)) for name, ledger in self.ledgers.items() if ledger.recent}

    def summary(self, ledger: Ledger) -> dict[str, float]:
        """What there is to log about a brain since its last summary."""
        agents = Tally()
        for agent in ledger.brain.agents:
            for tag, value in agent.metrics().items():
                agents.add(tag, value)
        figures = ledger.tally.take() | agents.take()
        for name, value in self.curriculum.parameters().items():
            if self.curriculum.has_lessons(name):
                figures[f"Environment/Lesson Number/{name}"] = self.curriculum.lessons()[name]
            figures[f"Environment/Parameter/{name}"] = value if isinstance(value, int | float) else value.mean
        if club := self.league.clubs.get(ledger.brain.name):
            figures["Self-play/ELO"] = club.current.elo
        steps, seconds = ledger.speed_mark
        if self.seconds > seconds:
            figures["Speed/Steps Per Second"] = (self.steps - steps) / (self.seconds - seconds)
        ledger.summarized, ledger.speed_mark = ledger.steps, (self.steps, self.seconds)
        return figures

    def state_dict(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key) for key in _PLAIN},
            "scores": np.array(self.scores.scores),
            "ledgers": {
                name: {"steps": ledger.steps, "summarized": ledger.summarized, "recent": list(ledger.recent)}
                for name, ledger in self.ledgers.items()
            },
            "curriculum": self.curriculum.state_dict(),
            "league": self.league.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for key in _PLAIN:
            setattr(self, key, state[key])
        self.scores, self.resumed = Scores(scores=state["scores"]), True
        for name in filter(state["ledgers"].__contains__, self.brain_set.names()):
            ledger, stored = self.ledger(name), state["ledgers"][name]
            ledger.steps = ledger.checkpointed = stored["steps"]
            ledger.summarized = stored["summarized"]
            ledger.recent.extend(stored["recent"])
        self.curriculum.load_state_dict(state["curriculum"])
        self.league.load_state_dict(state["league"])


_PLAIN = ("steps", "episodes", "seconds", "best", "metric_rows")

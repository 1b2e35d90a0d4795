"""Where training gets its steps from. Remote actors are the other source, in `trainer.actors`."""

import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from agents.base import FollowsSource
from brains.brain import BrainSet
from brains.envs.base import Sampler
from brains.loop.acting import Step
from brains.loop.episode import Running
from brains.loop.rules import BrainTransitions, Rules, default_step_agents_fn
from brains.loop.runner import Runner
from trainer.bottleneck import Times
from trainer.callbacks import Goal
from trainer.training.evaluation import Allowance, Evaluation, evaluate
from trainer.training.self_play import League
from trainer.training.teaching import Teaching

# The longest that a thread waits for the interpreter. A message passes three threads, and Python's default is 5 ms.
SWITCH_SECONDS = 0.0005


@dataclass(frozen=True)
class Plan:
    """What a source needs to know of one call of `train`."""

    rules: Rules
    step_agents: Callable[[BrainSet, BrainTransitions, int], Any]
    goal: Goal
    evaluation_episodes: int


class Source(Protocol):
    evaluates_greedily: bool  # whatever the agents are
    games: int  # the other processes that play for it on this machine

    def steps(self, on_stop: Callable[[], None]) -> Generator[Step, None, None]:
        """Steps without end, each of which the agents have already learned from. Closing it ends the open episodes.

        `on_stop` is called between two steps, once the Editor has left Play mode.
        """

    def is_waiting(self) -> bool:
        """Whether it waits for another process now, so that an exception would leave the agents whole."""

    def times(self) -> Times:
        """The seconds so far in which it waited for the game, and in which the agents learned."""

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None: ...

    def restart(self) -> None:
        """Reset the environment soon, as `Loop.restart` does."""

    def running(self) -> Running | None:
        """The learners' episodes that have not ended yet. None if it has stopped, and they are lost."""

    def start_evaluation(self, allowance: Allowance, check: Callable[[], None]) -> None:
        """Have the agents evaluated on greedy play, now or in the background. A long wait calls `check` often."""

    def take_evaluation(self, wait: bool = False) -> Evaluation | None:
        """The outcome of the evaluation, once, if there is one."""


class LocalPlay:
    """The trainer's own environment."""

    evaluates_greedily = False

    def __init__(self, runner: Runner, brain_set: BrainSet, league: League | None, plan: Plan) -> None:
        self._runner = runner
        self.games = runner.pool.count if runner.pool.external else 0
        self._brain_set = brain_set
        self._league = league
        self._players = league.field(brain_set) if league else brain_set
        self._teaching = Teaching(brain_set)
        self._plan = plan
        self._result: Evaluation | None = None
        self._is_playing = False
        self._learning = 0.0  # seconds
        self._known_brains = 0
        self._postponing: list[FollowsSource] = []

    def steps(self, on_stop: Callable[[], None]) -> Generator[Step, None, None]:
        loop, pool = self._runner.loop, self._runner.pool
        self._is_playing = True
        with closing(loop.play(self._players, self._plan.rules)) as steps:
            try:
                if pool.external:
                    with self._overlapping(on_stop):
                        yield from self._overlapped(steps)
                else:
                    yield from map(self._teach, steps)
            finally:
                self._is_playing = False

    @contextmanager
    def _overlapping(self, on_stop: Callable[[], None]) -> Iterator[None]:
        """Inside this, the agents store steps and make their updates while the game steps."""

        def stop() -> None:
            self._catch_up()
            on_stop()

        pool, interval = self._runner.pool, sys.getswitchinterval()
        pool.meanwhile, pool.on_stop = self._catch_up, stop
        sys.setswitchinterval(SWITCH_SECONDS)
        try:
            yield
        finally:
            sys.setswitchinterval(interval)
            pool.meanwhile = pool.on_stop = None
            self._catch_up(postpone=False)

    def _overlapped(self, steps: Iterator[Step]) -> Iterator[Step]:
        """Learning breaks off when the game calls, as a message with only endings can be answered at once.

        It is finished before anything reads or changes the agents, so the results do not depend on timing. That is why
        such a message's step is yielded only together with the next one that needs a decision.
        """
        loop, taught = self._runner.loop, []
        may_interrupt = self._plan.step_agents is default_step_agents_fn  # a user's callback may read the agents
        for step in steps:
            step.overtaken = may_interrupt and bool(step.counts) and not (loop.waiting or step.results)
            if not step.overtaken:
                self._catch_up()
            taught.append(self._teach(step))
            if not step.overtaken:
                yield from taught
                taught = []

    def _teach(self, step: Step) -> Step:
        if step.episodes or step.finished or step.results:
            self._teaching.sift(step)
        if self._league:
            self._league.sift(step)
        start = time.perf_counter()
        step.teach(self._brain_set, self._plan.step_agents)
        self._learning += time.perf_counter() - start
        return step

    def _catch_up(self, interrupted: Callable[[], bool] = lambda: False, postpone: bool = True) -> None:
        if self._known_brains != len(self._brain_set):  # a behaviour may appear at any step
            self._known_brains = len(self._brain_set)
            self._postponing = [agent for agent in self._brain_set.agents() if isinstance(agent, FollowsSource)]
        start = time.perf_counter()
        for agent in self._postponing:
            agent.catch_up(postpone, interrupted)
        self._learning += time.perf_counter() - start

    def times(self) -> Times:
        pool = self._runner.pool
        return Times(time.perf_counter() - pool.between_plays, pool.waited, self._learning, pool.stepping)

    def is_waiting(self) -> bool:
        return self._runner.pool.exchanging

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self._runner.pool.set_parameters(parameters)

    def restart(self) -> None:
        self._runner.loop.restart()

    def running(self) -> Running | None:
        if not self._is_playing:
            return None
        running = self._runner.loop.running()
        return self._league.of_learners(running) if self._league else running

    def start_evaluation(self, allowance: Allowance, check: Callable[[], None]) -> None:
        loop, pool, plan = self._runner.loop, self._runner.pool, self._plan
        self._catch_up(postpone=False)  # the weights must stand still while they are evaluated
        meanwhile, pool.meanwhile = pool.meanwhile, None
        self._result = evaluate(
            loop, self._brain_set, plan.rules, plan.goal, plan.evaluation_episodes, allowance, lambda _: check()
        )
        pool.meanwhile = meanwhile
        loop.attach(self._players)  # or the self-play opponents would not play again

    def take_evaluation(self, wait: bool = False) -> Evaluation | None:
        evaluation, self._result = self._result, None
        return evaluation

"""Where training gets its steps from. Remote actors are the other source, in `trainer.actors`."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from agents.base import FollowsSource
from brains.brain import BrainSet
from brains.envs.base import Sampler
from brains.loop.acting import Step
from brains.loop.episode import Running
from brains.loop.rules import BrainTransitions, Rules
from brains.loop.runner import Runner
from trainer.callbacks import Goal
from trainer.training.evaluation import Allowance, Evaluation, evaluate
from trainer.training.self_play import League


@dataclass(frozen=True)
class Plan:
    """What a source needs to know of one call of `train`."""

    rules: Rules
    step_agents: Callable[[BrainSet, BrainTransitions, int], Any]
    goal: Goal
    evaluation_episodes: int


class Source(Protocol):
    evaluates_greedily: bool  # whatever the agents are

    def steps(self, on_stop: Callable[[], None]) -> Generator[Step, None, None]:
        """Steps without end, each of which the agents have already learned from. Closing it ends the open episodes.

        `on_stop` is called between two steps, once the Editor has left Play mode.
        """

    def is_waiting(self) -> bool:
        """Whether it waits for another process now, so that an exception would leave the agents whole."""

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
        self._brain_set = brain_set
        self._league = league
        self._players = league.field(brain_set) if league else brain_set
        self._plan = plan
        self._result: Evaluation | None = None
        self._is_playing = False
        self._known_brains = 0
        self._postponing: list[FollowsSource] = []

    def steps(self, on_stop: Callable[[], None]) -> Generator[Step, None, None]:
        brain_set, league, step_agents = self._brain_set, self._league, self._plan.step_agents
        steps, pool = self._runner.loop.play(self._players, self._plan.rules), self._runner.pool
        if pool.external:  # the game and the networks then work at the same time
            pool.meanwhile, pool.on_stop = self._catch_up, on_stop
        self._is_playing = True
        try:
            for step in steps:
                if league:
                    league.sift(step)
                step.teach(brain_set, step_agents)
                yield step
        finally:
            pool.meanwhile, pool.on_stop, self._is_playing = None, None, False
            self._catch_up(postpone=False)
            steps.close()

    def _catch_up(self, postpone: bool = True) -> None:
        if self._known_brains != len(self._brain_set):  # a behaviour may appear at any step
            self._known_brains = len(self._brain_set)
            self._postponing = [agent for agent in self._brain_set.agents() if isinstance(agent, FollowsSource)]
        for agent in self._postponing:
            agent.catch_up(postpone)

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
        loop, plan = self._runner.loop, self._plan
        self._result = evaluate(
            loop, self._brain_set, plan.rules, plan.goal, plan.evaluation_episodes, allowance, lambda _: check()
        )
        loop.attach(self._players)  # or the opponents would stay off the field

    def take_evaluation(self, wait: bool = False) -> Evaluation | None:
        evaluation, self._result = self._result, None
        return evaluation

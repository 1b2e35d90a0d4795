"""Where training gets its steps from. Remote actors are the other source, in `trainer.actors`."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from agents import DQNAgent
from brains.brain import BrainSet
from brains.envs.base import Sampler
from brains.loop import Step
from brains.rules import Rules, Transitions
from trainer.callbacks import Goal
from trainer.evaluation import Evaluation, judge
from trainer.self_play import League
from trainer.world import World

JUDGING_SHARE = 0.1  # of the steps since the last greedy evaluation, which the next may take


@dataclass(frozen=True)
class Plan:
    """What a source needs to know of one call of `train`."""

    rules: Rules
    step_agents: Callable[[BrainSet, Transitions, int], Any]
    goal: Goal
    evaluation_episodes: int


class Source(Protocol):
    judges_greedily: bool  # whatever the agents are

    def steps(self) -> Generator[Step, None, None]:
        """Steps without end, each of which the agents have already learned from. Closing it ends the open lives."""

    def is_waiting(self) -> bool:
        """Whether it waits for another process now, so that an exception would leave the agents whole."""

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None: ...

    def restart(self) -> None:
        """Abandon the running episodes."""

    def start_judging(self, steps_since: int, check: Callable[[], None]) -> None:
        """Have the agents judged on greedy play, now or in the background. A long wait calls `check` often."""

    def verdict(self, wait: bool = False) -> Evaluation | None:
        """The outcome of the judging, once, if there is one."""


class LocalPlay:
    """The trainer's own environment."""

    judges_greedily = False

    def __init__(self, world: World, brain_set: BrainSet, league: League | None, plan: Plan) -> None:
        self._world = world
        self._brain_set = brain_set
        self._league = league
        self._players = league.field(brain_set) if league else brain_set
        self._plan = plan
        self._verdict: Evaluation | None = None

    def steps(self) -> Generator[Step, None, None]:
        brain_set, league, teach = self._brain_set, self._league, self._plan.step_agents
        steps, copies = self._world.loop.play(self._players, self._plan.rules), self._world.copies
        if copies.external:  # the game and the networks then work at the same time
            copies.meanwhile = self._catch_up
        try:
            for step in steps:
                if league:
                    league.sift(step)
                if step.counts:
                    teach(brain_set, step.transitions, step.t)
                yield step
        finally:
            copies.meanwhile = None
            self._catch_up(postpone=False)
            steps.close()

    def _catch_up(self, postpone: bool = True) -> None:
        for agent in self._brain_set.agents():
            if isinstance(agent, DQNAgent):
                agent.postpones_updates = postpone
                agent.catch_up()

    def is_waiting(self) -> bool:
        return self._world.copies.exchanging

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self._world.copies.set_parameters(parameters)

    def restart(self) -> None:
        self._world.loop.stop()

    def start_judging(self, steps_since: int, check: Callable[[], None]) -> None:
        plan, allowed = self._plan, JUDGING_SHARE * steps_since
        self._verdict = judge(
            self._world.loop,
            self._brain_set,
            plan.rules,
            plan.goal,
            plan.evaluation_episodes,
            allowed,
            lambda _: check(),
        )
        self._world.loop.attach(self._players)  # or the opponents would stay off the field

    def verdict(self, wait: bool = False) -> Evaluation | None:
        verdict, self._verdict = self._verdict, None
        return verdict

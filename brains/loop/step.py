"""What one tick of the acting loop brings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from brains.brain import BrainSet
from brains.loop.episode import Episode, Result
from brains.loop.rules import BrainTransitions, as_transitions, default_step_agents_fn
from brains.steps import Experience


@dataclass(slots=True, eq=False)
class Step:
    experiences: dict[str, Experience]  # for every brain, though it may have no rows
    counts: dict[str, int]  # of those rows, where there are any
    t: int
    episodes: list[Episode]  # the episodes that ended, and the scored ones that the end of a round found open
    results: list[Result]
    stats: list[tuple[str, float, str]]
    infos: dict[str, list[Any]] = field(default_factory=dict)  # as `Rows.infos`, for the rows of `experiences`
    finished: list[Episode] = field(default_factory=list)  # whole episodes for the brains' scores; see `Round`
    over: list[int] = field(default_factory=list)  # the environment instances whose game has ended
    overtaken: bool = False  # the brains already have the next step, so nothing may be saved or logged here

    def teach(
        self,
        brain_set: BrainSet,
        step_agents: Callable[[BrainSet, BrainTransitions, int], Any] = default_step_agents_fn,
    ) -> None:
        """Hand the brains their rows, through the user's callback if there is one."""
        if step_agents is default_step_agents_fn:
            for name, count in self.counts.items():
                if count:
                    brain_set[name].step(self.experiences[name])
        elif self.counts:
            step_agents(brain_set, as_transitions(self.experiences), self.t)

    def show(self, brain_set: BrainSet) -> None:
        """Let the brains watch their rows, and learn nothing."""
        for name in self.counts:
            brain_set[name].step(self.experiences[name], learn=False)

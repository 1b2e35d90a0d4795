"""A policy that explores, and writes down what comes of it. On its own it is a remote actor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from agents.base import Agent
from agents.losses import n_step, sequence_priorities
from agents.policy import Policy
from agents.replay.frames import FrameLayout
from agents.replay.writer import Chunk, TrajectoryWriter
from agents.schedule import Exploration
from agents.windows import Windows
from brains.steps import Action, Experience, Extras, States


@dataclass(eq=False)
class Actor(Agent):
    """What it is taught piles up until `take_chunks`."""

    policy: Policy
    layout: FrameLayout
    windows: Windows
    exploration: Exploration
    generator: np.random.Generator
    prioritizes: bool  # gives its steps their first priorities; else they get the highest so far

    def __post_init__(self) -> None:
        self.spec, windows = self.policy.spec, self.windows
        self._writer = TrajectoryWriter(self.layout, windows.period, windows.trace + windows.n_step, self._assess)
        self._chunks: list[Chunk] = []
        self._steps = 0

    def acting_policy(self) -> Policy:
        return self.policy

    def get_action(self, state: States) -> Action:
        return self.explore(state, self.exploration.epsilon(state.slots)) if self.training else self.policy.act(state)

    def get_random_action(self, state: States) -> Action:
        return self.explore(state, 1.0)

    def explore(self, state: States, epsilon: float | np.ndarray) -> Action:
        """The network runs for random actions too, as replay wants its recurrent state."""
        action, rng = self.policy.act(state, self.generator), self.generator
        explores = rng.random(len(state.slots)) < epsilon
        if True in explores.tolist():
            action.value = np.where(explores[:, None], self.policy.random_actions(state, rng), action.value)
            self.policy.played(state.slots, action.value)
        return action

    def step(self, experience: Experience) -> None:
        if not isinstance(experience.state, States) and not self.policy.memory_size:
            # Plain arrays: each row carries on its own life.
            state, after = (States.of(self.policy.spec, each) for each in (experience.state, experience.next_state))
            state.ages = [self._writer.age(slot) for slot in state.slots]
            experience = replace(experience, state=state, next_state=after)
        self._chunks += self._writer.write(experience, self.policy.extras_of(experience))
        self.policy.played(experience.state.slots, experience.action)  # a user may have overruled it
        self._steps += len(experience.reward)

    def end_lives(self, slots: Sequence[int]) -> None:
        self._chunks += self._writer.cut(slots)

    def take_chunks(self) -> tuple[list[Chunk], int]:
        taken, self._chunks, self._steps = (self._chunks, self._steps), [], 0
        return taken

    def _assess(
        self, frames: np.ndarray, extras: Extras, items: np.ndarray
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Each item's priority from the TD errors of the values that it was acted on, and those values."""
        windows, steps, taken = self.windows, len(frames), self.policy.estimates(extras, frames["action"])
        best = self.policy.estimates(extras, extras["chosen"]) if self.prioritizes and len(items) else None
        if best is None or taken is None:
            return None, taken
        values = np.concatenate([best, best[-1:]])  # nobody acted on the last frame, so its neighbour stands in
        rewards = np.concatenate([windows.rewards(frames["reward"]), np.zeros(windows.n_step - 1, np.float32)])
        last = frames["terminal"][-1:]
        returns, discounts, ends = n_step(rewards[:, None], np.array([steps]), last, windows.gamma, windows.n_step)
        with np.errstate(invalid="ignore"):  # a forbidden action gets the highest priority
            errors = np.abs(windows.rescale((returns + discounts * values[ends])[:, 0]) - windows.rescale(taken))
        errors = np.concatenate([errors, np.zeros(windows.trace, np.float32)])
        traces = errors[np.arange(windows.trace)[:, None] + items]  # [trace, I]
        return sequence_priorities(traces, steps - items, windows.priority_max_weight), taken

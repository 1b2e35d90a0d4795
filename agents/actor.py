"""A policy that explores, and writes down what comes of it. On its own it is a remote actor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from agents.base import Agent
from agents.losses import n_step, sequence_priorities
from agents.policy import Policy
from agents.replay.frames import FrameLayout
from agents.replay.team_writer import TeamWriter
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
    persistence: int  # the most steps for which a random action is held
    team_credit: bool = False
    explorer: Policy | None = None  # acts in training in place of a policy without memory

    def __post_init__(self) -> None:
        self.spec, windows = self.policy.spec, self.windows
        lookahead = windows.trace + windows.n_step if self.prioritizes else 1
        self._writer = TrajectoryWriter(self.layout, windows.period, lookahead, self._assess)
        self._teams = TeamWriter(self._writer, windows.period) if self.team_credit else None
        self._chunks: list[Chunk] = []
        self._steps = 0
        # A random action is held for n steps with a chance that falls as 1 / n^2 (Dabney et al. 2021). That gets far
        # from the start, where a fresh one on each step only trembles.
        lengths = np.arange(1.0, self.persistence + 1)
        chances = lengths**-2
        self._durations = np.cumsum(chances / chances.sum())
        self._mean_duration = float(lengths @ chances / chances.sum())
        self.holds: dict[int, int] = {}  # by slot, the random steps that are left
        self._held: dict[int, np.ndarray] = {}  # by slot, the action [width]

    def acting_policy(self) -> Policy:
        return self.policy

    def get_action(self, state: States) -> Action:
        if not self.training:
            return self.policy.act(state)
        action, rng, epsilon = (
            (self.explorer or self.policy).act(state, self.generator),
            self.generator,
            self.exploration.epsilon(state.slots),
        )
        # They start this rarely so that epsilon is the share of steps that are random.
        chance, draws = epsilon / (epsilon + self._mean_duration * (1 - epsilon)), rng.random(len(state.slots))
        starts = [draw < chance for draw in draws.tolist()] if isinstance(chance, float) else (draws < chance).tolist()
        if self.holds or True in starts:
            fresh = None
            for row, slot in enumerate(state.slots):
                left, held = self.holds.pop(slot, 0), self._held.pop(slot, None)
                if not (left or starts[row]):
                    continue
                if held is None or not (state.ages[row] and _is_allowed(held, state, row)):
                    fresh = self.policy.random_actions(state, rng) if fresh is None else fresh
                    held = fresh[row]
                action.value[row] = held
                if left := left - 1 if left else int(self._durations[:-1].searchsorted(rng.random())):
                    self.holds[slot], self._held[slot] = left, held
            self.policy.played(state.slots, action.value)
        if self._teams:
            self._chunks += self._teams.decide(state, action)
        return action

    def get_random_action(self, state: States) -> Action:
        """The network still runs, as replay wants its recurrent state."""
        action = Action(self.policy.random_actions(state, self.generator), self.policy.act(state).extras)
        self.policy.played(state.slots, action.value)
        if self._teams:
            self._chunks += self._teams.decide(state, action)
        return action

    def step(self, experience: Experience) -> None:
        if not isinstance(experience.state, States) and not self.policy.memory_size:
            # Plain arrays: each row carries on its own life.
            state, after = (States.of(self.policy.spec, each) for each in (experience.state, experience.next_state))
            state.ages = [self._writer.age(slot) for slot in state.slots]
            experience = replace(experience, state=state, next_state=after)
        self._chunks += (self._teams or self._writer).write(experience, self.policy.extras_of(experience))
        self.policy.played(experience.state.slots, experience.action)  # a user may have overruled it
        self._steps += len(experience.reward)

    def end_lives(self, slots: Sequence[int]) -> None:
        self._chunks += (self._teams or self._writer).cut(slots)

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
        n = windows.n_step
        rewards, discounts = np.zeros(steps + n - 1, np.float32), np.ones(steps + n - 1, np.float32)
        rewards[:steps], discounts[:steps] = windows.rewards(frames["reward"]), ~frames["terminal"] * windows.gamma
        returns, discounts = n_step(rewards, discounts, n)
        # Nobody acted on the last frame, so its neighbour stands in.
        bootstrap = best.take(np.arange(n, steps + n), mode="clip")
        with np.errstate(invalid="ignore"):  # a forbidden action gets the highest priority
            errors = np.abs(windows.rescale(returns + discounts * bootstrap) - windows.rescale(taken))
        errors = np.concatenate([errors, np.zeros(windows.trace, np.float32)])
        traces = errors[np.arange(windows.trace)[:, None] + items]  # [trace, I]
        return sequence_priorities(traces, steps - items, windows.priority_max_weight), taken


def _is_allowed(action: np.ndarray, state: States, row: int) -> bool:
    choices = zip(state.spec.actions.spans, action, strict=False)
    return state.masks is None or all(state.masks[row, span.start + int(choice)] for span, choice in choices)

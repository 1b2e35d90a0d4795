"""The agent contract."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from brains.specs import BrainSpec
from brains.steps import Action, Experience, States


class Agent(ABC):
    """Drives the bodies of a brain. A subclass needs only `get_action` and `step`."""

    # Class-level defaults, so that a subclass works without calling this constructor.
    spec: BrainSpec | None = None
    seed: int | None = None
    training = True
    warming_up = False
    max_steps: int | None = None  # its brain's budget, if it has one
    explores_forever = False  # if so, its training scores understate it, and the run is judged on greedy play
    takes_spec = True  # as its constructor's first argument

    def __init__(self, spec: BrainSpec | None = None, *, seed: int | None = None) -> None:
        self.spec = spec
        self.seed = seed

    @cached_property
    def rng(self) -> np.random.Generator:
        """The agent's generator. Without a seed it follows numpy's global one, which `Trainer` seeds."""
        return np.random.default_rng(np.random.randint(2**31) if self.seed is None else self.seed)

    @abstractmethod
    def get_action(self, state: States) -> Action:
        """One action for each row of `state`."""

    @abstractmethod
    def step(self, experience: Experience) -> None:
        """Learn from completed steps. Never called in evaluation."""

    def get_random_action(self, state: States) -> Action:
        """A uniform legal action for each row."""
        return Action(state.spec.actions.random(self.rng, len(state), state.masks))

    def set_mode(self, mode: Literal["train", "eval"]) -> None:
        if mode not in ("train", "eval"):
            raise ValueError(f"The mode is 'train' or 'eval', not {mode!r}.")
        self.training = mode == "train"

    def set_warmup(self, warmup: bool) -> None:
        """While warming up, `step` should remember and not learn."""
        self.warming_up = warmup

    def step_episode(self, episode: int) -> None:  # noqa: B027 - optional
        """Training episode number `episode`, counted from 1, has ended."""

    def watch(self, experience: Experience) -> None:  # noqa: B027 - optional
        """Takes the place of `step` in evaluation and once the budget is spent. It must not learn."""

    def end_lives(self, slots: Sequence[int]) -> None:  # noqa: B027 - optional
        """The lives in these slots were cut between two rows, so no `Experience` will report their end."""

    def set_progress(self, progress: float) -> None:  # noqa: B027 - optional
        """This share of the run's budget, 0 to 1, is spent."""

    def metrics(self) -> dict[str, float]:
        """Figures to log, by TensorBoard tag, for the time since the last call."""
        return {}

    def keywords(self) -> dict[str, Any]:
        """Its constructor's keywords as plain data, so that a checkpoint can make it again."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps: dicts and lists of numpy arrays, tensors, numbers and text."""
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]


class RandomAgent(Agent):
    """Plays uniform legal actions and learns nothing."""

    def get_action(self, state: States) -> Action:
        return self.get_random_action(state)

    def step(self, experience: Experience) -> None:
        pass

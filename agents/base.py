"""The agent contract."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from agents.policy import Policy
from agents.settings import AgentSettings
from brains.errors import UserError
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
    explores_forever = False  # if so, its training scores understate it, and the run is scored by greedy play
    takes_spec = True  # as its constructor's first argument
    has_budget = True  # a run goes on until it is spent
    follows_slots = False  # it tells lives apart by slot alone, so two brains cannot share it
    plays_its_policy = False  # its `get_action` adds nothing to its policy but exploration, so an export plays alike
    Settings: ClassVar[type[AgentSettings] | None] = None  # if it has such, it also takes `seed` and `device`
    fixed_on_resume: tuple[str, ...] = ()  # the starts of dotted keys that its stored state was shaped by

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

    def config_section(self) -> dict[str, Any]:
        """The keys of a behaviour's config that make it again, whatever a later release takes as its defaults."""
        return {"hyperparameters": self.keywords()}

    def about(self) -> str:
        """What the opening message of a run adds to its name."""
        return ""

    def bytes_to_come(self) -> int:
        """The memory that it will yet fill."""
        return 0

    def forgo_team_credit(self, reason: str) -> None:  # noqa: B027 - optional
        """Team credit cannot work here. If it was asked for, that is an error."""

    def prepare(self) -> None:  # noqa: B027 - optional
        """Training is about to start, so this is the time to refuse recordings that do not fit."""

    def clone(self) -> Iterator[dict[str, float]]:
        """Learn from its recordings alone, without end. Gives figures at the start, and then now and again."""
        raise UserError(f"{type(self).__name__} cannot learn from recordings. Use dqn, r2d2 or sac.")

    def acting_policy(self) -> Policy | None:
        """Whoever has one can be exported and frozen as an opponent. Its state then holds its `weights`."""
        return None

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Take those of another agent's policy."""
        if policy := self.acting_policy():
            policy.set_weights(weights)

    def make_actor(self, seed: int, rung: tuple[int, int] | None = None) -> "Agent | None":
        """What plays in its place, if anything can: as an opponent, or pickled, as remote actor `rung` (i of N)."""
        return None

    def forget_actors(self) -> None:  # noqa: B027 - optional
        """Its remote actors have stopped."""

    def take_chunks(self) -> tuple[list, int]:
        """As a remote actor: what it has for the learner since the last call, and the steps that it was taught."""
        return [], 0

    def receive(self, chunks: Sequence, steps: int, source: Hashable = None) -> None:  # noqa: B027 - optional
        """Learn from what `take_chunks` gave on the actor `source`."""

    def catch_up(self, postpone: bool = False) -> None:  # noqa: B027 - optional
        """Make the updates that are owed. With `postpone`, the next ones may wait for the next call."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps: dicts and lists of numpy arrays, tensors, numbers and text."""
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]


class RandomAgent(Agent):
    """Plays uniform legal actions and learns nothing."""

    has_budget = False

    def make_actor(self, seed: int, rung: tuple[int, int] | None = None) -> Agent | None:
        return RandomAgent(seed=seed) if type(self) is RandomAgent else None

    def get_action(self, state: States) -> Action:
        return self.get_random_action(state)

    def step(self, experience: Experience) -> None:
        pass

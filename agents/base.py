"""The agent contract: what every `Agent` has, and small protocols for what only some have.

A class meets a protocol by writing its methods. `isinstance` with one is slow, so ask once, and not at each step.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from agents.policy import Policy
from agents.settings import AgentSettings
from brains.specs import BrainSpec
from brains.steps import Action, Experience, States


class Agent(ABC):
    """Plays for the agents of one behaviour, and learns. A subclass needs only `get_action` and `step`."""

    # Class-level defaults, so that a subclass works without calling this constructor.
    spec: BrainSpec | None = None
    seed: int | None = None
    training = True
    warming_up = False
    max_steps: int | None = None  # its brain's budget, if it has one
    explores_forever = False  # if so, its training scores understate it, and the run is scored by greedy play
    takes_spec = True  # as its constructor's first argument
    has_budget = True  # a run goes on until this agent's steps are used up
    follows_slots = False  # it tells episodes apart by slot alone, so two brains cannot share it
    plays_its_policy = False  # its `get_action` adds nothing to its policy but exploration, so an export plays alike
    gpu_would_help = False  # it learns on the CPU, and its updates are large enough to be quicker on a GPU
    Settings: ClassVar[type[AgentSettings] | None] = None  # a class with Settings also takes `seed` and `device`
    fixed_on_resume: tuple[str, ...] = ()  # prefixes of the settings that a resume cannot change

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
        """The episodes in these slots were cut between two rows, so no `Experience` will report their end."""

    def set_progress(self, progress: float) -> None:  # noqa: B027 - optional
        """This share of the run's budget, 0 to 1, is spent."""

    def metrics(self) -> dict[str, float]:
        """Metrics to log, by TensorBoard tag, for the time since the last call."""
        return {}

    def keywords(self) -> dict[str, Any]:
        """Its constructor's keywords as plain data, so that a checkpoint can make it again."""
        return {}

    def config_section(self) -> dict[str, Any]:
        """The keys of a behaviour's config that make it again, whatever a later release takes as its defaults."""
        return {"hyperparameters": self.keywords()}

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps: dicts and lists of numpy arrays, tensors, numbers and text."""
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]


@runtime_checkable
class HasPolicy(Protocol):
    """An agent that can be exported, and frozen as an opponent. Its state holds its policy's `weights`."""

    def acting_policy(self) -> Policy | None: ...


@runtime_checkable
class TakesWeights(Protocol):
    """An agent that has weights outside its policy, such as a target network."""

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Take the weights of another agent's policy."""


@runtime_checkable
class MakesActors(Protocol):
    def make_actor(self, seed: int, rung: tuple[int, int] | None = None) -> Agent | None:
        """An agent that only acts, or None. It serves as an opponent or, pickled, as remote actor `rung` (i of N)."""


@runtime_checkable
class SendsChunks(Protocol):
    """A remote actor that collects steps for its learner."""

    def take_chunks(self) -> tuple[list, int]:
        """What it has collected since the last call, and the number of steps that it was taught."""


@runtime_checkable
class ReceivesChunks(Protocol):
    def receive(self, chunks: Sequence, steps: int, source: Hashable = None) -> None:
        """Learn from what `take_chunks` gave on the actor `source`."""


@runtime_checkable
class FollowsSource(Protocol):
    """An agent that adapts to where its steps come from: a game in another process, or remote actors."""

    def catch_up(self, postpone: bool = False, interrupted: Callable[[], bool] = lambda: False) -> None:
        """Do the pending work, or part of it once `interrupted`. With `postpone`, later work may wait for a call."""

    def forget_actors(self) -> None:
        """Its remote actors have stopped."""


@runtime_checkable
class Prepares(Protocol):
    """An agent that checks its setup, and describes it, before training starts."""

    def prepare(self) -> None:
        """Raise if the recordings or teams do not fit. This may be called again."""

    def forgo_team_credit(self, reason: str) -> None:
        """Team credit cannot work here. If it was asked for, that is an error."""

    def bytes_to_come(self) -> int:
        """The bytes of memory that the agent has yet to fill."""

    def about(self) -> str:
        """What the opening message of a run adds to its name."""


@runtime_checkable
class StoresSteps(Protocol):
    """An agent with a replay buffer, which goes stale if the game's rewards change. Its steps have serial numbers."""

    def next_serial(self) -> int: ...

    def compare_rewards(self, first: int, start: int, level: float, has_opponents: bool) -> tuple[float, float, float]:
        """Whether the steps from `start` on have the rewards of those from `first` to there.

        Returns the logarithm of the p-value, which need only be exact below `level`, and the mean reward before and
        now of the steps that differ.
        """

    def forget_steps(self, before: int) -> None:
        """Learn no more from the steps with lower serial numbers."""


@runtime_checkable
class ShowsSteps(Protocol):
    """An agent that can supply real observations, on which its exported model is checked."""

    def stored_steps(self, rng: np.random.Generator, count: int, length: int, replay: Any = None) -> list[States]:
        """`length` batches that follow `count` episodes, from its replay buffer or from one that a checkpoint holds."""


@runtime_checkable
class Clones(Protocol):
    def clone(self) -> Iterator[dict[str, float]]:
        """Learn from its recordings alone, without end. Gives metrics at the start, and then now and again."""


class Advice(NamedTuple):
    actions: np.ndarray  # [N, width] what a teacher would do
    plays: np.ndarray  # [N] true where the teacher's action is played


class Adviser(Protocol):
    """A teacher, as its pupil sees it."""

    @property
    def imitation(self) -> float:
        """How strongly the teacher is to be imitated now, from 1 down to 0."""

    @property
    def leads(self) -> bool:
        """Whether the teacher still leads the pupil, so that the pupil hardly explores."""

    def advise(self, states: States) -> Advice:
        """The teacher's actions. This is called for every decision in training, in order."""

    def label(self, states: States) -> np.ndarray | None:
        """Its actions [N, width] in states that belong to no episode. None if it has a memory, and so cannot say."""


@runtime_checkable
class Pupil(Protocol):
    """An agent that can learn from a teacher while it plays."""

    @property
    def teacher(self) -> Adviser | None: ...

    def take_teacher(self, teacher: Adviser | None) -> None:
        """Learn from this teacher. With None, teaching is over."""


def policy_of(agent: Agent) -> Policy | None:
    return agent.acting_policy() if isinstance(agent, HasPolicy) else None


def actor_of(agent: Agent, seed: int, rung: tuple[int, int] | None = None) -> Agent | None:
    """See `MakesActors`. An opponent has no `rung`."""
    if not isinstance(agent, MakesActors):
        return None
    return agent.make_actor(seed, rung) if rung else agent.make_actor(seed=seed)


def give_weights(agent: Agent, weights: Mapping[str, Any]) -> None:
    """Give the agent the weights of another agent's policy."""
    if isinstance(agent, TakesWeights):
        agent.set_weights(weights)
    elif policy := policy_of(agent):
        policy.set_weights(weights)


class RandomAgent(Agent):
    """Plays uniform legal actions and learns nothing."""

    has_budget = False

    def make_actor(self, seed: int, rung: tuple[int, int] | None = None) -> Agent | None:
        return RandomAgent(seed=seed) if type(self) is RandomAgent else None

    def get_action(self, state: States) -> Action:
        return self.get_random_action(state)

    def step(self, experience: Experience) -> None:
        pass

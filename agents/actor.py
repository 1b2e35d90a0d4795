"""The acting half of a Q-learning agent. On its own it is a remote actor or a frozen opponent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, ClassVar

import numpy as np
import torch

from agents.base import Agent
from agents.device import choose_device
from agents.flat import get_weights, set_weights
from agents.frames import FrameLayout
from agents.grid import ActionGrid, forbid
from agents.learner import Rescaling
from agents.mirror import Reflection
from agents.networks import QNetwork
from agents.recorder import Piece, Recorder
from agents.returns import n_step, sequence_priorities
from agents.schedule import Schedule, ladder_epsilon
from agents.settings import DQNSettings, QSettings
from brains.errors import UserError
from brains.specs import BrainSpec
from brains.steps import Action, Experience, States


class QActor(Agent):
    """Acts epsilon-greedily on a Q-network, and turns its steps into pieces of replay."""

    Settings: ClassVar[type[QSettings]] = DQNSettings
    Network: ClassVar[type[QNetwork]] = QNetwork
    spec: BrainSpec
    # The shape of a window, which R2D2 changes.
    trace = 1  # steps that are trained on
    period = 1  # steps between the starts of two windows
    memory_size = 0
    priority_max_weight = 1.0
    rescaling: Rescaling | None = None

    def __init__(
        self, spec: BrainSpec, *, seed: int | None = None, device: str = "auto", encoder: Any = None, **settings: Any
    ) -> None:
        """`settings` are the keys of a behaviour's config, flat or in sections.

        `encoder` is a torch module for the only sensor, a class that is made from the sensor's shape, or a dict of
        those by sensor name or index.
        """
        if not isinstance(spec, BrainSpec):
            raise UserError(f"{type(self).__name__} needs its behaviour's spec first: trainer.specs[NAME].")
        super().__init__(spec, seed=seed)
        self.settings: Any = self.Settings.from_keywords(settings)
        self.hyperparameters: Any = self.settings.hyperparameters
        self.max_steps = self.settings.max_steps
        self.gamma = self.settings.reward_signals.extrinsic.gamma
        self._configure()
        self.schedule = Schedule(self.hyperparameters, self.max_steps)
        self.grid = ActionGrid(spec, self.hyperparameters.action_bins)
        reflection = None if self.settings.mirror is None else Reflection(self.settings.mirror, spec)
        self.layout = FrameLayout(spec, self.grid, reflection, self.memory_size)

        if encoder is not None and not isinstance(encoder, Mapping):
            if len(spec.sensors) > 1:
                raise UserError(f"{spec.name!r} has several sensors, so name the one: encoder={{SENSOR: module}}.")
            encoder = {0: encoder}
        self.encoders = {**self.settings.network_settings.encoders, **(encoder or {})}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.rng.integers(2**31)))
            self.network = self.Network(
                spec, self.grid, self.layout, self.settings, self.encoders, choose_device(device)
            )

        self.rung: tuple[int, int] | None = None  # (i, N) on the epsilon ladder, for a remote actor
        self.outbox: list[Piece] = []
        self._start_acting()

    def _configure(self) -> None:
        """Read what the shape of the network and of its windows depends on."""
        if self.settings.network_settings.memory:
            raise UserError(f"{type(self).__name__} has no memory. R2D2Agent has.")

    def _start_acting(self) -> None:
        lookahead = self.trace + self.hyperparameters.n_step
        self._recorder = Recorder(self.layout, self.grid, self.period, lookahead, self._first_priorities)
        self._acted: dict[int, np.ndarray] = {}  # by slot, the values [A] of its last decision

    def q_values(self, state: Any) -> np.ndarray:
        """The values [N, A] of each branch's choices, minus infinity where forbidden."""
        state = States.of(self.spec, state)
        return forbid(self._run_network(state), None if state.masks is None else self.grid.widen(state.masks))

    def _run_network(self, state: States) -> np.ndarray:
        return self.network.q_values(state.sensors)

    def get_action(self, state: States) -> Action:
        state = States.of(self.spec, state)
        return self._act(state, self._epsilon(state.slots) if self.training else None)

    def get_random_action(self, state: States) -> Action:
        """The network still runs, as replay wants its values and recurrent state."""
        return self._act(States.of(self.spec, state), 1.0)

    def _epsilon(self, slots: list[int]) -> float | np.ndarray:
        return self.schedule.epsilon if self.rung is None else ladder_epsilon(*self.rung)

    def _act(self, state: States, epsilon: float | np.ndarray | None) -> Action:
        masks = None if state.masks is None else self.grid.widen(state.masks)
        scores = q = forbid(self._run_network(state), masks)
        if epsilon is not None:
            self._acted.update(zip(state.slots, q, strict=False))
            explores = self.rng.random(len(q)) < epsilon
            if True in explores.tolist():
                scores = np.where(explores[:, None], forbid(self.rng.random(q.shape), masks), q)
        columns = self.grid.best(scores)
        self._note_choice(state, columns)
        return Action(self.grid.values.take(columns))

    def _note_choice(self, state: States, columns: np.ndarray) -> None:
        """For a recurrent agent's next input."""

    def _memories(self, state: States) -> Any:
        """The recurrent state after each row's decision."""
        return repeat(0.0)

    def step(self, experience: Experience) -> None:
        if not isinstance(experience.state, States):  # plain arrays: each row carries on its own life
            state, after = States.of(self.spec, experience.state), States.of(self.spec, experience.next_state)
            state.ages = [self._recorder.age(slot) for slot in state.slots]
            experience = replace(experience, state=state, next_state=after)
        state = experience.state
        try:
            q = [self._acted.pop(slot) for slot in state.slots]
        except KeyError:  # someone else chose these actions
            q = list(self.q_values(state))
        if not self.warming_up:
            self.schedule.steps += len(q)
        self._deliver(self._recorder.record(experience, q, self._memories(state)), len(q))

    def end_lives(self, slots: Sequence[int]) -> None:
        for slot in slots:
            self._acted.pop(slot, None)
        if pieces := self._recorder.cut(slots):
            self._deliver(pieces, 0)

    def _deliver(self, pieces: list[Piece], steps: int) -> None:
        self.outbox += pieces

    def learning_rewards(self, rewards: np.ndarray) -> np.ndarray:
        strength = self.settings.reward_signals.extrinsic.strength
        return rewards if strength == 1 else rewards * np.float32(strength)

    def _first_priorities(self, frames: np.ndarray, q: np.ndarray, items: np.ndarray) -> np.ndarray | None:
        """Each item's priority from the TD errors of the values q [K, A] that it was acted on."""
        n, steps = self.hyperparameters.n_step, len(frames)
        best = self.grid.value_of(q, self.grid.best(q))  # [K] of the frame before each
        values = np.concatenate([best, best[-1:]])  # nobody acted on the last frame, so its neighbour stands in
        rewards = np.concatenate([self.learning_rewards(frames["reward"]), np.zeros(n - 1, np.float32)])
        returns, discounts, ends = n_step(rewards[:, None], np.array([steps]), frames["terminal"][-1:], self.gamma, n)
        with np.errstate(invalid="ignore"):  # a row whose every choice is forbidden gets the highest priority
            targets = (returns + discounts * values[ends])[:, 0]
            taken = self.grid.value_of(q, frames["action"])
            errors = np.abs(
                self.rescaling[0](targets) - self.rescaling[0](taken) if self.rescaling else targets - taken
            )
        errors = np.concatenate([errors, np.zeros(self.trace, np.float32)])
        windows = errors[np.arange(self.trace)[:, None] + items]  # [trace, I]
        return sequence_priorities(windows, steps - items, self.priority_max_weight)

    def set_progress(self, progress: float) -> None:
        self.schedule.report(progress)

    def get_weights(self) -> dict[str, np.ndarray]:
        """A copy of the online network's weights and normalisers."""
        return get_weights(self.network)

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        set_weights(self.network, weights)

"""R2D2 (Kapturowski et al. 2019): a recurrent network, trained on stored sequences."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from agents.actor import QActor
from agents.batch import Batch
from agents.dqn import DQNAgent
from agents.frames import NO_ACTION
from agents.learner import Rescaling
from agents.recurrent import RecurrentQNetwork
from agents.returns import n_step, rescale, unscale
from agents.settings import Memory, R2D2Settings
from brains.errors import UserError
from brains.specs import BrainSpec
from brains.steps import Action, Experience, States


@dataclass(slots=True)
class _Thought:
    """A slot's last decision."""

    age: int
    inputs: tuple[np.ndarray, np.ndarray]  # the memory [views, M] and previous action [D] that it was made from
    memory: np.ndarray  # [views, M] after it
    action: np.ndarray  # [D]


class R2D2Agent(DQNAgent):
    """Each life has its own recurrent state. With a mirror it also carries a twin that sees the mirrored life."""

    Settings = R2D2Settings
    Network = RecurrentQNetwork
    network: RecurrentQNetwork
    _first_priorities = QActor._first_priorities

    def __init__(self, spec: BrainSpec, *, rescaling: Rescaling | None = None, **settings: Any) -> None:
        """`rescaling` is your own pair (h, inverse of h) of functions on numpy arrays."""
        if rescaling and not np.allclose(rescaling[1](rescaling[0](probe := np.linspace(-9, 9, 7))), probe, atol=1e-3):
            raise UserError("rescaling must be a pair (h, inverse of h), but the second does not undo the first.")
        self.rescaling = self.own_rescaling = rescaling
        super().__init__(spec, **settings)

    def _configure(self) -> None:
        hyper, memory = self.hyperparameters, self.settings.network_settings.memory or Memory()
        self.trace, self.memory_size = memory.sequence_length, memory.memory_size
        self.period = hyper.sequence_period or max(self.trace // 2, 1)
        if self.period > self.trace:
            raise UserError(
                f"hyperparameters.sequence_period ({self.period}) would leave steps untrained. "
                f"It can be at most the sequence_length ({self.trace})."
            )
        self.priority_max_weight = hyper.priority_max_weight
        if hyper.value_rescaling and not self.rescaling:
            epsilon = hyper.rescaling_epsilon
            self.rescaling = partial(rescale, epsilon=epsilon), partial(unscale, epsilon=epsilon)

    def _start_acting(self) -> None:
        super()._start_acting()
        self._thoughts: dict[int, _Thought] = {}
        views = 2 if self.layout.reflection else 1
        self._blank = np.zeros((views, self.memory_size), np.float32), np.full(len(self.grid.sizes), NO_ACTION)

    def _inputs(self, slot: int, age: int) -> tuple[np.ndarray, np.ndarray]:
        thought = self._thoughts.get(slot)
        if thought is None or age == 0:
            return self._blank
        # Asking twice about one observation must not advance the memory twice.
        return thought.inputs if thought.age == age else (thought.memory, thought.action)

    def _run_network(self, state: States) -> np.ndarray:
        count = len(state)
        inputs = [self._inputs(slot, age) for slot, age in zip(state.slots, state.ages, strict=True)]
        memories, actions = (np.array(column) for column in zip(*inputs, strict=True))  # [N, views, M], [N, D]
        sensors, rewards = state.sensors, np.array(state.rewards, np.float32)
        if reflection := self.layout.reflection:  # the twins ride along as N more rows
            sensors = tuple(map(np.concatenate, zip(sensors, reflection.sensors(sensors), strict=True)))
            actions, rewards = np.concatenate([actions, self.layout.mirrored_columns[actions]]), np.tile(rewards, 2)
        memories = memories.swapaxes(0, 1).reshape(-1, self.memory_size)
        q, memories = self.network.act(sensors, actions, rewards, memories)
        memories = memories.reshape(-1, count, self.memory_size).swapaxes(0, 1)
        for slot, age, before, after in zip(state.slots, state.ages, inputs, memories, strict=True):
            last = self._thoughts.get(slot)
            self._thoughts[slot] = _Thought(age, before, after, last.action if last else self._blank[1])
        return self.rescaling[1](q[:count]) if self.rescaling else q[:count]

    def _note_choice(self, state: States, columns: np.ndarray) -> None:
        for slot, action in zip(state.slots, columns, strict=True):
            self._thoughts[slot].action = action

    def _memories(self, state: States) -> Any:
        return [self._thoughts[slot].memory for slot in state.slots]

    def get_action(self, state: States) -> Action:
        return super().get_action(_with_ages(state))

    def step(self, experience: Experience) -> None:
        state = _with_ages(experience.state)
        super().step(experience)
        self._note_choice(state, self.grid.columns(experience.action))  # a user may have overruled its own

    def learning_rewards(self, rewards: np.ndarray) -> np.ndarray:
        bound = self.hyperparameters.max_abs_reward
        return super().learning_rewards(rewards.clip(-bound, bound) if self.hyperparameters.clip_rewards else rewards)

    def _batch(self, rows: np.ndarray, rewards: np.ndarray, lengths: np.ndarray, weights: np.ndarray | None) -> Batch:
        """The windows as sequences, cut to the longest one, each with the history before it."""
        n, longest = self.hyperparameters.n_step, int(lengths.max())
        frames = self.replay.gather(rows[: longest + 1])
        rewards = rewards[: min(self.trace, longest) + n - 1]
        returns, discounts, ends = n_step(rewards, lengths, frames["terminal"][-1], self.gamma, n)
        history, known = self.replay.history(rows[0], self.hyperparameters.burn_in)
        history = history[len(history) - known.max() :]
        return Batch(frames, returns, discounts, weights, ends, lengths, self.replay.gather(history), known)


def _with_ages(state: Any) -> States:
    if not isinstance(state, States):
        raise UserError("R2D2 must know where a life starts: pass States.of(spec, observations, age=t), not an array.")
    return state

"""Policies with a recurrent state."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.acting.blending import Blend
from agents.acting.policies import QPolicy
from agents.networks.grid import ActionGrid
from agents.policy import Decision, Policy, one_hot, one_hot_of_best
from agents.replay.mirror import Reflection
from brains.errors import UserError
from brains.specs import BrainSpec
from brains.steps import Action, States


@dataclass(slots=True)
class _Step:
    """A slot's last decision."""

    age: int
    inputs: tuple[np.ndarray, np.ndarray | None]  # the recurrent state [views, M] and action [D] before it
    state: np.ndarray  # [views, M] after it
    action: np.ndarray | None


class RecurrentPolicy(Policy):
    """Keeps each episode's recurrent state and previous action. With a mirror, it keeps a mirrored state too.

    Its exported memory is the recurrent state and then the previous action, encoded, so that zeros start an episode.
    It is a mixin: list it before a policy without memory, whose constructor gets the remaining `arguments`.
    """

    def __init__(self, spec: BrainSpec, network: Any, reflection: Reflection | None, *arguments: Any) -> None:
        self._reflection = reflection
        self.memory_size = 2 * network.width
        self.exported_memory_size = self.memory_size + network.action_width
        self._blank = np.zeros((2 if reflection else 1, self.memory_size), np.float32), None
        if network.previous_reward:
            self.unity_note = (
                "takes its previous reward as an input, which Unity cannot feed. The exported model always "
                "sees 0 there. Set hyperparameters.previous_reward to false for a model that plays as it was trained."
            )
        super().__init__(spec, network, *arguments)

    @abstractmethod
    def encode_previous(self, actions: np.ndarray) -> np.ndarray:
        """Played actions [..., width] as the LSTM takes them: float32 [..., A], and never all zeros."""

    @abstractmethod
    def _encode_continuous(self, actions: Tensor | None, like: Tensor) -> list[Tensor]:
        """In plain torch, the parts of `encode_previous` that follow the branches. `like` [N, 1] is any floats."""

    def _bind(self) -> None:
        super()._bind()
        self._last: dict[int, _Step] = {}

    def _inputs(self, slot: int, age: int) -> tuple[np.ndarray, np.ndarray | None]:
        last = self._last.get(slot)
        if last is None or age == 0:
            return self._blank
        # Asking twice about one observation must not advance the state twice.
        return last.inputs if last.age == age else (last.state, last.action)

    def _outputs(self, states: States, *more: np.ndarray, explores: bool) -> list[np.ndarray]:
        """One step of `_forward`, whose last result is the next state. Returns the others, [N, ...] each."""
        count, none = len(states), np.zeros(self.spec.actions.width)
        inputs = [self._inputs(slot, age) for slot, age in zip(states.slots, states.ages, strict=True)]
        memory = np.array([state for state, _ in inputs]).swapaxes(0, 1).reshape(-1, self.memory_size)
        actions = np.array([none if action is None else action for _, action in inputs])
        sensors, views = states.sensors, len(memory) // count
        if reflection := self._reflection:  # the mirrored observations are N more rows
            sensors = reflection.with_mirrored(sensors)
            actions = np.concatenate([actions, reflection.actions(actions)])
        previous = self.encode_previous(actions) * np.array([[action is not None] for _, action in inputs] * views)
        rewards = np.array(states.rewards * views, np.float32)[:, None]
        *outputs, memory = self._run(sensors, previous, rewards, memory, *more, explores=explores)
        self._memory = memory.reshape(views, count, -1).swapaxes(0, 1)
        for slot, age, before, after in zip(states.slots, states.ages, inputs, self._memory, strict=True):
            self._last[slot] = _Step(age, before, after, self._last[slot].action if slot in self._last else None)
        return [each[:count] for each in outputs]

    def act(self, states: States, rng: np.random.Generator | None = None) -> Action:
        action = super().act(self.states_of(states), rng)  # type: ignore[safe-super]
        self.played(states.slots, action.value)
        return Action(action.value, (action.extras or {}) | {"memory": self._memory})

    def states_of(self, state: Any) -> States:
        if not isinstance(state, States):
            raise UserError(
                "An agent with a memory must know where an episode starts: "
                "pass States.of(spec, observations, age=t), not an array."
            )
        return state

    def played(self, slots: Sequence[int], actions: np.ndarray) -> None:
        for slot, action in zip(slots, actions, strict=True):
            if slot in self._last:
                self._last[slot].action = action

    def decide(self, sensors: Sequence[Tensor], masks: Tensor | None, memory: Tensor | None) -> Decision:
        assert memory is not None
        state, previous = memory[:, : self.memory_size], memory[:, self.memory_size :]
        outputs, state = self.network(sensors, previous, previous[:, :1] * 0, state)
        return self._decision(outputs)._replace(memory=state)  # type: ignore[attr-defined]

    def remember(self, memory: Tensor, choices: Sequence[Tensor], continuous: Tensor | None) -> Tensor:
        chosen = map(one_hot, choices, self.spec.actions.branches)
        return torch.cat([memory, *chosen, *self._encode_continuous(continuous, memory[:, :1])], dim=1)


class RecurrentQPolicy(RecurrentPolicy, QPolicy):
    """The previous action is one-hot over the columns of `grid`."""

    captures = True

    def __init__(
        self,
        spec: BrainSpec,
        network: Any,
        grid: ActionGrid,
        reflection: Reflection | None,
        unscale: Callable,
        blend: Blend | None = None,
    ) -> None:
        self._unscale = unscale
        super().__init__(spec, network, reflection, grid, blend)

    def values(self, states: States, explores: bool = False) -> np.ndarray:
        return self.grid.forbid(self._unscale(self._outputs(states, explores=explores)[0]), states.masks)

    def encode_previous(self, actions: np.ndarray) -> np.ndarray:
        return self.grid.one_hot(actions)

    def _encode_continuous(self, actions: Tensor | None, like: Tensor) -> list[Tensor]:
        if actions is None:
            return []
        nearest = []
        for index, span in enumerate(self.grid.spans[len(self.spec.actions.branches) :]):
            distances = (actions[:, index : index + 1] - torch.tensor(self.grid.values[None, span])).abs()  # [N, bins]
            nearest.append(one_hot_of_best(distances * -1, span.stop - span.start))
        return nearest

"""Acting, as a small object of its own. An agent, a remote actor, a frozen opponent and the export each hold one."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.compile import asks_for_tracing, compile, is_traceable
from agents.networks.base import Network, get_weights, set_weights
from brains.specs import BrainSpec
from brains.steps import Action, Experience, Extras, States

FORBIDDEN = -1e30  # below any score, and finite, as 0 x infinity is NaN


class Decision(NamedTuple):
    """What a policy's exported graph gives."""

    scores: Tensor | None  # [N, sum(branches)]; the highest allowed one of each branch is played
    continuous: Tensor | None  # [N, ranges], in the game's scale
    memory: Tensor | None = None  # [N, ...], which `remember` makes into the next exported memory


class Policy(ABC):
    """A network, and how its outputs become actions."""

    memory_size = 0  # of the recurrent state that the replay buffer keeps
    exported_memory_size = 0
    captures = False  # True asks for its forward pass to be traced. A subclass does not inherit that.
    deterministic = False  # it plays its best whatever its temperature, as with Unity's Deterministic Inference
    unity_note: str | None = None  # how its exported model would play differently

    def __init__(self, spec: BrainSpec, network: Network) -> None:
        self.spec = spec
        self.network = network
        self._bind()

    def play_with(self, network: Network) -> None:
        self.network = network
        self._bind()

    def _bind(self) -> None:
        """Start afresh on the network's device."""
        self.device = next(self.network.parameters()).device
        self._traces = asks_for_tracing(self) and is_traceable(self.network)
        self.compiled = compile(self._forward_in_mode, self.device, self._traces, "policy")

    def follow_edits(self) -> None:
        """A user may have given the network a hook, which a trace would skip."""
        if self._traces and not is_traceable(self.network):
            self._bind()

    def _run(self, *inputs: Any, explores: bool = False) -> list[np.ndarray]:
        """`_forward` on arrays. While it `explores`, layers that add noise in training mode do so."""
        return self.compiled(explores, *inputs)

    def _forward_in_mode(self, explores: bool, *inputs: Any) -> Any:
        with self.network.exploring(explores):
            return self._forward(*inputs)

    @torch.no_grad()
    def _forward(self, *inputs: Any) -> Any:
        return self.network(*inputs)

    @abstractmethod
    def act(self, states: States, rng: np.random.Generator | None = None) -> Action:
        """The policy's best action or, with `rng`, a sample if it is stochastic. The extras repeat it as `chosen`."""

    @property
    def temperature(self) -> float:
        """The softmax temperature at which the trained policy samples from its scores. At 0 it takes the highest."""
        return self.network.draw_temperature.item()

    def play(self, states: States, rng: np.random.Generator) -> Action:
        """What its exported model does: the best choice or, with a temperature, a draw among those close to it."""
        return self.act(states)

    @abstractmethod
    def decide(self, sensors: Sequence[Tensor], masks: Tensor | None, memory: Tensor | None) -> Decision:
        """The best choice in plain torch, for export. `masks` is 1.0 where allowed, and `memory` starts as zeros."""

    def remember(self, memory: Tensor, choices: Sequence[Tensor], continuous: Tensor | None) -> Tensor:
        """The next exported memory: a decision's `memory` and the actions that were played.

        `choices` are [N, 1] for each branch.
        """
        return memory

    @abstractmethod
    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Played actions [..., width] as a loss takes them."""

    def states_of(self, state: Any) -> States:
        """What a user passes for states, which may be plain arrays."""
        return States.of(self.spec, state)

    def encode_masks(self, masks: np.ndarray | None) -> np.ndarray | None:
        return masks

    def random_actions(self, states: States, rng: np.random.Generator) -> np.ndarray:
        return self.spec.actions.random(rng, len(states), states.masks)

    def played(self, slots: Sequence[int], actions: np.ndarray) -> None:  # noqa: B027 - optional
        """These actions were played in place of its last choices."""

    def extras_of(self, experience: Experience) -> Extras:
        """The extras that came with these actions. If something else chose the actions, they are computed now."""
        extras = experience.extras if experience.extras and "chosen" in experience.extras else None
        return extras or self.act(experience.state).extras or {}

    def estimates(self, extras: Extras, actions: np.ndarray) -> np.ndarray | None:
        """The returns [N] that it expected of these actions when it handed over `extras`, if it has such values."""
        return None

    def get_weights(self) -> dict[str, np.ndarray]:
        """A copy of the network's weights and normalisers."""
        return get_weights(self.network)

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Load the weights. The network gains or loses layer normalisation and mean images to match them."""
        if self.network.make_ready_for(weights):
            self.compiled.evict()
        set_weights(self.network, weights)

    def copy(self) -> "Policy":
        """A copy of the policy on the CPU, with weights of its own and no open episodes."""
        twin = copy.copy(self)
        twin.play_with(copy.deepcopy(self.network).cpu())
        return twin


# These are in the plain arithmetic that every Unity importer knows.


def allowed_only(scores: Tensor, masks: Tensor) -> Tensor:
    return scores * masks + (1 - masks) * FORBIDDEN


def one_hot(choices: Tensor, size: int) -> Tensor:  # [N, 1] -> [N, size]
    return (1 - (choices.float() - torch.tensor([range(size)], dtype=torch.float32)).abs()).relu()


def one_hot_of_best(scores: Tensor, size: int) -> Tensor:
    return one_hot(scores.argmax(dim=1, keepdim=True), size)

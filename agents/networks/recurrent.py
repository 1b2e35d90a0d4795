"""Networks with an LSTM."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from agents.networks.actor_critic import ActorCritic, Choice
from agents.networks.axes import Axis, Entries, Reads, choices_of, continuous_of
from agents.networks.base import Network
from agents.networks.context import GoalGate
from agents.networks.grid import ActionGrid
from agents.networks.mlp import activate
from agents.networks.q import QHead
from agents.settings import Memory, NetworkSettings
from brains.ram import check_network
from brains.specs import BrainSpec


class RecurrentNetwork(Network):
    """The first hidden layer feeds an LSTM, with the previous action and perhaps reward. The head sees both.

    A recurrent state [N, M] is the LSTM's output and then its cell.
    """

    def add_core(self, hidden: int, memory: Memory, action_width: int, previous_reward: bool = False) -> None:
        self.width, self.action_width, self.previous_reward = memory.memory_size // 2, action_width, previous_reward
        check_network(self.encoder.width * hidden + 4 * self.width * (hidden + action_width + self.width))
        self.embed = nn.Linear(self.encoder.width, hidden)
        self.goal_gate = GoalGate(self.encoder.goals, hidden)
        self.lstm = nn.LSTM(hidden + action_width + previous_reward, self.width)
        # Forget gates that start open, over spans of 1 to `length` steps, let gradients cross a delay (chrono init).
        with torch.no_grad():
            spans = torch.empty(self.width).uniform_(1, max(memory.sequence_length, 2)).log()
            self.lstm.bias_hh_l0[: 2 * self.width] = torch.cat([-spans, spans])  # type: ignore[index, operator]

    def core_axes(self, previous_action: Entries) -> Iterator[Axis]:
        features, hidden = self.encoder.entries(), [None] * self.embed.out_features
        yield Reads(self.embed.weight, 1, features)
        yield from self.goal_gate.reads(features)
        yield Reads(self.lstm.all_weights[0][0], 1, [*hidden, *previous_action, *[None] * self.previous_reward])

    def read_out(self, outputs: Tensor, embedded: Tensor) -> Tensor:
        """What a step gives [N, ...], for the LSTM's outputs [N, M / 2] and the embedding. Here, both side by side."""
        return torch.cat([outputs, embedded], dim=1)

    def inputs(self, sensors: Sequence[Tensor], a_tm1: Tensor, r_t: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding [N, hidden] and the LSTM's input, given the last actions, encoded, and rewards [N, 1]."""
        features, width = self.features(sensors), self.embed.out_features
        embedded = self.goal_gate(activate(self.embed(features), width, self.layer_norm is not None), features)
        return embedded, torch.cat([embedded, a_tm1, r_t][: 2 + self.previous_reward], dim=1)

    def forward(self, sensors: Sequence[Tensor], a_tm1: Tensor, r_t: Tensor, state: Tensor) -> tuple[Any, Tensor]:
        """One step, for acting and for the exported model: its `read_out` and the next state."""
        embedded, inputs = self.inputs(sensors, a_tm1, r_t)
        hidden, cell = self._step(inputs, state)
        return self.read_out(hidden, embedded), torch.cat([hidden, cell], dim=1)

    def _step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The LSTM's next output and cell.

        It is written gate by gate, as Unity's engines do not all have an LSTM that takes a state from outside.
        """
        from_input, from_hidden, input_bias, hidden_bias = self.lstm.all_weights[0]
        linear, width = nn.functional.linear, self.width
        gates = linear(inputs, from_input, input_bias) + linear(state[:, :width], from_hidden, hidden_bias)
        write, keep, new, read = (gates[:, gate * width : (gate + 1) * width] for gate in range(4))
        cell = keep.sigmoid() * state[:, width : 2 * width] + write.sigmoid() * new.tanh()
        return read.sigmoid() * cell.tanh(), cell

    def unroll(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """inputs [T, B, I] -> outputs [T, B, M / 2] and the state after them."""
        outputs, halves = self.lstm(inputs, tuple(half.contiguous() for half in state[None].chunk(2, dim=2)))
        return outputs, torch.cat(halves, dim=2)[0]

    def leftover(self, sensors: Sequence[Tensor]) -> Tensor:
        """The state [N, M] after one step on these observations, from no memory and no previous action."""
        zeros, count = self.embed.bias.new_zeros, len(sensors[0])
        inputs = self.inputs(sensors, zeros(count, self.action_width), zeros(count, 1))[1]
        return torch.cat(self._step(inputs, zeros(count, 2 * self.width)), dim=1)


class RecurrentQNetwork(RecurrentNetwork):
    captures = True

    def __init__(
        self,
        spec: BrainSpec,
        settings: NetworkSettings,
        memory: Memory,
        encoders: Mapping[str | int, Any],
        grid: ActionGrid,
        dueling: bool,
        previous_reward: bool,
    ) -> None:
        super().__init__(spec, settings, encoders)
        hidden = settings.hidden_units
        self.add_core(hidden, memory, grid.width, previous_reward)
        widths = [self.width + hidden] + [hidden] * (settings.num_layers - 1)
        self.head = QHead(widths, grid, dueling, settings.layer_norm)

    def axes(self) -> Iterator[Axis]:
        yield from super().axes()
        yield from self.core_axes(self.head.columns)
        yield self.head.writes_values()

    def read_out(self, outputs: Tensor, embedded: Tensor) -> Tensor:  # [N, A]
        return self.head(super().read_out(outputs, embedded))


class RecurrentActorCritic(RecurrentNetwork, ActorCritic):
    """The actor and both critics take the `read_out` of one LSTM as their features."""

    captures = True

    def __init__(
        self,
        spec: BrainSpec,
        settings: NetworkSettings,
        memory: Memory,
        encoders: Mapping[str | int, Any],
        alpha: float,
    ) -> None:
        super().__init__(spec, settings, encoders, alpha, width=memory.memory_size // 2 + settings.hidden_units)
        self.add_core(settings.hidden_units, memory, sum(spec.actions.branches) + len(spec.actions.ranges) + 1)

    def feature_entries(self) -> Entries:
        return [None] * (self.width + self.embed.out_features)

    def axes(self) -> Iterator[Axis]:
        yield from super().axes()
        yield from self.core_axes([*choices_of(self.actions), *continuous_of(self.actions), None])

    @property
    def trunk(self) -> list[nn.Module]:
        return [*super().trunk, self.embed, self.goal_gate, self.lstm]

    def forward(self, *inputs: Any) -> tuple[Choice, Tensor]:  # type: ignore[override]
        features, state = super().forward(*inputs)
        return self.actor(features), state

"""An agent's greedy policy as one torch module, in the plain arithmetic that every Unity importer knows."""

from typing import Any

import torch
from torch import Tensor, nn

from agents import DQNAgent
from agents.recurrent import RecurrentQNetwork

FORBIDDEN = -1e30  # below any Q-value, and finite, as 0 x infinity is NaN


class Policy(nn.Module):
    """Takes and returns tensors in the order of `inputs` and `outputs`, which give each one's shape for one body.

    A recurrent policy's memory is the LSTM's output and cell, and then the previous action with a 1 in each chosen
    column. Unity starts each life with zeros, which thus stand for no action.
    """

    def __init__(self, agent: DQNAgent) -> None:
        super().__init__()
        self.network = agent.actor(seed=0).network  # a copy on the CPU
        self.spec, self.grid = agent.spec, agent.grid
        self.memory_size = agent.memory_size and agent.memory_size + agent.grid.width
        self.inputs = {f"obs_{index}": sensor.shape for index, sensor in enumerate(self.spec.sensors)}
        self.outputs: dict[str, tuple[int, ...]] = {}
        actions = self.spec.actions
        if actions.ranges:
            self.outputs["continuous_actions"] = (len(actions.ranges),)
        if actions.branches:
            self.inputs["action_masks"] = (sum(actions.branches),)
            self.outputs["discrete_actions"] = (len(actions.branches),)
        if self.memory_size:
            self.inputs["recurrent_in"] = self.outputs["recurrent_out"] = (1, self.memory_size)
            self.gates = _gates(self.network)
        self.eval()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        features = self.network.encoder([self._sense(index, tensors[index]) for index in range(len(self.spec.sensors))])
        if self.memory_size:
            features, state = self._remember(features, given["recurrent_in"].reshape(-1, self.memory_size))
        q = self.network.head(features)  # [N, A]

        discrete, continuous, chosen = [], [], []
        for branch, (span, size) in enumerate(zip(self.grid.spans, self.grid.sizes, strict=True)):
            is_discrete = branch < len(self.spec.actions.branches)
            values = q[:, span]
            if is_discrete:
                allowed = given["action_masks"][:, span]
                values = values * allowed + (1 - allowed) * FORBIDDEN
            choice = values.argmax(dim=1, keepdim=True)  # [N, 1]
            one_hot = (1 - (choice.float() - torch.tensor([range(size)], dtype=torch.float32)).abs()).relu()
            chosen.append(one_hot)
            if is_discrete:
                discrete.append(choice)
            else:
                continuous.append(one_hot @ torch.tensor(self.grid.values[span, None]))

        outputs = [torch.cat(columns, dim=1) for columns in (continuous, discrete) if columns]
        if self.memory_size:
            outputs.append(torch.cat([*state, *chosen], dim=1).reshape(-1, 1, self.memory_size))
        return tuple(outputs)

    def _sense(self, index: int, values: Tensor) -> Tensor:
        if self.spec.sensors[index].kind == "camera":  # training saw it as bytes
            return (values.clamp(0, 1) * 255 + 0.5).floor() / 255
        normalizers = self.network.normalizers
        return normalizers[str(index)](values) if str(index) in normalizers else values

    def _remember(self, features: Tensor, memory: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """One step of the LSTM, gate by gate: the head's input, and the next output and cell [N, W]."""
        network = self.network
        assert isinstance(network, RecurrentQNetwork)
        width = network.lstm.hidden_size
        hidden, cell, action = memory[:, :width], memory[:, width : 2 * width], memory[:, 2 * width :]
        embedded = network.embed(features).relu()
        gates = nn.functional.linear(torch.cat([embedded, action, hidden], dim=1), *self.gates)  # [N, 4 W]
        write, keep, new, read = (gates[:, gate * width : (gate + 1) * width] for gate in range(4))
        cell = keep.sigmoid() * cell + write.sigmoid() * new.tanh()
        hidden = read.sigmoid() * cell.tanh()
        return torch.cat([hidden, embedded], dim=1), (hidden, cell)


@torch.no_grad()
def _gates(network: Any) -> tuple[Tensor, Tensor]:
    """The LSTM's weights and bias as one layer. Leaving out the previous reward's column is the same as feeding 0."""
    from_input, from_hidden, input_bias, hidden_bias = network.lstm.all_weights[0]
    from_input = from_input[:, : network.embed.out_features + network.columns]
    return torch.cat([from_input, from_hidden], dim=1), input_bias + hidden_bias

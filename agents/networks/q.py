"""The feed-forward Q-network."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from agents.networks.axes import Axis, Entries, Entry, Reads, Writes
from agents.networks.base import Network
from agents.networks.grid import ActionGrid
from agents.networks.mlp import ValueMLP
from agents.settings import NetworkSettings
from brains.specs import BrainSpec

ADVANTAGE_GAIN = 3.0  # behind normalised layers, advantages learn too slowly at the pace of V
GATE_PACE = 16


class Dueling(nn.Module):
    """Q_d = V + gain (A_d - mean(A_d)) for each branch d (Wang et al. 2016), at a cost linear in the choices."""

    captures = True
    means: Tensor
    members: Tensor

    def __init__(self, grid: ActionGrid) -> None:
        super().__init__()
        members = torch.block_diag(*(torch.ones(1, size) for size in grid.sizes))  # [D, A]
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("means", (members.T / members.sum(dim=1)).contiguous(), persistent=False)  # [A, D]

    def forward(self, outputs: Tensor, gain: float) -> Tensor:  # [N, 1 + A] -> [N, A]
        value, advantages = outputs[:, :1], outputs[:, 1:] * gain
        return advantages + (value - advantages @ self.means) @ self.members


class QHead(ValueMLP):
    """Hidden layers of the given widths, and a value for each column of the grid."""

    captures = True

    def __init__(
        self, widths: Sequence[int], grid: ActionGrid, dueling: bool, layer_norm: bool, goals: Sequence[slice] = ()
    ) -> None:
        super().__init__([*widths, grid.width + dueling], layer_norm, goals)
        self.gate = nn.ParameterDict()  # empty, unless stored weights bring one
        self.dueling = Dueling(grid) if dueling else None
        self.columns = grid.entries

    def reads(self, inputs: Entries) -> Iterator[Reads]:
        yield from super().reads(inputs)
        shared = [entry and entry._replace(gain=entry.gain / len(inputs)) for entry in inputs]  # as the gate takes them
        yield from (Reads(weights, 0, shared) for weights in self.gate.values())

    def writes_values(self) -> Writes:
        baseline = Entry("baseline", gain=ADVANTAGE_GAIN if self.layer_norm else 1.0)
        return self.writes([baseline, *self.columns] if self.dueling else self.columns)

    def adopt(self, names: Collection[str], layer_norm: bool) -> None:
        super().adopt(names, layer_norm)
        if "gate.weights" not in names:
            self.gate.clear()
        elif not self.gate:
            self.gate["weights"] = torch.zeros_like(self.weights[0])

    def _first_hidden(self, hidden: Tensor, x: Tensor) -> Tensor:
        """In weights of release 1.1, a gate multiplies the first hidden layer by a linear function of the inputs."""
        if not (self.gate and self.layer_norm):
            return super()._first_hidden(hidden, x)
        return hidden * (x @ (self.gate["weights"] * (GATE_PACE / max(len(self.weights[0]), 1))) + 1)

    def forward(self, x: Tensor) -> Tensor:
        outputs = super().forward(x)
        return self.dueling(outputs, ADVANTAGE_GAIN if self.layer_norm else 1.0) if self.dueling else outputs


class QNetwork(Network):
    captures = True

    def __init__(
        self,
        spec: BrainSpec,
        settings: NetworkSettings,
        encoders: Mapping[str | int, Any],
        grid: ActionGrid,
        dueling: bool,
    ) -> None:
        super().__init__(spec, settings, encoders)
        widths = [self.encoder.width] + [settings.hidden_units] * settings.num_layers
        self.head = QHead(widths, grid, dueling, settings.layer_norm, self.encoder.goals)

    def axes(self) -> Iterator[Axis]:
        yield from super().axes()
        yield from self.head.reads(self.encoder.entries())
        yield self.head.writes_values()

    def forward(self, sensors: Sequence[Tensor]) -> Tensor:  # [N, A]
        return self.head(self.features(sensors))

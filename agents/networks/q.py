"""The feed-forward Q-network."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from agents.grid import ActionGrid
from agents.networks.base import Network
from agents.networks.mlp import ValueMLP
from agents.settings import NetworkSettings
from brains.specs import BrainSpec

ADVANTAGE_GAIN = 3.0  # behind normalised layers, advantages learn too slowly at the pace of V
GATE_PACE = 16  # shared among the inputs, as Adam moves each one's weight alike however many they are
MOST_GATED = 16  # inputs. With more, a gate has shown no gain for its cost.


class Dueling(nn.Module):
    """Q_d = V + gain (A_d - mean(A_d)) for each branch d (Wang et al. 2016), at a cost linear in the choices."""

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

    def __init__(
        self, widths: Sequence[int], grid: ActionGrid, dueling: bool, layer_norm: bool, gate: bool = False
    ) -> None:
        super().__init__([*widths, grid.width + dueling], layer_norm)
        self.gate = nn.ParameterDict({"weights": torch.zeros(widths[0], widths[1])} if gate else {})
        self.dueling = Dueling(grid) if dueling else None

    def _first_hidden(self, hidden: Tensor, x: Tensor) -> Tensor:
        """Physics is full of products, such as a velocity times a sine, which ReLUs only approach piece by piece."""
        if not (self.gate and self.layer_norm):
            return hidden
        return hidden * (x @ (self.gate["weights"] * (GATE_PACE / max(self._widths[0], 1))) + 1)

    def forward(self, x: Tensor) -> Tensor:
        outputs = super().forward(x)
        return self.dueling(outputs, ADVANTAGE_GAIN if self.layer_norm else 1.0) if self.dueling else outputs


class QNetwork(Network):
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
        is_raw = not self.encoder.custom and all(sensor.kind in ("vector", "one_hot") for sensor in spec.sensors)
        gate = settings.gate and is_raw and widths[0] <= MOST_GATED
        self.head = QHead(widths, grid, dueling, settings.layer_norm, gate)

    def forward(self, sensors: Sequence[Tensor]) -> Tensor:  # [N, A]
        return self.head(self.features(sensors))

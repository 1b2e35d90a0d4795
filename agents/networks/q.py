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


class QHead(ValueMLP):
    """Hidden layers of the given widths, and a value for each column of the grid."""

    dueling: Tensor | None
    normalised_dueling: Tensor

    def __init__(
        self, widths: Sequence[int], grid: ActionGrid, dueling: bool, layer_norm: bool, gate: bool = False
    ) -> None:
        super().__init__([*widths, grid.width + dueling], layer_norm)
        self.gate = nn.ParameterDict({"weights": torch.zeros(widths[0], widths[1])} if gate else {})
        self.register_buffer("dueling", torch.from_numpy(grid.dueling()) if dueling else None, persistent=False)
        self.register_buffer("normalised_dueling", torch.from_numpy(grid.dueling(ADVANTAGE_GAIN)), persistent=False)

    def _first_hidden(self, hidden: Tensor, x: Tensor) -> Tensor:
        """Physics is full of products, such as a velocity times a sine, which ReLUs only approach piece by piece."""
        if not (self.gate and self.layer_norm):
            return hidden
        return hidden * (x @ (self.gate["weights"] * (GATE_PACE / max(self._widths[0], 1))) + 1)

    def forward(self, x: Tensor) -> Tensor:
        if self.dueling is None:
            return super().forward(x)
        return super().forward(x) @ (self.normalised_dueling if self.layer_norm else self.dueling)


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

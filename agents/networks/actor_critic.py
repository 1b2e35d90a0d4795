"""An actor and two critics on one encoder."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from agents.networks.axes import NO_BRANCH, Axis, Entries, choices_of, continuous_of
from agents.networks.base import Network
from agents.networks.mlp import GAIN_PACE, MLP, ValueMLP
from agents.settings import NetworkSettings
from brains.specs import BrainSpec

LOG_STD = -5.0, 2.0
NEW_LOGIT_GAP = 3.0  # a choice that is added to the game starts as a twentieth as likely as a usual one, or less


class Choice(NamedTuple):
    """What the actor makes of N observations, for C continuous actions."""

    mean: Tensor  # [N, C] before the tanh
    spread: Tensor  # [N, C] the deviation's logarithm, before it is brought into LOG_STD
    logits: Tensor  # [N, sum(branches)]

    @property
    def log_std(self) -> Tensor:
        low, high = LOG_STD
        return self.spread.tanh() * ((high - low) / 2) + (high + low) / 2


class ActorHead(nn.Module):
    captures = True

    def __init__(
        self, widths: list[int], continuous: int, choices: int, layer_norm: bool, alpha: float, goals: list[slice]
    ) -> None:
        super().__init__()
        self.layers = MLP([*widths, 2 * continuous + choices], layer_norm, goals)
        self.temperatures = nn.Parameter(torch.full((2,), math.log(alpha) / GAIN_PACE))
        self._continuous = continuous

    @property
    def log_alpha(self) -> Tensor:
        """[2]: the weight of the continuous actions' entropy, and of the branches'."""
        return self.temperatures * GAIN_PACE

    def forward(self, features: Tensor) -> Choice:
        outputs, size = self.layers(features), self._continuous
        return Choice(outputs[:, :size], outputs[:, size : 2 * size], outputs[:, 2 * size :])


class ActorCritic(Network):
    """A critic takes the continuous actions, and gives a value for each discrete choice, or else just one."""

    captures = True

    def __init__(
        self,
        spec: BrainSpec,
        settings: NetworkSettings,
        encoders: Mapping[str | int, Any],
        alpha: float,
        width: int | None = None,
    ) -> None:
        """`width` is that of the features which the actor and the critics take. By default it is the encoder's."""
        super().__init__(spec, settings, encoders)
        goals = [] if width else self.encoder.goals
        width, continuous, choices = width or self.encoder.width, len(spec.actions.ranges), sum(spec.actions.branches)
        hidden, norm = [settings.hidden_units] * settings.num_layers, settings.layer_norm
        self.critics = nn.ModuleList(
            ValueMLP([width + continuous, *hidden, choices or 1], norm, goals) for _ in range(2)
        )
        self.actor = ActorHead([width, *hidden], continuous, choices, norm, alpha, goals)
        self.actions = spec.actions

    def feature_entries(self) -> Entries:
        return self.encoder.entries()

    def axes(self) -> Iterator[Axis]:
        features, continuous, choices = self.feature_entries(), continuous_of(self.actions), choices_of(self.actions)
        yield from super().axes()
        yield from self.actor.layers.reads(features)
        yield self.actor.layers.writes([*continuous, *continuous_of(self.actions, part=1), *choices], NEW_LOGIT_GAP)
        for critic in self.critics:
            assert isinstance(critic, ValueMLP)
            yield from critic.reads([*features, *continuous])
            yield critic.writes(choices or [NO_BRANCH])

    @property
    def trunk(self) -> list[nn.Module]:
        """The layers that make the features."""
        return [self.encoder]

    def scale_values(self, factor: float) -> None:
        super().scale_values(factor)
        self.actor.temperatures.detach().add_(math.log(factor) / GAIN_PACE)

    def forward(self, sensors: list[Tensor]) -> Choice:
        return self.actor(self.features(sensors))

    def q(self, features: Tensor, continuous: Tensor) -> list[Tensor]:
        """Each critic's values [N, sum(branches) or 1], for continuous actions [N, C] in -1..1."""
        inputs = torch.cat([features, continuous], dim=1)
        return [critic(inputs) for critic in self.critics]

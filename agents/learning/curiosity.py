"""Random network distillation (Burda et al. 2018): what a predictor has rarely seen, it predicts badly."""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.learning.optimizer import Optimizer
from agents.losses import Loss
from agents.networks.base import get_weights, set_weights
from agents.networks.mlp import MLP
from agents.networks.normalizer import Normalizer
from agents.settings import RND
from brains.specs import BrainSpec

MAX_SIDE = 24  # larger images are averaged down to about this


class Curiosity:
    """The bonus is computed when a step is sampled, so that it never goes stale in the replay buffer."""

    def __init__(self, spec: BrainSpec, settings: RND, gamma: float, device: torch.device) -> None:
        self._sensors = spec.sensors
        self._settings = settings
        self.loss = self.mean_bonus = math.nan  # of the last batch

        blank: list[np.ndarray] = [np.zeros((1, *sensor.shape), sensor.dtype) for sensor in spec.sensors]
        inputs = self._flatten(blank).shape[1]
        widths = [inputs] + [settings.network_settings.hidden_units] * (settings.network_settings.num_layers + 1)
        self.random = _network(widths).to(device).requires_grad_(False)
        for weights in self.random.parameters():
            weights.mul_(math.sqrt(6))  # He's scale, so that its outputs vary as much as its inputs
        self.predictor = _network(widths).to(device)
        self._optimizer = Optimizer(self.predictor, self._loss)

        self._inputs = Normalizer((inputs,)).to(device)
        self._errors = Normalizer(())  # of the whole run, so that the bonus fades as states get familiar
        # A discounted sum of independent errors has 1 / sqrt(1 - gamma^2) times their deviation. Dividing by that of
        # the sum, as the paper does, keeps the values near `strength`; larger ones would long outlast the novelty.
        self._gain = np.float32(settings.strength * math.sqrt(1 - min(gamma, 0.999) ** 2))

    def observe(self, sensors: Sequence[np.ndarray]) -> None:
        self._inputs.update(self._flatten(sensors))

    def bonus(self, sensors: Sequence[np.ndarray], learn: bool) -> np.ndarray:
        """strength x mean squared error / the deviation of its returns, [N]. With `learn`, the predictor learns."""
        learning_rate = self._settings.learning_rate if learn else None
        errors = self._optimizer.update(self._flatten(sensors), None, learning_rate).errors  # [N]
        if learn:
            self._errors.update(errors)
        bonus = errors * (self._errors.scale.numpy() * self._gain)
        if learn:
            self.loss, self.mean_bonus = float(errors.mean()), float(bonus.mean())
        return bonus

    def _loss(self, observations: Tensor) -> Loss:
        inputs = self._inputs(observations)
        errors = (self.predictor(inputs) - self.random(inputs)).square().mean(dim=1)
        return Loss(errors, errors)

    def _flatten(self, sensors: Sequence[np.ndarray]) -> np.ndarray:  # [N, *shape] each -> [N, inputs]
        parts = []
        for sensor, values in zip(self._sensors, sensors, strict=True):
            factor = min(sensor.shape[1:]) // MAX_SIDE if sensor.kind == "camera" else 1
            if factor > 1:
                values = nn.functional.avg_pool2d(torch.tensor(values).float(), factor).numpy()
            parts.append(values.reshape(len(values), math.prod(values.shape[1:])))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _modules(self) -> dict[str, nn.Module]:
        return {"random": self.random, "predictor": self.predictor, "inputs": self._inputs, "errors": self._errors}

    def state_dict(self) -> dict[str, Any]:
        state = {name: get_weights(module) for name, module in self._modules().items()}
        return state | {"optimizer": self._optimizer.adam.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, module in self._modules().items():
            set_weights(module, state[name])
        self._optimizer.adam.load_state_dict(state["optimizer"])


def _network(widths: list[int]) -> nn.Module:
    return nn.Sequential(OrderedDict(layers=MLP(widths)))

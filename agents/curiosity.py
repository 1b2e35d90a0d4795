"""Random network distillation (Burda et al. 2018): what a predictor has rarely seen, it predicts badly."""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.batch import Loss
from agents.learner import Learner
from agents.networks.base import get_weights, set_weights
from agents.networks.mlp import MLP
from agents.networks.normalizer import Normalizer
from agents.settings import RND
from brains.specs import BrainSpec

MAX_SIDE = 24  # larger pictures are averaged down to about this


class Curiosity:
    """The bonus is computed when a frame is sampled, so that it never goes stale in replay."""

    def __init__(self, spec: BrainSpec, settings: RND, gamma: float, device: torch.device) -> None:
        self._sensors = spec.sensors
        self._settings = settings
        # A discounted sum of independent errors has 1 / sqrt(1 - gamma^2) times their deviation. Dividing by that of
        # the sum, as the paper does, keeps the values near `strength`; larger ones would long outlast the novelty.
        self._gain = np.float32(settings.strength * math.sqrt(1 - min(gamma, 0.999) ** 2))
        inputs = self._flatten([np.zeros((1, *sensor.shape), sensor.dtype) for sensor in spec.sensors]).shape[1]
        network = settings.network_settings
        widths = [inputs] + [network.hidden_units] * (network.num_layers + 1)
        self.random, self.predictor = (nn.Sequential(OrderedDict(layers=MLP(widths))).to(device) for _ in range(2))
        for weights in self.random.requires_grad_(False).parameters():
            weights.mul_(math.sqrt(6))  # He's scale, so that its outputs vary as much as its inputs
        self._normalizer = Normalizer((inputs,)).to(device)
        self._learner = Learner(self.predictor, self._loss)
        self._errors = Normalizer(())  # of the whole run, so that the bonus fades as states get familiar
        self.loss = self.mean_bonus = math.nan  # of the last batch

    def _flatten(self, sensors: Sequence[np.ndarray]) -> np.ndarray:  # [N, *shape] each -> [N, inputs]
        parts = []
        for sensor, values in zip(self._sensors, sensors, strict=True):
            if sensor.kind == "camera" and (factor := min(sensor.shape[1:]) // MAX_SIDE) > 1:
                values = nn.functional.avg_pool2d(torch.tensor(values).float(), factor).numpy()
            parts.append(values.reshape(len(values), math.prod(values.shape[1:])))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def observe(self, sensors: Sequence[np.ndarray]) -> None:
        self._normalizer.update(self._flatten(sensors))

    def _loss(self, observations: Tensor) -> Loss:
        inputs = self._normalizer(observations)
        errors = (self.predictor(inputs) - self.random(inputs)).square().mean(dim=1)
        return Loss(errors, errors)

    def bonus(self, sensors: Sequence[np.ndarray], learn: bool) -> np.ndarray:
        """strength x mean squared error / the deviation of its returns, [N]. With `learn`, the predictor learns."""
        errors = self._learner.update(
            self._flatten(sensors), None, self._settings.learning_rate if learn else None
        ).errors
        if learn:
            self._errors.update(errors)
        bonus = errors * (self._errors.scale.numpy() * self._gain)
        if learn:
            self.loss, self.mean_bonus = float(errors.mean()), float(bonus.mean())
        return bonus

    def _modules(self) -> dict[str, nn.Module]:
        return {"random": self.random, "predictor": self.predictor, "inputs": self._normalizer, "errors": self._errors}

    def state_dict(self) -> dict[str, Any]:
        state = {name: get_weights(module) for name, module in self._modules().items()}
        return state | {"optimizer": self._learner.optimizer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, module in self._modules().items():
            set_weights(module, state[name])
        self._learner.optimizer.load_state_dict(state["optimizer"])

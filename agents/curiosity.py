"""Random network distillation (Burda et al. 2018): what a predictor has rarely seen, it predicts badly."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from agents.dense import Dense, to_numpy
from agents.flat import Adam, FlatModule, get_weights, set_weights
from agents.normalizer import Normalizer
from agents.settings import RND
from brains.specs import BrainSpec

MAX_SIDE = 24  # larger pictures are averaged down to about this


class _Network(FlatModule):
    def __init__(self, widths: Sequence[int], device: torch.device) -> None:
        super().__init__()
        self.layers = Dense(widths)
        self.flatten(device)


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
        self.random, self.predictor = _Network(widths, device), _Network(widths, device)
        self.random.flat.mul_(math.sqrt(6))  # He's scale, so that its outputs vary as much as its inputs
        self._normalizer = Normalizer((inputs,))
        self._optimizer = Adam(self.predictor)
        self._errors = Normalizer(())  # of the whole run, so that the bonus fades as the world gets familiar
        self.loss = self.mean_bonus = math.nan  # of the last batch

    def _flatten(self, sensors: Sequence[np.ndarray]) -> np.ndarray:  # [N, *shape] each -> [N, inputs]
        parts = []
        for sensor, values in zip(self._sensors, sensors, strict=True):
            if sensor.kind == "camera" and (factor := min(sensor.shape[1:]) // MAX_SIDE) > 1:
                values = torch.nn.functional.avg_pool2d(torch.tensor(values).float(), factor).numpy()
            parts.append(values.reshape(len(values), math.prod(values.shape[1:])))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def observe(self, sensors: Sequence[np.ndarray]) -> None:
        self._normalizer.update(self._flatten(sensors))

    def bonus(self, sensors: Sequence[np.ndarray], learn: bool) -> np.ndarray:
        """strength x mean squared error / the deviation of its returns, [N]. With `learn`, the predictor learns."""
        inputs = self._normalizer.standardise(self._flatten(sensors))
        activations = self.predictor.layers.run(inputs)
        misses = to_numpy(activations[-1] - self.random.layers.run(inputs)[-1])  # [N, width]
        errors = np.square(misses).mean(axis=1)
        if learn:
            self.predictor.layers.backpropagate(activations, misses * (2 / misses.size))
            self._optimizer.step(self._settings.learning_rate)
            self._errors.update(errors)
        bonus = errors * (self._errors.scale * self._gain)
        if learn:
            self.loss, self.mean_bonus = float(errors.mean()), float(bonus.mean())
        return bonus

    def _modules(self) -> dict[str, torch.nn.Module]:
        return {"random": self.random, "predictor": self.predictor, "inputs": self._normalizer, "errors": self._errors}

    def state_dict(self) -> dict[str, Any]:
        state = {name: get_weights(module) for name, module in self._modules().items()}
        return state | {"optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, module in self._modules().items():
            set_weights(module, state[name])
        self._optimizer.load_state_dict(state["optimizer"])

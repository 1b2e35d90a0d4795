"""All of a network's parameters in one vector, so that an update is a few calls whatever the number of layers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from agents.dense import Dense, native
from brains.errors import UserError

ALIGNMENT = 16  # floats; vector instructions like each parameter to start on a boundary


class FlatModule(nn.Module):
    """A module whose trained parameters are views of `flat`, and their gradients views of `flat_gradient`."""

    def flatten(self, device: torch.device) -> None:
        """Call it last in the constructor."""
        self.device = device
        self.to(device)
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        starts = np.cumsum([0] + [math.ceil(p.numel() / ALIGNMENT) * ALIGNMENT for p in parameters]).tolist()
        self.flat = torch.zeros(starts[-1], device=device)
        self.flat_gradient = torch.zeros_like(self.flat)
        for parameter, start in zip(parameters, starts, strict=False):
            span = slice(start, start + parameter.numel())
            parameter.data = self.flat[span].view_as(parameter).copy_(parameter.detach())
            parameter.grad = self.flat_gradient[span].view_as(parameter)
        for module in self.modules():
            if isinstance(module, Dense):
                module.bind()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.flatten(self.device)


def get_weights(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def set_weights(module: nn.Module, weights: Mapping[str, Any]) -> None:
    """Copy the weights in, all or none."""
    shapes = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    given = {name: tuple(np.shape(array)) for name, array in weights.items()}
    for name in sorted(name for name in shapes.keys() | given.keys() if shapes.get(name) != given.get(name)):
        raise UserError(
            f"The weights do not fit this network: {name} has shape {given.get(name)} there, {shapes.get(name)} here. "
            "Use the same agent, sensors, actions and network_settings."
        )
    module.load_state_dict({name: torch.tensor(np.asarray(array)) for name, array in weights.items()})


class Adam:
    """Adam with a bound on the gradient's length. It calls torch's fused kernel itself, which is five times quicker."""

    def __init__(self, module: FlatModule, epsilon: float = 1e-8, max_norm: float = math.inf) -> None:
        self._module = module
        self._epsilon = epsilon
        self._max_norm = max_norm
        self.steps = 0
        self._moments = torch.zeros(2, len(module.flat), device=module.device)
        self._count = torch.zeros(1, device=module.device)
        self._bind()

    def _bind(self) -> None:
        module = self._module
        self._gradient, self._count_view = native(module.flat_gradient), native(self._count)
        tensors = module.flat, module.flat_gradient, *self._moments
        self._arguments = *([tensor] for tensor in tensors), [], [self._count[0]]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._bind()

    def step(self, learning_rate: float) -> bool:
        """Apply the module's gradient, unless it is not finite."""
        norm = math.sqrt(self._gradient.dot(self._gradient))
        if not math.isfinite(norm):
            return False
        if norm > self._max_norm:
            self._gradient *= self._max_norm / norm
        self.steps += 1
        self._count_view[0] = self.steps
        torch._fused_adam_(
            *self._arguments,
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
        )
        if self.steps % 256 == 0:  # the moments of dead units would decay into denormal numbers, which are slow
            self._moments.masked_fill_(self._moments.abs() < 1e-24, 0)
        return True

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "moments": self._moments.cpu().numpy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps = state["steps"]
        self._moments.copy_(torch.tensor(np.asarray(state["moments"])))

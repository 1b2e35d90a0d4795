"""Parameters as one vector, so that a step of Adam is one call whatever the number of layers."""

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from agents.backend.capture import RECORDED_ON, Recording, record

ALIGNMENT = 16  # floats; vector instructions like each parameter to start on a boundary
DECAY_PERIOD = 16  # steps whose weight decay is applied at once

# cuDNN wants an LSTM's weights in a vector of their own. Copying them there costs far less than a step for each layer.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


def aligned_size(parameter: Tensor) -> int:
    return math.ceil(parameter.numel() / ALIGNMENT) * ALIGNMENT


def hold_still(network: nn.Module) -> None:
    """On a card, `flatten_parameters` would take a recurrent layer's weights out of the vector that learns."""
    for layer in network.modules():
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters = _leave_in_place  # type: ignore[method-assign]


def _leave_in_place() -> None:
    pass


class Flat:
    """Makes these parameters views of `values`, and their gradients views of `gradient`."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        starts = np.cumsum([0] + [aligned_size(each) for each in self.parameters]).tolist()
        self.values = torch.zeros(starts[-1], device=self.parameters[0].device)
        self.gradient = torch.zeros_like(self.values)
        self._gradients = []
        for parameter, start in zip(self.parameters, starts, strict=False):
            span = slice(start, start + parameter.numel())
            parameter.data = self.values[span].view_as(parameter).copy_(parameter.detach())
            self._gradients.append(self.gradient[span].view_as(parameter))

    def __reduce__(self) -> tuple:
        return Flat, (self.parameters,)  # views do not survive a copy

    def differentiate(self, loss: Tensor) -> Tensor:
        """Write the gradient of `loss`, and return its squared length."""
        found = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        for view, gradient in zip(self._gradients, found, strict=True):
            view.copy_(gradient.detach())  # in torch 2.6, the zeros of an unused parameter want a gradient
        return self.gradient @ self.gradient


class Adam:
    """Torch's Adam, with a bound on the gradient's length, and a decoupled decay of matrices (Loshchilov 2019)."""

    def __init__(self, weights: Flat, epsilon: float = 1e-8, max_norm: float = math.inf, decay: float = 0.0) -> None:
        self.steps = 0
        self._weights = weights
        self._epsilon = epsilon
        self._max_norm = max_norm
        self._decay = decay
        self._moments = weights.values.new_zeros(2, len(weights.values))
        self._count, self._rate, self._excess, self._skips = (weights.values.new_zeros(()) for _ in range(4))
        self._recording: Recording | None = None
        self._records = weights.values.device.type in RECORDED_ON
        self.queues = weights.values.is_cuda  # a step behind its gradient, before the host has seen that

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_recording": None}

    def give_way(self) -> None:
        """The graphs' memory is only freed with the last of them."""
        self._recording = None

    def see(self, squared_norm: Tensor, loss: Tensor) -> None:
        """Let the device clip the next step that is queued, or skip it if these are not finite."""
        self._excess.copy_((squared_norm.sqrt() / self._max_norm).clamp(min=1))
        self._skips.copy_(~(squared_norm.isfinite() & loss.isfinite()))

    def apply(self, learning_rate: float) -> None:
        self._rate.fill_(learning_rate)
        if self._recording:
            self._recording[0].play()
        elif self._records:
            self._recording = record(self._step, (), self._rate.device, self)
            self._records = bool(self._recording)
        else:
            self._step()

    def step(self, learning_rate: float, norm: float) -> None:
        """Apply the gradient, whose length is `norm`, unless that was queued."""
        if not self.queues:  # a host that can look first saves a pass over the gradient
            if norm > self._max_norm:
                self._weights.gradient *= self._max_norm / norm
            self.apply(learning_rate)
        self.steps += 1
        if self._decay and self.steps % DECAY_PERIOD == 0:
            for matrix in (each.detach() for each in self._weights.parameters if each.ndim > 1):
                matrix *= math.exp(-DECAY_PERIOD * learning_rate * self._decay)
        if self.steps % 256 == 0:  # the moments of dead units would decay into denormal numbers, which are slow
            self._moments.masked_fill_(self._moments.abs() < 1e-24, 0)

    def _step(self) -> None:
        values, gradient, mean, square = (
            [each] for each in (self._weights.values, self._weights.gradient, *self._moments)
        )
        usual: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "amsgrad": False, "maximize": False}
        usual |= {"grad_scale": self._excess, "found_inf": self._skips} if self.queues else {}
        adam(values, gradient, mean, square, [], [self._count], fused=True, lr=self._rate, eps=self._epsilon, **usual)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "moments": self._moments.cpu().numpy().copy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps = state["steps"]
        self._count.fill_(self.steps)
        self._moments.copy_(torch.tensor(np.asarray(state["moments"])))

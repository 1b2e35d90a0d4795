"""Parameters as one vector, so that a step of Adam is one call whatever the number of layers."""

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from agents.compile.compiled import TRACED_ON, Recording, is_eager, record
from agents.compile.trace import Untraceable

ALIGNMENT = 16  # floats; vector instructions like each parameter to start on a boundary
DECAY_PERIOD = 16  # steps whose weight decay is applied at once

# cuDNN wants an LSTM's weights in a vector of their own. Copying them there costs far less than a step for each layer.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


def aligned_size(parameter: Tensor) -> int:
    return math.ceil(parameter.numel() / ALIGNMENT) * ALIGNMENT


def hold_still(network: nn.Module) -> None:
    """On a GPU, `flatten_parameters` would take a recurrent layer's weights out of the vector that learns."""
    for layer in network.modules():
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters = _leave_in_place  # type: ignore[method-assign]


def _leave_in_place() -> None:
    pass


def can_learn(parameter: Tensor) -> bool:
    return parameter.dtype == torch.float32 or parameter.requires_grad


class Flat:
    """Makes these parameters views of `values`, and keeps their gradients as views of `gradient`.

    Frozen ones have a place too, with a gradient of 0, so that a user can freeze and thaw them at any time.
    """

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = list(filter(can_learn, parameters))
        starts = np.cumsum([0] + [aligned_size(each) for each in self.parameters]).tolist()
        self.spans = [slice(start, start + each.numel()) for each, start in zip(self.parameters, starts, strict=False)]
        self.values = torch.zeros(starts[-1], device=self.parameters[0].device)
        self.gradient = torch.zeros_like(self.values)
        self.gradients = self._views_of(self.gradient)
        self._views, self._attached = self._views_of(self.values), list[tuple[int, bool]]()
        self.reattach()

    def __reduce__(self) -> tuple:
        return Flat, (self.parameters,)  # views do not survive a copy

    def _views_of(self, vector: Tensor) -> list[Tensor]:
        return [vector[span].view_as(each) for each, span in zip(self.parameters, self.spans, strict=True)]

    def reattach(self) -> bool:
        """Take in parameters whose memory was replaced. Says whether any was, or was frozen or thawed."""
        if [(each.data_ptr(), each.requires_grad) for each in self.parameters] == self._attached:
            return False
        for parameter, view in zip(self.parameters, self._views, strict=True):
            parameter.data = view.copy_(parameter.detach().clone())
        self._attached = [(each.data_ptr(), each.requires_grad) for each in self.parameters]
        self.gradient.zero_()
        return True

    def differentiate(self, loss: Tensor) -> Tensor:
        """Write the gradient of `loss`, and return its squared length."""
        trained = [index for index, parameter in enumerate(self.parameters) if parameter.requires_grad]
        if trained and loss.requires_grad:
            found = torch.autograd.grad(loss, [self.parameters[index] for index in trained], materialize_grads=True)
            for index, gradient in zip(trained, found, strict=True):
                self.gradients[index].copy_(gradient.detach())  # in torch 2.6, unused ones' zeros want a gradient
        else:
            self.gradient.zero_()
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
        self._records = weights.values.device.type in TRACED_ON
        self.queues = weights.values.is_cuda  # the GPU steps without waiting for the host

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_recording": None}

    def evict(self) -> None:
        """The graphs' memory is only freed with the last of them."""
        self._recording = None

    def see(self, squared_norm: Tensor, loss: Tensor) -> None:
        """Let the device clip the next step that is queued, or skip it if these are not finite."""
        self._excess.copy_((squared_norm.sqrt() / self._max_norm).clamp(min=1))
        self._skips.copy_(~(squared_norm.isfinite() & loss.isfinite()))

    def apply(self, learning_rate: float) -> None:
        self._rate.fill_(learning_rate)
        if is_eager() or not self._records:
            self._step()
        elif self._recording:
            self._recording.program.play()
        else:
            try:
                self._recording = record(self._step, (), self._rate.device, self)
            except Untraceable:  # the step was made all the same
                self._records = False

    def scale_gradients(self, factor: float) -> None:
        """Change the moments as if all gradients so far had been `factor` times as large."""
        self._moments[0] *= factor
        self._moments[1] *= factor**2

    def forget_frozen(self) -> None:
        """Clear the moments of frozen parameters, which their momentum would otherwise keep moving."""
        for parameter, span in zip(self._weights.parameters, self._weights.spans, strict=True):
            if not parameter.requires_grad:
                self._moments[:, span] = 0

    def step(self, learning_rate: float, norm: float) -> None:
        """Apply the gradient, whose length is `norm`, unless that was queued."""
        if not self.queues:  # a host that can look first saves a pass over the gradient
            if norm > self._max_norm:
                self._weights.gradient *= self._max_norm / norm
            self.apply(learning_rate)
        self.steps += 1
        if self._decay and self.steps % DECAY_PERIOD == 0:
            self._shrink(math.exp(-DECAY_PERIOD * learning_rate * self._decay))
        if self.steps % 256 == 0:  # the moments of dead units would decay into denormal numbers, which are slow
            self._moments.masked_fill_(self._moments.abs() < 1e-24, 0)

    def _shrink(self, factor: float) -> None:
        """As in AdamW, only what has a gradient decays, so a backbone under `no_grad` stays as it is."""
        for parameter, gradient in zip(self._weights.parameters, self._weights.gradients, strict=True):
            if parameter.ndim > 1:
                parameter.detach().mul_(torch.where(gradient.any(), factor, 1.0))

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
        moments = torch.tensor(np.asarray(state["moments"]))
        if moments.shape == self._moments.shape:
            self._moments.copy_(moments)
            self.forget_frozen()
        else:  # they are those of the parameters that learn, and no others
            sizes = [aligned_size(each) for each in self._weights.parameters]
            learns = np.repeat([each.requires_grad for each in self._weights.parameters], sizes)
            self._moments.zero_()[:, torch.from_numpy(learns)] = moments.to(self._moments.device)

"""The fully connected layers that end every network.

For small networks, torch's bookkeeping costs more than the arithmetic. So these layers have their own backward pass,
and on the CPU both passes run on numpy views of the parameters. The same lines run on tensors on other devices.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Array = Any  # a numpy array on the CPU, a tensor elsewhere


def native(tensor: Tensor) -> Array:
    """A view of `tensor` in the library that is quickest on its device."""
    return tensor.detach().numpy() if tensor.is_cpu else tensor.detach()


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


class Dense(nn.Module):
    """Layers of the given widths with ReLU between them, and then a fixed linear map `mix`, if there is one."""

    mix: Tensor | None

    def __init__(self, widths: Sequence[int], mix: np.ndarray | None = None) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise(widths):
            bound = 1 / math.sqrt(max(inputs, 1))  # as nn.Linear has it
            self.weights.append(torch.empty(inputs, outputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(outputs).uniform_(-bound, bound))
        self.register_buffer("mix", None if mix is None else torch.from_numpy(mix), persistent=False)

    def bind(self) -> None:
        """Take views of the parameters and their gradients, once they are where they will stay."""
        layers = list(zip(self.weights, self.biases, strict=True))
        # As a row, a bias needs no broadcasting when one body acts.
        self._layers = [(native(weight), native(bias)[None]) for weight, bias in layers]
        self._gradients = [(native(weight.grad), native(bias.grad)[None]) for weight, bias in layers]
        self._mix = None if self.mix is None else native(self.mix)
        self._device = None if isinstance(self._layers[0][0], np.ndarray) else self.weights[0].device
        # `dot` is the same product as `@`, with half the overhead.
        self._product: Callable = np.ndarray.dot if self._device is None else torch.matmul

    def forward(self, x: Tensor) -> Tensor:
        """The output under autograd, for export and for the tests' comparison."""
        return _activations(x, list(zip(self.weights, self.biases, strict=True)), self.mix, torch.matmul)[-1]

    def run(self, x: np.ndarray | Tensor) -> list[Array]:
        """Each layer's input [N, width], and last the output."""
        return _activations(self._take(x), self._layers, self._mix, self._product)

    def backpropagate(self, activations: list[Array], gradient: np.ndarray, to_input: bool = False) -> Tensor | None:
        """Write the parameters' gradients, given the output's [N, outputs]. Returns the input's, if asked."""
        product, delta, ones = self._product, self._take(gradient), _ones(len(gradient), self._device)
        if self._mix is not None:
            delta = product(delta, self._mix.T)
        for layer in reversed(range(len(self._layers))):
            weight_gradient, bias_gradient = self._gradients[layer]
            product(activations[layer].T, delta, out=weight_gradient)
            product(ones, delta, out=bias_gradient)
            if layer or to_input:
                delta = product(delta, self._layers[layer][0].T)
            if layer:
                delta *= activations[layer] > 0
        return torch.as_tensor(delta) if to_input else None

    def _take(self, x: np.ndarray | Tensor) -> Array:
        if isinstance(x, np.ndarray):
            return x if self._device is None else torch.as_tensor(x, device=self._device)
        return native(x)

    def __getstate__(self) -> dict[str, Any]:
        """Views do not survive a copy, so the owner binds again."""
        views = ("_layers", "_gradients", "_mix", "_product")
        return {name: value for name, value in self.__dict__.items() if name not in views}


def _activations(x: Array, layers: list[tuple[Array, Array]], mix: Array | None, product: Callable) -> list[Array]:
    activations: list[Array] = []
    for weight, bias in layers:
        if activations:
            x = np.maximum(x, _zeros(x.shape), out=x) if type(x) is np.ndarray else x.relu_()
        activations.append(x)
        x = product(x, weight)
        x += bias
    activations.append(x if mix is None else product(x, mix))
    return activations


@lru_cache(maxsize=32)
def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    """numpy's maximum is three times as quick against an array as against a number."""
    return np.zeros(shape, np.float32)


@lru_cache(maxsize=32)
def _ones(count: int, device: torch.device | None) -> Array:
    return np.ones((1, count), np.float32) if device is None else torch.ones(1, count, device=device)

"""The one learner: it follows the gradient of a loss, and keeps a target network behind."""

import copy
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from agents.backend.capture import Captured
from agents.backend.optimizer import Adam, Flat
from agents.networks.base import Network, get_weights, set_weights

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """A loss as it was before the update."""

    total: float
    losses: np.ndarray  # [B]
    errors: np.ndarray  # [B]
    values: np.ndarray | None = None  # [B]


class Learner:
    """Minimises `loss(batch)`, which returns a `Loss`, over the parameters of `module` and no others."""

    def __init__(
        self, module: nn.Module, loss: Callable, epsilon: float = 1e-8, max_norm: float = math.inf, capture: bool = True
    ) -> None:
        self.weights = Flat(module.parameters())
        self.optimizer = Adam(self.weights, epsilon, max_norm)
        self._loss = loss
        self._differentiate = Captured(self._gradient, self.weights.values.device, capture)
        self._warned = False

    def forget_tapes(self) -> None:
        self._differentiate.forget()

    def _gradient(self, batch: Any, weights: Tensor | None) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            loss = self._loss(batch)
            total = (loss.losses if weights is None else loss.losses * weights).mean()
        return self.weights.differentiate(total), total, *loss

    def update(self, batch: Any, weights: np.ndarray | None, learning_rate: float | None) -> Outcome:
        """One step on the mean of the losses, weighted by `weights` [B]. Without a learning rate it only measures."""
        squared_norm, total, *rest = self._differentiate(batch, weights)
        norm, outcome = math.sqrt(squared_norm.item()), Outcome(total.item(), *rest)
        if learning_rate is None:
            return outcome
        if math.isfinite(norm + outcome.total):
            self.optimizer.step(learning_rate, norm)
        elif not self._warned:
            log.warning("An update was skipped, as its loss was not finite. Scale down rewards or observations.")
            self._warned = True
        return outcome


class Target:
    """A copy of a network that follows its `trained` part: by `tau` after each update, or at once every `period`."""

    def __init__(self, online: Network, trained: nn.Module, weights: Flat, tau: float | None, period: int) -> None:
        shared = {id(online.normalizers): online.normalizers}  # both see the same inputs
        self.network, twin = copy.deepcopy((online, trained), shared)
        self.weights = Flat(twin.parameters())
        self.samples = 0  # trained on so far, in which the period is counted
        self._followed, self._tau, self._period = weights, tau, period
        self._rest = list(zip(_untrained(twin), _untrained(trained), strict=True))

    def follow(self, samples: int) -> None:
        self.samples += samples
        if self._tau is not None:
            self.sync(self._tau)
        elif self.samples % self._period < samples:
            self.sync()

    def sync(self, share: float = 1.0) -> None:
        self.weights.values.lerp_(self._followed.values, share)
        for theirs, ours in self._rest:
            theirs.copy_(ours)

    def state_dict(self) -> dict[str, Any]:
        return {"target": get_weights(self.network), "samples": self.samples}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        set_weights(self.network, state["target"])
        self.samples = state["samples"]


def _untrained(network: nn.Module) -> list[Tensor]:
    """What a user's layers may hold outside the flat vector: batch statistics, frozen weights and the like."""
    held = network.state_dict(keep_vars=True).items()
    return [tensor for name, tensor in held if not (tensor.requires_grad or name.startswith("normalizers."))]

"""The one learner: it follows the gradient of a loss, and keeps copies of the network behind."""

import copy
import logging
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from agents.backend.capture import Captured
from agents.backend.optimizer import Adam, Flat
from agents.networks.base import Network, get_weights, set_weights

log = logging.getLogger(__name__)

AVERAGED_SHARE = 0.05  # of the updates so far, so that a young policy does not lag


class Outcome(NamedTuple):
    """A loss as it was before the update."""

    total: float
    losses: np.ndarray  # [B]
    errors: np.ndarray  # [B]
    values: np.ndarray | None = None  # [B]


class Learner:
    """Minimises `loss(batch)`, which returns a `Loss`, over the parameters of `module` and no others."""

    def __init__(self, module: nn.Module, loss: Callable, capture: bool = True, **adam: float) -> None:
        self.weights = Flat(module.parameters())
        self.optimizer = Adam(self.weights, **adam)
        self._loss = loss
        self._differentiate = Captured(self._gradient, self.weights.values.device, capture)
        self._warned = False

    def forget_tapes(self) -> None:
        self._differentiate.forget()

    def run_as_written(self) -> None:
        self._differentiate = Captured(self._gradient, self.weights.values.device, capture=False)

    def _gradient(self, batch: Any, weights: Tensor | None) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            loss = self._loss(batch)
            total = (loss.losses if weights is None else loss.losses * weights).mean()
        squared_norm = self.weights.differentiate(total)
        if self.optimizer.queues:
            self.optimizer.see(squared_norm, total)
        return squared_norm, total, *loss

    def update(
        self, batch: Any, weights: np.ndarray | None, learning_rate: float | None, meanwhile: Callable = lambda: None
    ) -> Outcome:
        """One step on the mean of the losses, weighted by `weights` [B]. Without a learning rate it only measures.

        A card gets the whole update at once, and the host does `meanwhile` before it waits for the outcome.
        """
        queue = None
        if self.optimizer.queues and learning_rate is not None:
            queue = partial(self._queue_step, learning_rate, meanwhile)
        squared_norm, total, *rest = self._differentiate(batch, weights, meanwhile=queue)
        norm, outcome = math.sqrt(squared_norm.item()), Outcome(total.item(), *rest)
        if learning_rate is None:
            return outcome
        if math.isfinite(norm + outcome.total):
            self.optimizer.step(learning_rate, norm)
        elif not self._warned:
            log.warning("An update was skipped, as its loss was not finite. Scale down rewards or observations.")
            self._warned = True
        return outcome

    def _queue_step(self, learning_rate: float, meanwhile: Callable) -> None:
        self.optimizer.apply(learning_rate)
        meanwhile()


class Follower:
    """A copy of a network, which `sync` moves towards the weights that it is told to `track`."""

    def __init__(self, online: Network) -> None:
        shared = {id(online.normalizers): online.normalizers}  # both see the same inputs
        self.network = copy.deepcopy(online, shared)
        self._twins = dict(zip(online.parameters(), self.network.parameters(), strict=True))
        self._tracked: list[tuple[Flat, Flat]] = []
        self._rest = list(zip(_untrained(self.network), _untrained(online), strict=True))

    def track(self, weights: Flat) -> Flat:
        """Returns its own copy of them."""
        self._tracked.append((Flat(self._twins[each] for each in weights.parameters), weights))
        return self._tracked[-1][0]

    def sync(self, share: float = 1.0) -> None:
        for own, followed in self._tracked:
            own.values.lerp_(followed.values, share)
        for own_tensor, tensor in self._rest:
            own_tensor.copy_(tensor)


class Average(Follower):
    """The mean of the last updates' weights (Polyak). It has their skill without their noise, whenever a run ends."""

    def follow(self, updates: int, most: int) -> None:
        self.sync(1 / min(1 + AVERAGED_SHARE * (updates - 1), most))


class Target(Follower):
    """It follows by `tau` after each update, or at once every `period`."""

    def __init__(self, online: Network, weights: Flat, tau: float | None, period: int) -> None:
        super().__init__(online)
        self.weights = self.track(weights)
        self.samples = 0  # trained on so far, in which the period is counted
        self._tau, self._period = tau, period

    def follow(self, samples: int) -> None:
        self.samples += samples
        if self._tau is not None:
            self.sync(self._tau)
        elif self.samples % self._period < samples:
            self.sync()

    def state_dict(self) -> dict[str, Any]:
        return {"target": get_weights(self.network), "samples": self.samples}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        set_weights(self.network, state["target"])
        self.samples = state["samples"]


def _untrained(network: nn.Module) -> list[Tensor]:
    """What a user's layers may hold outside the flat vector: batch statistics, frozen weights and the like."""
    held = network.state_dict(keep_vars=True).items()
    own = [tensor for name, tensor in held if not name.startswith("normalizers.") and name != "layer_norm"]
    return [tensor for tensor in own if not tensor.requires_grad]

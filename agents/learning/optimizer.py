"""Gradient descent on one loss."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from agents.compile import compile
from agents.compile.adam import Adam, Flat
from agents.losses import Loss

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """A loss as it was before the update."""

    total: float
    losses: np.ndarray  # [B]
    errors: np.ndarray  # [B]
    values: np.ndarray | None = None  # [B]


class Optimizer:
    """Minimises `loss(batch)` over the parameters of `module`, and no others. `adam` are the settings of `Adam`."""

    def __init__(self, module: nn.Module, loss: Callable[[Any], Loss], trace: bool = True, **adam: float) -> None:
        self.weights = Flat(module.parameters())
        self.adam = Adam(self.weights, **adam)
        self._loss = loss
        self._has_warned = False
        self._unit = 1.0
        self.set_tracing(trace)

    def set_tracing(self, trace: bool) -> None:
        self.compiled = compile(self._gradient, self.weights.values.device, trace, "loss")

    def set_unit(self, unit: float, convert: bool) -> None:
        """Minimise the loss over `unit`. With `convert`, Adam's moments are converted from the old unit."""
        if convert:
            self.adam.scale_gradients(self._unit / unit)
        self._unit = unit
        self.compiled.evict()

    def _gradient(self, batch: Any, weights: Tensor | None) -> tuple[Tensor | None, ...]:
        with torch.enable_grad():
            loss = self._loss(batch)
            total = (loss.losses if weights is None else loss.losses * weights).mean()
            minimised = total if self._unit == 1 else total / self._unit
        squared_norm = self.weights.differentiate(minimised)
        if self.adam.queues:
            self.adam.see(squared_norm, total)
        return squared_norm, total, loss.losses, loss.errors, loss.values

    def follow_edits(self) -> None:
        """Since the last update, a user may have frozen or thawed parameters, or given them new values."""
        if self.weights.reattach():
            self.adam.forget_frozen()
            self.compiled.evict()

    def update(
        self, batch: Any, weights: np.ndarray | None, learning_rate: float | None, meanwhile: Callable = lambda: None
    ) -> Outcome:
        """One step on the mean of the losses, weighted by `weights` [B]. Without a learning rate it only measures.

        A GPU gets the whole update at once, and the host does `meanwhile` before it waits for the outcome.
        """
        self.follow_edits()
        queue = None
        if self.adam.queues and learning_rate is not None:
            queue = partial(self._queue_step, learning_rate, meanwhile)
        squared_norm, total, *rest = self.compiled(batch, weights, meanwhile=queue)
        norm, outcome = math.sqrt(squared_norm.item()), Outcome(total.item(), *rest)
        if learning_rate is None:
            return outcome
        if math.isfinite(norm + outcome.total):
            self.adam.step(learning_rate, norm)
        elif not self._has_warned:
            log.warning("An update was skipped, as its loss was not finite. Scale down rewards or observations.")
            self._has_warned = True
        return outcome

    def _queue_step(self, learning_rate: float, meanwhile: Callable) -> None:
        self.adam.apply(learning_rate)
        meanwhile()

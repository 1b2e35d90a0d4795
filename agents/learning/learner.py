"""The learner owns the online network, its normalisers and optimisers, the target network and the averaged weights."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from agents.compile import is_traceable
from agents.learning.copies import NetworkCopy, averaging_share
from agents.learning.optimizer import Optimizer, Outcome
from agents.losses import Loss
from agents.networks.base import Network, get_weights, set_weights
from agents.settings import Hyperparameters
from brains.errors import UserError

UNITS = 1e-18, 1e18  # the least and most, whose squares float32 can hold


class Objective(NamedTuple):
    """A loss of (online network, target network, batch), and the part of the online network that it trains."""

    module: nn.Module
    loss: Callable[[Any, Any, Any], Loss]
    period: int = 1  # it is followed on every so many updates
    power: int = 2  # the loss grows as this power of the rewards


class Learner:
    """The first objective learns the values: the target network follows its weights, and its errors are the outcome.

    The averaged weights (Polyak) have the skill of the last updates without their noise, so the policy uses them.

    Losses are measured in a `unit` that follows the largest reward, so that a game learns alike at any scale of its
    rewards. Values stay in the game's own scale.
    """

    def __init__(
        self,
        network: Network,
        objectives: Sequence[Objective],
        imitation_loss: Callable[[Any, Any], Tensor],
        settings: Hyperparameters,
        samples_per_sync: int,
        trace: bool,
    ) -> None:
        self.network = network
        self.samples = 0  # trained on so far, in which the target's period is counted
        self._unit: float | None = None  # until a reward has been seen
        self.outcomes: list[Outcome | None] = [None] * len(objectives)  # the last of each
        self._objectives, self._imitation_loss = objectives, imitation_loss
        self._settings, self._samples_per_sync, self._may_trace = settings, samples_per_sync, trace
        self._start()

    def _start(self) -> None:
        """Make the optimisers, the target network and the averaged weights for the current online network."""
        settings, self._traces = self._settings, self._may_trace and is_traceable(self.network)
        adam = {"epsilon": settings.adam_epsilon, "max_norm": settings.max_grad_norm, "decay": settings.weight_decay}
        self.optimizers = [
            Optimizer(objective.module, partial(self._loss, objective), self._traces, **adam)
            for objective in self._objectives
        ]
        weights = [optimizer.weights for optimizer in self.optimizers]
        self.target = NetworkCopy(self.network, weights[:1])
        self.average = NetworkCopy(self.network, weights) if settings.averaged_updates > 1 else None
        self._parameters = list(self.network.parameters())
        self._set_unit(self._unit, convert=False)

    @property
    def unit(self) -> float:
        return self._unit or 1.0

    @property
    def has_learned_only_zeros(self) -> bool:
        return self._unit is None and self._settings.scale_rewards and self.updates > 0

    def _set_unit(self, unit: float | None, convert: bool) -> None:
        self._unit = unit
        for optimizer, objective in zip(self.optimizers, self._objectives, strict=True):
            optimizer.set_unit(self.unit**objective.power, convert)

    def follow_rewards(self, largest: float, is_pretrained: bool) -> None:
        """The unit only grows, and by at least a factor of 2, as each change traces the losses again."""
        largest = min(largest, UNITS[1])
        if not largest > 2 * (self._unit or UNITS[0]):
            return
        is_blank = not (is_pretrained or (self._unit and self.updates))  # its values have not learned from any reward
        growth = largest / self.unit
        networks = {self.network, self.target.network, self.playing_network}
        if is_blank:
            for network in networks:
                network.scale_values(growth)
        else:
            for heads in zip(self.network.value_heads(), *(each.value_heads() for each in networks), strict=True):
                factor = max(min(growth, largest / heads[0].size), 1)
                for head in heads[1:]:
                    head.resize(factor, keep_values=True)
        self._set_unit(largest, convert=not is_blank)

    def shrink(self, largest: float, share: float) -> None:
        """Scale the values down to `share` after the game's rewards have changed. `largest` is the new largest reward.

        Values that are too large fade only at the pace of the discount, and meanwhile drown what the rewards teach.
        So they all shrink at once, which changes no choice.
        """
        unit = largest if self._unit and UNITS[0] < largest < self._unit / 2 else self._unit
        share = share if share < 1 / 2 else 1.0
        for network in {self.network, self.target.network, self.playing_network}:
            network.scale_values(share)
        self.network.draw_temperature.mul_(share)
        for optimizer in self.optimizers:  # a gradient goes with the values and their errors, in units
            optimizer.adam.scale_gradients((share * self.unit / (unit or 1)) ** 2)
        self._set_unit(unit, convert=False)

    @property
    def playing_network(self) -> Network:
        return self.average.network if self.average else self.network

    @property
    def updates(self) -> int:
        return self.optimizers[0].adam.steps

    def _loss(self, objective: Objective, batch: Any) -> Loss:
        """Its loss, with imitation on top if the batch is of recordings."""
        if (recorded := batch.recorded) is None:
            return objective.loss(self.network, self.target.network, batch)
        imitation = self._imitation_loss(self.network, batch) * (recorded.imitation * self.unit**objective.power)
        if recorded.own is None:
            return Loss(imitation, imitation.detach())
        own = objective.loss(self.network, self.target.network, batch)
        return own._replace(losses=own.losses * recorded.own + imitation)

    def update(
        self, batch: Any, weights: np.ndarray | None, learning_rate: float, meanwhile: Callable = lambda: None
    ) -> Outcome:
        """One gradient step with importance `weights` [B], which the target and the averaged weights then follow."""
        self.outcomes[0] = outcome = self.optimizers[0].update(batch, weights, learning_rate, meanwhile)
        for index in range(1, len(self.optimizers)):
            if self.updates % self._objectives[index].period == 0:
                self.outcomes[index] = self.optimizers[index].update(batch, None, learning_rate)
        self.samples += len(outcome.errors)
        if self._settings.tau is not None:
            self.target.sync(self._settings.tau)
        elif self.samples % self._samples_per_sync < len(outcome.errors):
            self.target.sync()
        if self.average:
            self.average.sync(averaging_share(self.updates, self._settings.averaged_updates))
        return outcome

    def measure(self, batch: Any, weights: np.ndarray | None = None) -> Outcome:
        """What `update` would return. Nothing changes but the gradient."""
        return self.optimizers[0].update(batch, weights, None)

    def stop_tracing(self) -> None:
        self._may_trace = self._traces = False
        for optimizer in self.optimizers:
            optimizer.set_tracing(False)

    def follow_edits(self) -> None:
        """Take in what a user has done to the network between two runs of training or evaluation."""
        if list(map(id, self.network.parameters())) != list(map(id, self._parameters)):
            raise UserError(
                "The network's layers were replaced after its agent was made, so the new ones would never learn. "
                "Put them in with make_network or an encoder, or copy their values with set_weights."
            )
        if self._traces and not is_traceable(self.network):  # it has got a hook
            self.stop_tracing()
        for optimizer in self.optimizers:
            optimizer.follow_edits()

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """For all three networks. They take on the form that the weights were trained in, such as normalised layers."""
        if self.network.make_ready_for(weights):
            self._start()
        for network in (self.network, self.target.network, self.playing_network):
            set_weights(network, weights)

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": get_weights(self.playing_network),
            "online": get_weights(self.network) if self.average else None,
            "target": get_weights(self.target.network),
            "samples": self.samples,
            "unit": self._unit,
            "optimizers": [optimizer.adam.state_dict() for optimizer in self.optimizers],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.set_weights(state["weights"])
        set_weights(self.target.network, state["target"])
        set_weights(self.network, state["online"] or state["weights"])
        set_weights(self.playing_network, state["weights"])  # last, as all three share the statistics
        self.samples = state["samples"]
        if state["unit"] is not None and not UNITS[0] < state["unit"] <= UNITS[1]:
            raise ValueError(f"its rewards cannot have a unit of {state['unit']}")
        self._set_unit(state["unit"] and float(state["unit"]), convert=False)
        for optimizer, stored in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.adam.load_state_dict(stored)

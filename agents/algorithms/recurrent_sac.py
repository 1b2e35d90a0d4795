"""Soft actor-critic with an LSTM, trained on stored sequences as R2D2 is."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.acting.recurrent import RecurrentPolicy
from agents.algorithms.recurrent import (
    RecurrentAgent,
    RecurrentNetworkSettings,
    SequenceHyperparameters,
    sum_by_sequence,
    unroll,
)
from agents.algorithms.sac import SACAgent, SACHyperparameters, SACPolicy
from agents.learning.smoothing import actor_penalty, mean_over_pairs
from agents.losses import Loss
from agents.networks.actor_critic import Choice
from agents.networks.recurrent import RecurrentActorCritic
from agents.settings import AgentSettings, Memory, like


class RecurrentSACHyperparameters(SequenceHyperparameters, SACHyperparameters):
    batch_size: int = like(SACHyperparameters, "batch_size", 16)
    steps_per_update: float = like(SACHyperparameters, "steps_per_update", 8.0)


class ShortMemory(Memory):
    """An actor needs many updates, so each is kept small."""

    sequence_length: int = like(Memory, "sequence_length", 32)


class RecurrentSACNetworkSettings(RecurrentNetworkSettings):
    memory: ShortMemory = like(RecurrentNetworkSettings, "memory", ShortMemory())


class RecurrentSACSettings(AgentSettings):
    algorithm = "recurrent_sac"
    hyperparameters: RecurrentSACHyperparameters = RecurrentSACHyperparameters()
    network_settings: RecurrentSACNetworkSettings = RecurrentSACNetworkSettings()


class RecurrentSACPolicy(RecurrentPolicy, SACPolicy):
    """The previous action is each branch's choice, one-hot, then the continuous actions in -1..1, and then a 1.

    The 1 tells an action in the middle of every range from none at all.
    """

    captures = True

    @torch.no_grad()
    def _forward(self, *inputs: Any) -> tuple[Tensor, ...]:
        *step, noise = inputs
        choice, state = self.network(*step)
        return *self._squashed(Choice(*(each[: len(noise)] for each in choice)), noise), state  # a twin does not act

    def encode_previous(self, actions: np.ndarray) -> np.ndarray:
        columns, continuous = np.split(self.encode(actions), [self._branches], axis=-1)
        chosen = (columns[..., None] == np.arange(sum(self.spec.actions.branches))).any(axis=-2)
        return np.concatenate([chosen, continuous, np.ones((*actions.shape[:-1], 1))], axis=-1, dtype=np.float32)

    def _encode_continuous(self, actions: Tensor | None, like: Tensor) -> list[Tensor]:
        scales = np.sign(self._radii) / np.maximum(self._radii, 1e-30)  # a range of one value is encoded as 0
        if actions is None:
            return [like * 0 + 1]
        return [(actions - torch.tensor(self._centres[None])) * torch.tensor(scales[None]), like * 0 + 1]


class RecurrentSACAgent(RecurrentAgent, SACAgent):
    """SAC's losses on each real step of a sequence. Only the critics' loss trains the LSTM, which the actor shares."""

    captures = knows_unit = True
    Settings = RecurrentSACSettings
    settings: RecurrentSACSettings
    hyperparameters: RecurrentSACHyperparameters

    def make_network(self) -> RecurrentActorCritic:
        settings, alpha = self.settings.network_settings, self.hyperparameters.init_entcoef
        return RecurrentActorCritic(self.spec, settings, settings.memory, self.encoders, alpha)

    def make_policy(self) -> RecurrentSACPolicy:
        return RecurrentSACPolicy(self.spec, self.network, self.reflection)

    def with_noise(self, batch: Any, rng: np.random.Generator) -> Any:
        shape = batch.ends.size, len(self.spec.actions.ranges)
        return batch if batch.noise is not None else batch._replace(noise=rng.standard_normal(shape, np.float32))

    def loss(self, online: Any, target: Any, batch: Any) -> Loss:
        x_tm1, x_t = unroll(online, batch)
        with torch.no_grad():
            target_x_t = unroll(target, batch)[1]
        return self._by_sequence(self._critic_loss(online, target, batch.flat(), x_tm1, x_t, target_x_t), batch)

    def actor_loss(self, network: Any, target: Any, batch: Any) -> Loss:
        with torch.no_grad():
            features = unroll(network, batch._replace(timed_out=None))[0]  # it bootstraps from nothing
        steps = self._actor_loss(network, batch.flat()._replace(noise=batch.noise[: len(features)]), features)
        losses, count = sum_by_sequence(steps.losses, batch.lengths), len(batch.lengths)
        if self.smoothing:
            mean = network.actor(features).mean
            penalties = actor_penalty(mean[:-count], mean[count:], network.actor.log_alpha[0])
            losses = losses + mean_over_pairs(penalties, batch.lengths) * (self.smoothing / self.unit)
        return Loss(losses, sum_by_sequence(steps.errors, batch.lengths))

    def imitation_loss(self, online: Any, batch: Any) -> Tensor:
        choice = online.actor(unroll(online, batch)[0])
        return sum_by_sequence(self._cloning_loss(choice, batch.flat()), batch.lengths)

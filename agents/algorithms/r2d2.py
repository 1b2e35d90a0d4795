"""R2D2 (Kapturowski et al. 2019): a recurrent network, trained on stored sequences."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from agents.acting.recurrent import RecurrentQPolicy
from agents.algorithms.dqn import IMITATION_TEMPERATURE, DQNAgent, QHyperparameters
from agents.algorithms.recurrent import (
    RecurrentAgent,
    RecurrentNetworkSettings,
    SequenceHyperparameters,
    sum_by_sequence,
    unroll,
)
from agents.compile.nests import Array
from agents.losses import Loss, cross_entropy, greedy_value, over_members, rescale, td_loss, unscale
from agents.networks.recurrent import RecurrentQNetwork
from agents.replay.batch import Batch
from agents.replay.windows import Windows
from agents.settings import AgentSettings, Distributed, Fraction, Scheduled, like
from brains.errors import UserError
from brains.specs import BrainSpec


class R2D2Hyperparameters(SequenceHyperparameters, Distributed, Scheduled, QHyperparameters):
    batch_size: int = like(QHyperparameters, "batch_size", 8)
    steps_per_update: float = like(QHyperparameters, "steps_per_update", 16.0)
    target_update_period: int = like(QHyperparameters, "target_update_period", 25)
    n_step: int = like(QHyperparameters, "n_step", 5)
    exploration_half_life: float = like(Scheduled, "exploration_half_life", 5000)
    huber: bool = like(QHyperparameters, "huber", False)
    advantage_limit: float = like(QHyperparameters, "advantage_limit", 0.1)
    priority_exponent: Fraction = like(QHyperparameters, "priority_exponent", 0.9)
    importance_exponent: Fraction = like(QHyperparameters, "importance_exponent", 0.6)
    previous_reward: bool = Field(False, description="Feed the previous reward to the LSTM. Unity cannot do so.")
    clip_rewards: bool = Field(False, description="Clip rewards to plus or minus `max_abs_reward`.")
    max_abs_reward: float = Field(1.0, gt=0, description="The bound for `clip_rewards`.")
    value_rescaling: bool = Field(True, description="Learn h(Q), with h(x) = sign(x)(sqrt(|x| + 1) - 1) + eps x.")
    rescaling_epsilon: float = Field(1e-3, ge=0, description="The eps of h.")


class R2D2Settings(AgentSettings):
    algorithm = "r2d2"
    hyperparameters: R2D2Hyperparameters = R2D2Hyperparameters()
    network_settings: RecurrentNetworkSettings = RecurrentNetworkSettings()


class R2D2Agent(RecurrentAgent, DQNAgent):
    """DQN on sequences, with rescaled values."""

    captures = knows_unit = True
    Settings = R2D2Settings
    settings: R2D2Settings
    hyperparameters: R2D2Hyperparameters
    prioritizes_first = True
    fixed_on_resume = (
        *DQNAgent.fixed_on_resume,
        *RecurrentAgent.fixed_on_resume,
        *(f"hyperparameters.{key}" for key in ("previous_reward", "rescaling_epsilon", "value_rescaling")),
    )

    def __init__(self, spec: BrainSpec, *, rescaling: tuple[Callable, Callable] | None = None, **settings: Any) -> None:
        """`rescaling` is your own pair (h, inverse of h) of functions on numpy arrays."""
        if rescaling and not np.allclose(rescaling[1](rescaling[0](probe := np.linspace(-9, 9, 7))), probe, atol=1e-3):
            raise UserError("rescaling must be a pair (h, inverse of h), but the second does not undo the first.")
        self.own_rescaling = rescaling
        self.captures = self.captures and not rescaling  # a trace cannot record numpy functions
        super().__init__(spec, **settings)

    def make_windows(self) -> Windows:
        hyper = self.hyperparameters
        bound = hyper.max_abs_reward if hyper.clip_rewards else math.inf
        windows = replace(super().make_windows(), max_abs_reward=bound)
        if self.own_rescaling:
            h, inverse = (partial(_through_numpy, function) for function in self.own_rescaling)
        else:
            h, inverse = (partial(function, epsilon=hyper.rescaling_epsilon) for function in (rescale, unscale))
        return replace(windows, rescale=h, unscale=inverse) if self.own_rescaling or hyper.value_rescaling else windows

    def make_network(self) -> RecurrentQNetwork:
        hyper, settings = self.hyperparameters, self.settings.network_settings
        return RecurrentQNetwork(
            self.spec, settings, settings.memory, self.encoders, self.grid, hyper.dueling, hyper.previous_reward
        )

    def make_policy(self) -> RecurrentQPolicy:
        return RecurrentQPolicy(self.spec, self.network, self.grid, self.reflection, self.windows.unscale, self.blend)

    def loss(self, online: Any, target: Any, batch: Any) -> Loss:
        """L(Q(s_tm1, a_tm1) - y) over the real steps, with y = h(r_t + discount_t h^-1(Q_target(s_t, a*)))."""
        (steps, count), windows = batch.r_t.shape, self.windows
        q, q_t = unroll(online, batch)
        with torch.no_grad():
            target_q_t = unroll(target, batch)[1]
            mask_t = None if batch.mask_t is None else batch.mask_t.flatten(0, 1)
            v_t = greedy_value(q_t if self.hyperparameters.double else target_q_t, target_q_t, mask_t, self.grid.spans)
            v_t = windows.unscale(over_members(v_t, batch.members_t).view(steps, count))
            y = windows.rescale(batch.r_t + batch.discount_t * Batch.clip(batch, v_t)).flatten()
        q = self._with_advantage_learning(q, None if batch.mask_tm1 is None else batch.mask_tm1.flatten(0, 1))
        q_tm1 = over_members(q.gather(1, batch.a_tm1.flatten(0, 1)), batch.members_tm1)
        losses, errors = td_loss(q_tm1, y, self.threshold)
        values = windows.unscale(q_tm1[:count].detach().mean(1))
        return self._by_sequence(Loss(losses, errors, values, sums_over_members=True), batch)

    def imitation_loss(self, online: Any, batch: Any) -> Tensor:
        q = unroll(online, batch)[0]
        losses = cross_entropy(q / self.unit, batch.a_tm1.flatten(0, 1), self.grid.spans, IMITATION_TEMPERATURE)
        return sum_by_sequence(losses, batch.lengths)


def _through_numpy(function: Callable[[np.ndarray], np.ndarray], values: Array) -> Array:
    return values.new_tensor(function(values.cpu().numpy())) if isinstance(values, Tensor) else function(values)

"""Deep Q-learning, on which Ape-X and R2D2 build."""

from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from agents.acting.blending import Blend
from agents.acting.exploration import Leanings
from agents.acting.policies import QPolicy
from agents.base import Advice
from agents.learning import temperature
from agents.learning.optimizer import Outcome
from agents.losses import Loss, cross_entropy, greedy_value, over_branches, over_members, td_loss, towards_best
from agents.networks.base import Network
from agents.networks.board import BoardNetwork
from agents.networks.grid import ActionGrid
from agents.networks.q import QNetwork
from agents.off_policy import OffPolicyAgent
from agents.presets import is_board
from agents.replay.batch import Batch
from agents.settings import AgentSettings, Fraction, Hyperparameters, Model, NetworkSettings, Scheduled, like
from brains.errors import UserError
from brains.steps import Action, States

IMITATION_TEMPERATURE = 0.1  # a recorded action is pushed to lead by a few of these


class QHyperparameters(Hyperparameters):
    target_update_period: int = Field(50, ge=1, description="Updates between two refreshes of the target network.")
    double: bool = Field(True, description="Double Q-learning, which overestimates values less.")
    dueling: bool = Field(True, description="Q = V + A - mean(A).")
    huber: bool = Field(True, description="Huber loss; otherwise half the squared error.")
    huber_threshold: float = Field(
        1.0,
        gt=0,
        description="Larger TD errors are clipped. With `scale_rewards`, a multiple of the largest reward.",
    )
    advantage_learning: float = Field(
        0.8, ge=0, lt=1, description="Widens the value gap between the best action and the rest, to outgrow noise."
    )
    advantage_limit: float = Field(
        0.25, gt=0, description="The most by which it does. With `scale_rewards`, a multiple of the largest reward."
    )
    action_bins: int = Field(7, ge=2, le=1024, description="Evenly spaced values for each continuous action.")


class Drawing(Model):
    """Sampling among nearly equal choices.

    Recurrent networks do without it, as it cost a good Hallway brain some score.
    """

    draw_temperature: float = Field(
        0.4, ge=0, description="How randomly a trained brain picks among nearly equal choices. At 0 it takes the best."
    )


class QNetworkSettings(NetworkSettings):
    board: bool = Field(
        False, description="Use the same layers for each cell or column of a grid. The preset `board` sets it."
    )


class DQNHyperparameters(Drawing, Scheduled, QHyperparameters):
    huber_threshold: float = like(QHyperparameters, "huber_threshold", 10.0)
    tie_tolerance: Fraction = Field(
        0.01, description="Training roams among actions whose values are this close. It needs `scale_rewards`."
    )
    cut_at_exploration: bool = Field(True, description="Stop summing an n-step return at a random action.")


class DQNSettings(AgentSettings):
    algorithm = "dqn"
    hyperparameters: DQNHyperparameters = DQNHyperparameters()
    network_settings: QNetworkSettings = QNetworkSettings()


class DQNAgent(OffPolicyAgent):
    """Double, dueling, n-step and prioritized unless switched off."""

    captures = knows_unit = True
    Settings: ClassVar[type[AgentSettings]] = DQNSettings
    hyperparameters: QHyperparameters
    policy: QPolicy
    fixed_on_resume = (*OffPolicyAgent.fixed_on_resume, "hyperparameters.action_bins", "hyperparameters.dueling")

    @cached_property
    def grid(self) -> ActionGrid:
        return ActionGrid(self.spec, self.hyperparameters.action_bins)

    @property
    def blend(self) -> Blend | None:
        smoothing = self.hyperparameters.action_smoothing
        return Blend(smoothing, self.windows.rescale) if smoothing and self.spec.actions.ranges else None

    @property
    def threshold(self) -> float | None:
        return self.hyperparameters.huber_threshold * self.unit if self.hyperparameters.huber else None

    @cached_property
    def _leanings(self) -> Leanings:
        return Leanings(self.hyperparameters.exploration_persistence)

    def _break_ties(self, states: States, own: Action) -> Advice | None:
        """Values that differ only by noise would repeat one useless choice, where roaming might find a reward."""
        draw, everyone = partial(self.policy.random_actions, states, self.rng), np.ones(len(states), bool)
        is_taught = self.buffer.bounds.is_pretrained or self.imitation.demonstrations or self.teacher
        if self.learner.has_learned_only_zeros and not is_taught:
            return Advice(actions=draw(), plays=everyone)
        if not (self._tie_tolerance and self.hyperparameters.scale_rewards and own.extras and "values" in own.extras):
            return None
        leanings, rows = self._leanings.of(states, draw, self.rng), np.arange(len(states))[:, None]
        best, other = (own.extras["values"][rows, self.grid.columns(each)] for each in (own.value, leanings))  # [N, D]
        is_tied = best - other <= self._tie_tolerance * np.maximum(np.abs(best), self.unit)
        return Advice(actions=np.where(is_tied, leanings, own.value), plays=everyone)

    @cached_property
    def _tie_tolerance(self) -> float:
        return getattr(self.hyperparameters, "tie_tolerance", 0.0)  # pydantic is slow to say that it has none

    def make_network(self) -> Network:
        spec, settings = self.spec, self.settings.network_settings
        board = getattr(settings, "board", False)
        if board and (self.encoders or not is_board(spec)):
            raise UserError(
                "network_settings.board needs one grid with no encoder of your own, and one branch with a choice for "
                f"each cell or column. {spec.name!r} has {spec}."
            )
        if board:
            return BoardNetwork(spec, settings)
        return QNetwork(spec, settings, self.encoders, self.grid, self.hyperparameters.dueling)

    def samples_per_sync(self) -> int:
        return self.hyperparameters.target_update_period * self.hyperparameters.batch_size

    def make_policy(self) -> QPolicy:
        return QPolicy(self.spec, self.network, self.grid, self.blend)

    def loss(self, online: Network, target: Network, batch: Batch) -> Loss:
        """L(Q(s_tm1, a_tm1) - y), with y = r_t + discount_t Q_target(s_t, argmax_a Q(s_t, a))."""
        with torch.no_grad():
            q_t = target(batch.s_t)
            v_t = greedy_value(
                online(batch.s_t) if self.hyperparameters.double else q_t, q_t, batch.mask_t, self.grid.spans
            )
            y = batch.r_t + batch.discount_t * batch.clip(over_members(v_t, batch.members_t))
        q = self._with_advantage_learning(online(batch.s_tm1), batch.mask_tm1)
        q_tm1 = over_members(q.gather(1, batch.a_tm1), batch.members_tm1)  # [B, D]
        return Loss(*td_loss(q_tm1, y, self.threshold), over_branches(q_tm1.detach()), sums_over_members=True)

    def _with_advantage_learning(self, q: Tensor, mask: Tensor | None) -> Tensor:
        alpha, limit = self.hyperparameters.advantage_learning, self.hyperparameters.advantage_limit
        return towards_best(q, mask, self.grid.spans, alpha, limit * self.unit) if alpha else q

    def imitation_loss(self, online: Network, batch: Batch) -> Tensor:
        return cross_entropy(online(batch.s_tm1) / self.unit, batch.a_tm1, self.grid.spans, IMITATION_TEMPERATURE)

    def learn(self, batch: Any, weights: np.ndarray | None) -> Outcome:
        outcome = super().learn(batch, weights)
        if not (factor := getattr(self.hyperparameters, "draw_temperature", 0.0)):
            self.network.draw_temperature.zero_()
        elif self.num_updates % temperature.PERIOD == 1 and batch.recorded is None:  # imitation has no TD errors
            temperature.follow(self.network, batch, outcome.errors, factor, self.num_updates)
        return outcome

    def q_values(self, state: Any) -> np.ndarray:
        """The values [N, A] of each branch's choices, minus infinity where forbidden.

        With `advantage_learning`, only the best is an estimate of the return, and the others lie lower.
        """
        return self.policy.values(States.of(self.spec, state))

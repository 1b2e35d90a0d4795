"""Soft actor-critic (Haarnoja et al. 2018), with discrete branches by expectation (Christodoulou 2019)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from agents.learning.learner import Objective
from agents.learning.smoothing import actor_penalty
from agents.losses import Loss, cross_entropy, masked_softmax, over_branches, over_members, squashed_gaussian
from agents.networks.actor_critic import ActorCritic, Choice
from agents.off_policy import OffPolicyAgent
from agents.policy import Decision, Policy
from agents.replay.batch import Batch
from agents.replay.windows import Windows
from agents.settings import AgentSettings, Fraction, Hyperparameters, Scheduled, like
from brains.specs import BrainSpec
from brains.steps import Action, States

IMITATION_DEVIATION = 0.3  # of a recorded continuous action from the actor's best, in -1..1


class SACHyperparameters(Scheduled, Hyperparameters):
    learning_rate_half_life: int = like(Hyperparameters, "learning_rate_half_life", 200_000)
    weight_decay: float = like(Hyperparameters, "weight_decay", 0.02)
    batch_size: int = like(Hyperparameters, "batch_size", 128)
    buffer_init_steps: int = like(Hyperparameters, "buffer_init_steps", 1000)
    steps_per_update: float = like(Hyperparameters, "steps_per_update", 2.0)
    tau: float | None = like(Hyperparameters, "tau", 0.03)
    prioritized: bool = like(Scheduled, "prioritized", False)
    recency: float = Field(
        1.0, ge=0, le=4, description="Without priorities, favours new steps: at 1, half are from the newest quarter."
    )
    max_grad_norm: float = like(Hyperparameters, "max_grad_norm", 1000.0)
    exploration_final_eps: Fraction = like(Scheduled, "exploration_final_eps", 0.0)
    exploration_persistence: int = like(Hyperparameters, "exploration_persistence", 16)
    init_entcoef: float = Field(
        0.1,
        gt=0,
        description="The first weight of the entropy. With `scale_rewards`, a multiple of the largest reward.",
    )
    target_entropy: float = Field(-1.0, description="The entropy to aim for, for each continuous action.")
    discrete_target_entropy: Fraction = Field(0.2, description="The same for branches, as a share of the maximum.")
    actor_update_period: int = Field(2, ge=1, description="Updates of the critics for each one of the actor.")
    actor_follows: Literal["mean", "min"] = Field("mean", description="Which critics' value the actor maximises.")


class SACSettings(AgentSettings):
    algorithm = "sac"
    hyperparameters: SACHyperparameters = SACHyperparameters()


class SACPolicy(Policy):
    """Draws from a squashed Gaussian and from a softmax for each branch. Its best action is their modes."""

    captures = True

    def __init__(self, spec: BrainSpec, network: ActorCritic) -> None:
        self._branches, self._starts = len(spec.actions.spans), np.array([span.start for span in spec.actions.spans])
        self._lows, self._highs = np.array(spec.actions.ranges, np.float32).reshape(-1, 2).T
        self._centres, self._radii = (self._highs + self._lows) / 2, (self._highs - self._lows) / 2
        super().__init__(spec, network)

    @torch.no_grad()
    def _forward(self, *inputs: Any) -> tuple[Tensor, ...]:
        sensors, noise = inputs
        return self._squashed(self.network(sensors), noise)

    def _squashed(self, choice: Choice, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The continuous actions [N, C] in -1..1, and the logits."""
        return torch.tanh(choice.mean + choice.log_std.exp() * noise), choice.logits

    def _outputs(self, states: States, *inputs: np.ndarray, explores: bool) -> list[np.ndarray]:
        return self._run(states.sensors, *inputs, explores=explores)

    def act(self, states: States, rng: np.random.Generator | None = None) -> Action:
        shape = len(states), len(self._radii)
        noise = rng.standard_normal(shape, np.float32) if rng else np.zeros(shape, np.float32)
        squashed, logits = self._outputs(states, noise, explores=rng is not None)
        chosen = np.minimum(np.maximum(squashed * self._radii + self._centres, self._lows), self._highs)
        if self._branches:
            scores = logits + rng.gumbel(size=logits.shape) if rng else logits
            scores = scores if states.masks is None else np.where(states.masks, scores, -np.inf)
            choices = [scores[:, span].argmax(axis=1) for span in self.spec.actions.spans]
            chosen = np.column_stack([*choices, chosen]).astype(self.spec.actions.dtype)
            return Action(chosen.copy(), {"chosen": chosen, "logits": scores})
        return Action(chosen.copy(), {"chosen": chosen})

    def decide(self, sensors: Sequence[Tensor], masks: Tensor | None, memory: Tensor | None) -> Decision:
        return self._decision(self.network(sensors))

    def _decision(self, choice: Choice) -> Decision:
        scaled = choice.mean.tanh() * torch.tensor(self._radii[None]) + torch.tensor(self._centres[None])
        return Decision(choice.logits if self._branches else None, scaled if len(self._radii) else None)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Each branch's column, and then the continuous actions in -1..1."""
        columns = actions[..., : self._branches] + self._starts
        scaled = (actions[..., self._branches :] - self._centres) / np.maximum(self._radii, 1e-30)
        return np.concatenate([columns, scaled], axis=-1, dtype=np.float32)


class _Draw(NamedTuple):
    """An action of the policy as it stands, for N observations."""

    values: list[Tensor]  # [N] by each critic, in expectation over the discrete choices
    entropy: Tensor  # [N, 2] of the continuous actions, estimated by this draw, and of the branches


class SACAgent(OffPolicyAgent):
    """Only the critics' loss trains the encoder.

    Each loss first makes features of the sensors. The rest of it is a method of its own, which serves sequences too.
    """

    captures = knows_unit = True
    Settings: ClassVar[type[AgentSettings]] = SACSettings
    hyperparameters: SACHyperparameters
    network: ActorCritic

    def make_network(self) -> ActorCritic:
        return ActorCritic(self.spec, self.settings.network_settings, self.encoders, self.hyperparameters.init_entcoef)

    def make_policy(self) -> SACPolicy:
        return SACPolicy(self.spec, self.network)

    @property
    def smoothing(self) -> float:
        return self.hyperparameters.action_smoothing if self.spec.actions.ranges else 0.0

    def make_windows(self) -> Windows:
        return replace(super().make_windows(), with_next=bool(self.smoothing))

    def objectives(self) -> list[Objective]:
        critics = Objective(nn.ModuleList([*self.network.trunk, self.network.critics]), self._loss)
        return [critics, Objective(self.network.actor, self.actor_loss, self.hyperparameters.actor_update_period, 0)]

    def with_noise(self, batch: Batch, rng: np.random.Generator) -> Batch:
        shape = len(batch.a_tm1), len(self.spec.actions.ranges)
        return batch if batch.noise is not None else batch._replace(noise=rng.standard_normal(shape, np.float32))

    def _draw(self, choice: Choice, critics: ActorCritic, features: Tensor, mask: Tensor | None, noise: Any) -> _Draw:
        action, log_pi = squashed_gaussian(choice.mean, choice.log_std, noise)
        q, spans = critics.q(features, action), self.spec.actions.spans
        if not spans:
            return _Draw([each.squeeze(1) for each in q], torch.stack([-log_pi, torch.zeros_like(log_pi)], dim=1))
        pi, entropy = masked_softmax(choice.logits, mask, spans)
        return _Draw([(pi * each).sum(dim=1) / len(spans) for each in q], torch.stack([-log_pi, entropy], dim=1))

    def loss(self, online: ActorCritic, target: ActorCritic, batch: Batch) -> Loss:
        with torch.no_grad():
            x_t, target_x_t = online.features(batch.s_t), target.features(batch.s_t)
        return self._critic_loss(online, target, batch, online.features(batch.s_tm1), x_t, target_x_t)

    def actor_loss(self, network: ActorCritic, target: ActorCritic, batch: Batch) -> Loss:
        with torch.no_grad():
            features = network.features(batch.s_tm1)
        loss = self._actor_loss(network, batch, features)
        if batch.s_next is None:
            return loss
        with torch.no_grad():
            next_features = network.features(batch.s_next)
        mean, next_mean = network.actor(features).mean, network.actor(next_features).mean
        penalty = actor_penalty(mean, next_mean, network.actor.log_alpha[0]) * (self.smoothing / self.unit)
        return loss._replace(losses=loss.losses + penalty)

    def imitation_loss(self, online: ActorCritic, batch: Batch) -> Tensor:
        return self._cloning_loss(online(batch.s_tm1), batch)

    def _critic_loss(
        self, online: ActorCritic, target: ActorCritic, batch: Batch, x_tm1: Tensor, x_t: Tensor, target_x_t: Tensor
    ) -> Loss:
        """sum_i (Q_i(s_tm1, a_tm1) - y)^2 / 2, with y = r_t + discount_t (min_i Q'_i(s_t, a) - alpha log pi(a)).

        Each x [N, F] holds the features of those states: by the online network, and the last by the target network.
        """
        with torch.no_grad():
            draw = self._draw(online.actor(x_t), target, target_x_t, batch.mask_t, batch.noise)
            v_t = torch.minimum(*draw.values) + (draw.entropy * online.actor.log_alpha.exp()).sum(dim=1)
            y = batch.r_t + batch.discount_t * batch.clip(over_members(v_t, batch.members_t))
        branches = len(self.spec.actions.branches)
        q = online.q(x_tm1, batch.a_tm1[:, branches:])
        q1, q2 = (over_branches(each.gather(1, batch.a_tm1[:, :branches].long()) if branches else each) for each in q)
        q1, q2 = over_members(q1, batch.members_tm1), over_members(q2, batch.members_tm1)
        td1, td2 = q1 - y, q2 - y
        return Loss((td1 * td1 + td2 * td2) / 2, td1.detach().abs(), q1, sums_over_members=True)

    def _actor_loss(self, network: ActorCritic, batch: Batch, features: Tensor) -> Loss:
        """-(mean_i Q_i(s, a) + alpha H), with a drawn afresh, and log alpha (H - H_target), which steers alpha.

        The first term is divided by the reward `unit`, because the second term does not scale with the rewards.
        """
        hyper, actions = self.hyperparameters, self.spec.actions
        with torch.no_grad():
            most: Any = 0.0  # the highest entropy that the branches can have
            if actions.spans:
                most = masked_softmax(
                    features.new_zeros(len(features), sum(actions.branches)), batch.mask_tm1, actions.spans
                )[1]
        draw = self._draw(network.actor(features), network, features, batch.mask_tm1, batch.noise)
        log_alpha, (continuous, discrete) = network.actor.log_alpha, draw.entropy.detach().unbind(dim=1)
        value = torch.minimum(*draw.values) if hyper.actor_follows == "min" else (draw.values[0] + draw.values[1]) / 2
        soft_value = value + (draw.entropy * log_alpha.detach().exp()).sum(dim=1)
        excess = (
            continuous - hyper.target_entropy * len(actions.ranges),
            discrete - hyper.discrete_target_entropy * most,
        )
        return Loss((torch.stack(excess, dim=1) * log_alpha).sum(dim=1) - soft_value / self.unit, continuous + discrete)

    def _cloning_loss(self, choice: Choice, batch: Batch) -> Tensor:
        """-log of the recorded action's likelihood, under a Gaussian around the actor's best and under its softmax."""
        spans = self.spec.actions.spans
        misses = (choice.mean.tanh() - batch.a_tm1[:, len(spans) :]) / IMITATION_DEVIATION  # [B, C]
        losses = (misses * misses).sum(dim=1) / 2
        return losses + cross_entropy(choice.logits, batch.a_tm1[:, : len(spans)].long(), spans) if spans else losses

    def metrics(self) -> dict[str, float]:
        alpha = self.network.actor.log_alpha.exp()[int(not self.spec.actions.ranges)].item()
        metrics = super().metrics() | {"Policy/Entropy Coeff": alpha}
        if last := self.learner.outcomes[1]:
            metrics["Policy/Entropy"] = float(last.errors.mean())
        return metrics

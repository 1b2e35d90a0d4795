"""A new algorithm in one file: QR-DQN (Dabney et al. 2018), which learns quantiles of the return, not just its mean.

trainer train --env gym:CartPole-v1 --agent qr_dqn:QRDQNAgent --set hyperparameters.quantiles=16
"""

import torch
from pydantic import Field
from torch import nn

from agents import Batch, DQNAgent, Loss, Network
from agents.dqn import DQNHyperparameters, DQNSettings
from agents.losses import best_columns


class QRHyperparameters(DQNHyperparameters):
    quantiles: int = Field(8, ge=1, description="Points that stand for the distribution of each action's return.")


class QRSettings(DQNSettings):
    hyperparameters: QRHyperparameters = QRHyperparameters()


class QuantileNetwork(Network):
    """Called, it gives each action's mean, which is all that acting and the export need."""

    def __init__(self, agent: "QRDQNAgent") -> None:
        super().__init__(agent.spec, agent.settings.network_settings, agent.encoders)
        hidden, self.shape = agent.settings.network_settings.hidden_units, (agent.grid.width, agent.quantiles)
        self.layers = nn.Sequential(
            nn.Linear(self.encoder.width, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, agent.grid.width * agent.quantiles),
        )

    def quantiles(self, sensors) -> torch.Tensor:  # [N, A, K]
        return self.layers(self.features(sensors)).reshape(-1, *self.shape)

    def forward(self, sensors) -> torch.Tensor:  # [N, A]
        return self.quantiles(sensors).mean(dim=2)


class QRDQNAgent(DQNAgent):
    Settings = QRSettings
    fixed_on_resume = (*DQNAgent.fixed_on_resume, "hyperparameters.quantiles")

    @property
    def quantiles(self) -> int:
        return self.hyperparameters.quantiles

    def make_network(self) -> Network:
        return QuantileNetwork(self)

    def loss(self, online: QuantileNetwork, target: QuantileNetwork, batch: Batch) -> Loss:
        """mean_ij |tau_i - [z_i > y_j]| Huber(y_j - z_i), with y_j = r_t + discount_t z'_j(s_t, a*)."""

        def of(quantiles: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:  # [B, D, K] for columns [B, D]
            return quantiles.gather(1, columns[..., None].expand(-1, -1, self.quantiles))

        with torch.no_grad():
            a_t = best_columns(online(batch.s_t), batch.mask_t, self.grid.spans)
            z_t = of(target.quantiles(batch.s_t), a_t).mean(dim=1)  # [B, K], which all branches share
            y = batch.r_t[:, None] + batch.discount_t[:, None] * batch.clip(z_t.T).T
        z, y = torch.broadcast_tensors(of(online.quantiles(batch.s_tm1), batch.a_tm1)[..., None], y[:, None, None])
        tau = (torch.arange(self.quantiles, device=z.device)[:, None] + 0.5) / self.quantiles
        losses = (tau - (z > y).float()).abs() * nn.functional.huber_loss(z, y, reduction="none")  # [B, D, K, K]
        return Loss(losses.mean(dim=(1, 2, 3)), (y - z).mean(dim=(2, 3)).abs().mean(dim=1))

"""Ape-X (Horgan et al. 2018): many actors with fixed epsilons feed one prioritized replay buffer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from agents.acting.exploration import Ladder
from agents.algorithms.dqn import DQNAgent, Drawing, QHyperparameters, QNetworkSettings
from agents.compile.nests import on_host
from agents.learning.optimizer import Outcome
from agents.replay.batch import Batch
from agents.settings import AgentSettings, Distributed, like
from brains.errors import UserError
from brains.specs import BrainSpec
from brains.steps import States

BATCH_KEYS = ("states", "actions", "rewards", "terminals", "next_states", "importance_weights")


class ApexHyperparameters(Drawing, Distributed, QHyperparameters):
    learning_rate: float = like(QHyperparameters, "learning_rate", 1e-3)
    advantage_learning: float = like(QHyperparameters, "advantage_learning", 0.0)
    target_update_samples: int | None = Field(
        None, ge=1, description="Samples between two updates of the target network. By default period x batch size."
    )


class ApexSettings(AgentSettings):
    algorithm = "apex"
    hyperparameters: ApexHyperparameters = ApexHyperparameters()
    network_settings: QNetworkSettings = QNetworkSettings()


class ApexAgent(DQNAgent):
    """In one process, the epsilon ladder spreads over the brain's slots.

    For those who run their own replay buffer, a batch is a mapping with BATCH_KEYS, one row for each transition. It may
    add `discounts` (gamma by default; gamma^k for rewards summed over k steps) and `next_masks`.
    """

    captures = True
    Settings = ApexSettings
    hyperparameters: ApexHyperparameters
    explores_forever = prioritizes_first = True

    def __init__(self, spec: BrainSpec, *, store_last_q_table: bool = False, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.store_last_q_table = store_last_q_table
        self.last_q_table: dict[str, Any] | None = None  # the last update's `states` and their `q_values` [B, A]

    def samples_per_sync(self) -> int:
        return self.hyperparameters.target_update_samples or super().samples_per_sync()

    def make_exploration(self) -> Ladder:
        return Ladder()

    def learn(self, batch: Batch, weights: np.ndarray | None) -> Outcome:
        if self.store_last_q_table:
            states = self._states(batch.s_tm1, batch.mask_tm1)
            self.last_q_table = {"states": states, "q_values": self.q_values(states.sensors)}
        return super().learn(batch, weights)

    def update(self, batch: Mapping[str, Any] | None = None) -> tuple[float, np.ndarray]:
        """Learn from the batch, or from the agent's own replay buffer.

        Returns the weighted loss and each item's own [B].
        """
        self.buffer.forget_drawn()  # drawn by priorities that the caller may since have changed
        if batch is None:
            return self.learn_from_replay(alone=True)[:2]
        steps, weights = self._read(batch)
        outcome = self.learn(steps, weights)
        if not self.replay.written:  # so that the mean images fit the caller's batches
            self.network.observe(steps.s_tm1, only_cameras=True)
        self.stats.add_loss(outcome.total, len(outcome.errors))
        return outcome[:2]

    def get_td_loss(self, batch: Mapping[str, Any]) -> tuple[float, np.ndarray]:
        """What `update` would return. Nothing changes."""
        return self.learner.measure(*self._read(batch))[:2]

    def get_td_errors(self, batch: Mapping[str, Any]) -> np.ndarray:
        """|TD| [B], which is what a priority should be. Nothing changes."""
        return self.learner.measure(*self._read(batch)).errors

    def sample(self) -> dict[str, Any]:
        """A batch from the agent's own replay buffer, with the `indices` that `update_priorities` takes."""
        beta = self.updates.importance_exponent
        items, weights, (batch, *_) = self._sampler.sample(self.hyperparameters.batch_size, beta)
        last = self.replay.window(items, self.hyperparameters.n_step)[0][-1]
        return {
            "indices": self.replay.serials(items),
            "states": self._states(batch.s_tm1, batch.mask_tm1),
            "actions": self.grid.values[batch.a_tm1],
            "rewards": batch.r_t,
            "discounts": batch.discount_t,
            "terminals": self.replay.frames["terminal"][last],
            "next_states": self._states(batch.s_t, batch.mask_t),
            "importance_weights": weights,
        }

    def update_priorities(self, indices: Any, priorities: Any) -> None:
        """Set the priorities of sampled items. Items that have since been overwritten are skipped."""
        indices = np.asarray(indices, np.int64).ravel()
        priorities = np.broadcast_to(np.abs(np.asarray(priorities, float)).ravel(), indices.shape)
        kept = self.replay.holds(indices)
        self.replay.update_priorities(indices[kept] % self.replay.capacity, priorities[kept], self.replay.written)

    def _states(self, sensors: tuple, masks: np.ndarray | None) -> States:
        masks = None if masks is None else masks[:, : sum(self.spec.actions.branches)]
        return States.of(self.spec, tuple(map(on_host, sensors)), masks=masks)

    def _read(self, batch: Mapping[str, Any]) -> tuple[Batch, np.ndarray]:
        if missing := [key for key in BATCH_KEYS if key not in batch]:
            raise UserError(f"The batch lacks {', '.join(missing)}. It needs {', '.join(BATCH_KEYS)}.")
        states, next_states = (States.of(self.spec, batch[key]) for key in ("states", "next_states"))
        count = len(states)
        for key in BATCH_KEYS:
            if (
                rows := len(next_states if key == "next_states" else states if key == "states" else batch[key])
            ) != count:
                raise UserError(f"The batch has {count} states, but {rows} {key}.")
        rewards, terminals, weights = (
            np.asarray(batch[key], np.float32).reshape(count) for key in ("rewards", "terminals", "importance_weights")
        )
        discounts = np.asarray(batch.get("discounts", self.gamma), np.float32).reshape(-1) * (1 - terminals)
        actions = self.grid.columns(np.asarray(batch["actions"]).reshape(count, -1))
        masks = batch.get("next_masks", next_states.masks) if self.layout.masked else None
        masks = None if masks is None else self.grid.widen(np.asarray(masks, bool))
        return Batch(states.sensors, None, actions, rewards, discounts, next_states.sensors, masks), weights

"""Ape-X (Horgan et al. 2018): many fixed explorers feed one prioritized replay."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.actor import QActor
from agents.batch import Batch
from agents.dqn import DQNAgent
from agents.learner import Loss
from agents.schedule import ladder_epsilon
from agents.settings import ApexSettings
from brains.errors import UserError
from brains.specs import BrainSpec
from brains.steps import States

BATCH_KEYS = ("states", "actions", "rewards", "terminals", "next_states", "importance_weights")


class ApexAgent(DQNAgent):
    """In one process, the epsilon ladder spreads over the brain's slots.

    For those who run their own replay, a batch is a mapping with BATCH_KEYS, one row for each transition. It may add
    `discounts` (gamma by default; gamma^k for rewards summed over k steps) and `next_masks`.
    """

    Settings = ApexSettings
    explores_forever = True
    _first_priorities = QActor._first_priorities

    def __init__(self, spec: BrainSpec, *, store_last_q_table: bool = False, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.store_last_q_table = store_last_q_table
        self.last_q_table: dict[str, Any] | None = None  # the last update's `states` and their `q_values` [B, A]
        self._ladder: dict[int, float] = {}  # by slot

    def _samples_per_sync(self) -> int:
        return self.hyperparameters.target_update_samples or super()._samples_per_sync()

    def _epsilon(self, slots: list[int]) -> float | np.ndarray:
        """One for each of the slots, or for the whole ladder if none is given."""
        if self.rung:
            return ladder_epsilon(*self.rung)
        if not self._ladder.keys() >= set(slots):
            known = sorted({*self._ladder, *slots})
            self._ladder = {slot: ladder_epsilon(rung, len(known)) for rung, slot in enumerate(known)}
        return np.array([self._ladder[slot] for slot in slots or self._ladder] or [ladder_epsilon(0, 1)])

    def _learn(self, batch: Batch) -> tuple[Loss, np.ndarray]:
        loss, errors = super()._learn(batch)
        if self.store_last_q_table:
            self.last_q_table = {"states": self._states(batch.frames[0]), "q_values": loss.q_tm1}
        return loss, errors

    def update(self, batch: Mapping[str, Any] | None = None) -> tuple[float, np.ndarray]:
        """Learn from the batch, or from the agent's own replay. Returns the weighted loss and each item's own [B]."""
        self._drawn = []  # drawn by priorities that the caller may since have changed
        loss = self._learn_from_replay(1) if batch is None else self._learn(self._read(batch))[0]
        return loss.total, loss.steps[0]

    def get_td_loss(self, batch: Mapping[str, Any]) -> tuple[float, np.ndarray]:
        """What `update` would return. Nothing changes."""
        loss = self.learner.loss(self._read(batch))
        return loss.total, loss.steps[0]

    def get_td_errors(self, batch: Mapping[str, Any]) -> np.ndarray:
        """|TD| [B], which is what a priority should be. Nothing changes."""
        return self.learner.loss(self._read(batch)).errors[0]

    def sample(self) -> dict[str, Any]:
        """A batch from the agent's own replay, with the `indices` that `update_priorities` takes."""
        items, batch = self._sample(self.hyperparameters.batch_size, learn=False)
        first, last = batch.frames
        return {
            "indices": self.replay.serials(items),
            "states": self._states(first),
            "actions": self.grid.values[last["action"]],
            "rewards": batch.returns[0],
            "discounts": batch.discounts[0],
            "terminals": last["terminal"],
            "next_states": self._states(last),
            "importance_weights": batch.weights,
        }

    def update_priorities(self, indices: Any, priorities: Any) -> None:
        """Set the priorities of sampled items. Those that replay has since overwritten are passed over."""
        indices = np.asarray(indices, np.int64).ravel()
        priorities = np.broadcast_to(np.abs(np.asarray(priorities, float)).ravel(), indices.shape)
        kept = self.replay.holds(indices)
        self.replay.update_priorities(indices[kept] % self.replay.capacity, priorities[kept], self.replay.written)

    def _states(self, frames: np.ndarray) -> States:
        masks = self.layout.masks(frames)
        masks = None if masks is None else masks[:, : sum(self.spec.actions.branches)]
        return States.of(self.spec, tuple(self.layout.sensors(frames)), masks=masks)

    def _read(self, batch: Mapping[str, Any]) -> Batch:
        if missing := [key for key in BATCH_KEYS if key not in batch]:
            raise UserError(f"The batch lacks {', '.join(missing)}. It needs {', '.join(BATCH_KEYS)}.")
        states, next_states = (States.of(self.spec, batch[key]) for key in ("states", "next_states"))
        count = len(states)
        for key in BATCH_KEYS:
            if (
                rows := len(next_states if key == "next_states" else states if key == "states" else batch[key])
            ) != count:
                raise UserError(f"The batch has {count} states, but {rows} {key}.")
        frames = np.zeros((2, count), self.layout.dtype)
        self.layout.set_sensors(frames[0], states.sensors)
        self.layout.set_sensors(frames[1], next_states.sensors)
        frames["action"][1] = self.grid.columns(np.asarray(batch["actions"]).reshape(count, -1))
        if self.layout.masked:
            masks = batch.get("next_masks", next_states.masks)
            frames["mask"] = True if masks is None else self.grid.widen(np.asarray(masks, bool))
        rewards, terminals, weights = (
            np.asarray(batch[key], np.float32).reshape(1, count)
            for key in ("rewards", "terminals", "importance_weights")
        )
        discounts = np.asarray(batch.get("discounts", self.gamma), np.float32).reshape(1, -1) * (1 - terminals)
        return Batch(frames, rewards, discounts, weights[0])

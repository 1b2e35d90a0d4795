"""DQN, and with it the learning half that Ape-X and R2D2 share."""

import copy
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from agents.actor import QActor
from agents.batch import Batch
from agents.curiosity import Curiosity
from agents.learner import Learner, Loss
from agents.recorder import Piece
from agents.replay import LINK_BYTES, Replay
from agents.returns import n_step, sequence_priorities
from agents.schedule import ladder_epsilon
from agents.statistics import Statistics
from brains.specs import BrainSpec

DEFAULT_FRAMES = 100_000
DEFAULT_BYTES = 2**30
DRAW_BYTES = 2**19


class DQNAgent(QActor):
    """Deep Q-learning: double, dueling, n-step and prioritized unless switched off."""

    remote_actors = 0  # how many act in its place now
    postpones_updates = False  # until `catch_up`

    def __init__(self, spec: BrainSpec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        hyper, rnd = self.hyperparameters, self.settings.reward_signals.rnd
        capacity = hyper.buffer_size or min(DEFAULT_FRAMES, DEFAULT_BYTES // (self.layout.dtype.itemsize + LINK_BYTES))
        self.replay = Replay(self.layout.dtype, capacity, hyper.priority_exponent if hyper.prioritized else None)
        self.learner = Learner(self.network, self.grid, hyper, self._samples_per_sync(), self.rescaling)
        self._sampling_rng, self._coin = (np.random.default_rng(seed) for seed in self.rng.integers(2**62, size=2))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.rng.integers(2**31)))
            self.curiosity = Curiosity(spec, rnd, self.gamma, self.network.device) if rnd else None
        self._statistics = Statistics(self.grid, self.gamma)
        self._owed = 0.0  # batches
        # For small frames, drawing costs a third of an update, and hardly more for several batches than for one.
        # But priorities and bonuses go stale while a batch waits.
        most = 1 if self.layout.recurrent or self.curiosity else 4 if hyper.prioritized else 16
        self._batches_per_draw = min(max(DRAW_BYTES // (hyper.batch_size * self.layout.dtype.itemsize), 1), most)
        self._drawn: list[tuple[slice, Batch]] = []
        self._loss_sum, self._batches, self._inserted = 0.0, 0, 0  # since the last `metrics`

    def _samples_per_sync(self) -> int:
        return self.hyperparameters.target_update_period * self.hyperparameters.batch_size

    def _first_priorities(self, frames: np.ndarray, q: np.ndarray, items: np.ndarray) -> np.ndarray | None:
        return None  # the highest so far

    @property
    def num_updates(self) -> int:
        """Gradient steps so far."""
        return self.learner.optimizer.steps

    def actor(self, seed: int, rung: tuple[int, int] | None = None) -> "DQNAgent":
        """A copy on the CPU that only acts. What it is taught piles up in its `outbox`, for `receive`."""
        actor = copy.copy(self)
        for name in ("replay", "learner", "curiosity", "_statistics", "_drawn"):
            setattr(actor, name, None)
        actor.network = copy.deepcopy(self.network)
        actor.network.flatten(torch.device("cpu"))
        actor.rng, actor.rung, actor.schedule = np.random.default_rng(seed), rung, copy.copy(self.schedule)
        actor.outbox, actor.encoders, actor._owed = [], {}, 0.0
        actor._start_acting()
        return actor

    def _deliver(self, pieces: list[Piece], steps: int) -> None:
        if self.replay is None:
            super()._deliver(pieces, steps)
        else:
            self.receive(pieces, steps)

    def receive(self, pieces: Sequence[Piece], steps: int, source: Hashable = None) -> None:
        """Store the pieces of one actor, and make the updates that its `steps` have earned."""
        hyper, inserted = self.hyperparameters, 0
        for piece in pieces:
            self._store((source, piece.slot), piece)
            inserted += len(piece.items)
        if self.warming_up or not self.replay.items or self.replay.written < hyper.buffer_init_steps:
            return
        self._inserted += inserted
        if hyper.samples_per_insert:
            self._owed += inserted * hyper.samples_per_insert / hyper.batch_size
        else:
            self._owed += steps / hyper.steps_per_update
        if not self.postpones_updates:
            self.catch_up()

    def catch_up(self) -> None:
        """Make the updates that are owed."""
        while self._owed > 1 - 1e-9:
            self._owed -= 1
            self._learn_from_replay(self._batches_per_draw)

    def _store(self, stream: Hashable, piece: Piece) -> None:
        # An actor knows no bonus, so its priorities would hide just the frames that are new.
        priorities = None if self.curiosity else piece.priorities
        self.replay.add(stream, piece.position == 0, piece.frames, piece.items, priorities)
        self.network.observe(piece.frames)
        if self.curiosity:
            self.curiosity.observe(self.layout.sensors(piece.frames))
        self._statistics.add(stream, piece, self.learning_rewards(piece.frames["reward"]))

    def _learn_from_replay(self, count: int) -> Loss:
        """Learn from the next of `count` batches that are drawn together. After the last, set all their priorities."""
        if not self._drawn:
            items, windows = self._sample(self.hyperparameters.batch_size * count, learn=True)
            self._items, self._priorities, self._drawn_at = items, np.empty(len(items)), self.replay.written
            shares = [slice(start, None, count) for start in range(count)]  # draws come sorted, so deal them out
            self._drawn = [(share, windows.columns(share) if count > 1 else windows) for share in shares]
        share, batch = self._drawn.pop()
        loss, errors = self._learn(batch)
        if batch.weights is not None:
            self._priorities[share] = sequence_priorities(errors, batch.lengths, self.priority_max_weight)
            if not self._drawn:
                self.replay.update_priorities(self._items, self._priorities, self._drawn_at)
        return loss

    def _learn(self, batch: Batch) -> tuple[Loss, np.ndarray]:
        """One update, or with a mirror two in random order. Returns the plain loss, and the larger |TD| [T, B]."""
        rate = self.schedule.learning_rate
        if self.layout.reflection is None:
            loss = self.learner.loss(batch, rate)
            errors = loss.errors
        else:
            history = None if batch.history is None else self.layout.mirrored(batch.history)
            sides = batch, replace(batch, frames=self.layout.mirrored(batch.frames), history=history)
            losses = {side: self.learner.loss(sides[side], rate) for side in self._coin.permutation(2).tolist()}
            loss, errors = losses[0], np.maximum(losses[0].errors, losses[1].errors)
        if math.isfinite(loss.total):
            self._loss_sum += loss.total
        self._batches += 1
        return loss, errors

    def _sample(self, count: int, learn: bool) -> tuple[np.ndarray, Batch]:
        """The rows [count] of some items, and their windows. With `learn`, curiosity learns from them."""
        hyper = self.hyperparameters
        items, weights = self.replay.sample(self._sampling_rng, count, self.schedule.importance_exponent)
        barred = "explored" if getattr(hyper, "cut_at_exploration", False) else None
        rows, real = self.replay.window(items, self.trace + hyper.n_step - 1, barred)
        rewards = self.learning_rewards(self.replay.frames["reward"][rows[1:]]) * real
        if self.curiosity:
            rewards[real] += self.curiosity.bonus(self.layout.sensors(self.replay.gather(rows[1:][real])), learn)
        return items, self._batch(rows, rewards, np.add.reduce(real, axis=0), weights)

    def _batch(self, rows: np.ndarray, rewards: np.ndarray, lengths: np.ndarray, weights: np.ndarray | None) -> Batch:
        """The windows in rows [1 + steps, B] as single steps from their first frame to their last."""
        frames = self.replay.gather(rows[:: len(rewards)])  # [2, B]
        if len(rewards) > 1:
            frames["action"][1] = self.replay.frames["action"][rows[1]]
        returns, discounts, _ = n_step(rewards, lengths, frames["terminal"][1], self.gamma, len(rewards))
        return Batch(frames, returns, discounts, weights)

    def metrics(self) -> dict[str, float]:
        figures = self._statistics.take(bounded=not self.curiosity)
        ladder = [ladder_epsilon(rung, self.remote_actors) for rung in range(self.remote_actors)]
        figures["Policy/Epsilon"] = float(np.mean(ladder or self._epsilon([])))
        figures["Policy/Learning Rate"] = self.schedule.learning_rate
        figures["Replay/Frames"], figures["Replay/Updates"] = len(self.replay), self.num_updates
        if self._batches:
            figures["Losses/Value Loss"] = self._loss_sum / self._batches
            if self._inserted:
                figures["Replay/Samples Per Insert"] = self._batches * self.hyperparameters.batch_size / self._inserted
            if self.curiosity:
                figures["Losses/RND Loss"], figures["Policy/RND Bonus"] = self.curiosity.loss, self.curiosity.mean_bonus
        self._loss_sum, self._batches, self._inserted = 0.0, 0, 0
        return figures

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Take another agent's weights, for the target network too."""
        super().set_weights(weights)
        if self.learner is not None:
            self.learner.sync_target()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "weights": self.get_weights(),
            "learner": self.learner.state_dict(),
            "schedule": self.schedule.state_dict(),
            "curiosity": self.curiosity.state_dict() if self.curiosity else None,
            "generators": [rng.bit_generator.state for rng in (self._sampling_rng, self._coin)],
            "owed": self._owed,
            "replay": self.replay.state_dict() if self.hyperparameters.save_replay_buffer else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.learner.load_state_dict(state["learner"])
        super().set_weights(state["weights"])  # second, as the target shares its normalisers and may hold later ones
        self.schedule.load_state_dict(state["schedule"])
        if self.curiosity and state["curiosity"]:
            self.curiosity.load_state_dict(state["curiosity"])
        self._sampling_rng.bit_generator.state, self._coin.bit_generator.state = state["generators"]
        self._owed, self._drawn = state["owed"], []
        if state.get("replay"):
            self.replay.load_state_dict(state["replay"])
        self._start_acting()

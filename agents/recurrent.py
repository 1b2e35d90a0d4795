"""The Q-network with an LSTM."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.batch import Batch
from agents.dense import Array, to_numpy
from agents.grid import ActionGrid
from agents.networks import Prediction, Prepared, QNetwork
from agents.settings import Memory


class RecurrentQNetwork(QNetwork):
    """The first hidden layer feeds an LSTM, with the previous action and perhaps reward. The head sees both."""

    def _build_trunk(self, grid: ActionGrid, settings: Any) -> list[int]:
        network = settings.network_settings
        hidden, width = network.hidden_units, self.layout.dtype["memory"].shape[-1] // 2
        self.previous_reward = settings.hyperparameters.previous_reward
        self.stored_state = settings.hyperparameters.stored_state
        self.n_step = settings.hyperparameters.n_step
        self.columns = grid.width
        self.embed = nn.Linear(self.encoder.width, hidden)
        self.lstm = nn.LSTM(hidden + grid.width + self.previous_reward, width)
        # Forget gates that start open, over spans of 1 to `length` steps, let gradients cross a delay (chrono init).
        length = (network.memory or Memory()).sequence_length
        with torch.no_grad():
            spans = torch.empty(width).uniform_(1, max(length, 2)).log()
            self.lstm.bias_hh_l0[: 2 * width] = torch.cat([-spans, spans])  # type: ignore[index, operator]
        return [width + hidden] + [hidden] * (network.num_layers - 1)

    def _inputs(
        self, sensors: Sequence[Array], actions: np.ndarray, rewards: np.ndarray, train: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The embedding [N, hidden] and the LSTM's input, given the previous actions [N, D] and rewards [N]."""
        previous = np.zeros((len(actions), self.columns + 1), np.float32)
        previous[np.arange(len(actions))[:, None], actions] = 1  # NO_ACTION lands in the last column, replaced next
        previous[:, -1] = rewards
        previous = previous[:, : self.columns + self.previous_reward]
        embedded = self.embed(torch.as_tensor(self._encode(sensors, train), device=self.device)).relu_()
        return embedded, torch.cat([embedded, torch.as_tensor(previous, device=self.device)], dim=1)

    def _frame_inputs(self, frames: np.ndarray, sensors: list[Array], train: bool = False) -> tuple[Tensor, Tensor]:
        """The same [T, B, ...] for frames [T, B] and their prepared sensors."""
        rows = [values.reshape(frames.size, *values.shape[2:]) for values in sensors]
        embedded, inputs = self._inputs(
            rows, frames["action"].reshape(frames.size, -1), frames["reward"].ravel(), train
        )
        return embedded.unflatten(0, frames.shape), inputs.unflatten(0, frames.shape)

    def _unroll(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """inputs [T, B, I] and memory [B, M] -> outputs [T, B, M / 2] and the memory after them."""
        outputs, state = self.lstm(inputs, tuple(half.contiguous() for half in memory[None].chunk(2, dim=2)))
        return outputs, torch.cat(state, dim=2)[0]

    @torch.no_grad()
    def act(
        self, sensors: Sequence[np.ndarray], actions: np.ndarray, rewards: np.ndarray, memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One step: the values [N, A] and the next memory [N, M]."""
        embedded, inputs = self._inputs(self._prepare(sensors), actions, rewards)
        state = torch.as_tensor(memory, device=self.device).chunk(2, dim=1)
        hidden, cell = torch.lstm_cell(inputs, state, *self.lstm.all_weights[0])  # type: ignore[arg-type]
        q = self._run_head(torch.cat([hidden, embedded], dim=1))[-1]
        return to_numpy(q), torch.cat([hidden, cell], dim=1).cpu().numpy()

    @torch.no_grad()
    def _burn_in(self, batch: Batch, sensors: list[Array] | None) -> Tensor:
        """The memory [B, M] before frame 0: the actor's at the start of each history, refreshed along it."""
        history, lengths = batch.history, batch.history_lengths
        assert history is not None and lengths is not None and sensors is not None
        # A short history is padded in front with its first frame, so row 0 always holds the stored state.
        stored = (history if len(history) else batch.frames)[0]["memory"][:, 0]
        memory = torch.tensor(stored * self.stored_state, device=self.device)
        for length in np.unique(lengths[lengths > 0]).tolist():
            columns = np.flatnonzero(lengths == length)
            frames = history[-length:].take(columns, axis=1)
            _, inputs = self._frame_inputs(frames, [values[-length:, columns] for values in sensors])
            memory[columns] = self._unroll(inputs, memory[columns])[1]
        return memory

    @torch.no_grad()
    def _as_if_earlier(
        self, inputs: Tensor, embedded: Tensor, memory: Tensor, last: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """The values [C, A] of the frames `last` [C] of these columns, had each come n steps earlier.

        An LSTM can count, and no step starts at the age of a time limit. Its values there are never trained, and they
        drift upwards until stalling looks best. Going back n steps, not one, discounts that loop by gamma^n.
        """
        places, each = np.maximum(last - self.n_step, 0), np.arange(len(columns))
        moved = inputs[: places.max() + 1, columns]  # [T, C, I], a copy
        moved[places, each] = inputs[last, columns]
        outputs = self._unroll(moved, memory[columns])[0][places, each]
        return to_numpy(self._run_head(torch.cat([outputs, embedded[last, columns]], dim=1))[-1])

    def predict(self, batch: Batch, prepared: Prepared, starts: bool, ends: bool, train: bool = False) -> Prediction:
        assert batch.ends is not None and batch.lengths is not None
        steps, count = batch.returns.shape
        memory = self._burn_in(batch, prepared.history)
        with torch.set_grad_enabled(train):
            embedded, inputs = self._frame_inputs(batch.frames, prepared.frames, train)
            features = torch.cat([self._unroll(inputs, memory)[0], embedded], dim=2).flatten(0, 1)  # [L x B, width]
        q, backpropagate = self._through_head(features)  # [L x B, A]
        q = to_numpy(q)
        by_frame = q.reshape(*batch.frames.shape, -1).copy()
        columns = np.flatnonzero(batch.frames["truncated"][batch.lengths, np.arange(count)])
        if ends and len(columns):
            last = batch.lengths[columns]
            by_frame[last, columns] = self._as_if_earlier(inputs, embedded, memory, last, columns)
        q_t = by_frame[batch.ends, np.arange(count)].reshape(steps * count, -1)
        padding = (0, len(q) - steps * count), (0, 0)
        return Prediction(q[: steps * count], q_t, lambda gradient: backpropagate(np.pad(gradient, padding)))

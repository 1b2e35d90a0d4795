"""The Q-networks: a feed-forward one, and one with an LSTM."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from agents.dense import Dense, to_numpy
from agents.encoders import Encoder
from agents.flat import FlatModule
from agents.frames import FrameLayout
from agents.grid import ActionGrid
from agents.normalizer import Normalizer
from agents.settings import Memory, QSettings
from brains.specs import BrainSpec


@dataclass(slots=True, eq=False)
class Batch:
    """B windows of T steps each. Step t leads from frame t with the action of frame t + 1."""

    frames: np.ndarray  # [L, B]
    returns: np.ndarray  # [T, B] the discounted rewards up to the step's end
    discounts: np.ndarray  # [T, B] the factor on the value of its end
    weights: np.ndarray | None  # [B] importance weights
    # For sequences. A single step ends on frame 1, and has no padding or history.
    ends: np.ndarray | None = None  # [T, B] the frame that each step bootstraps from
    lengths: np.ndarray | None = None  # [B] real steps; the rest is padding
    history: np.ndarray | None = None  # [burn-in, B] the frames before frame 0
    history_lengths: np.ndarray | None = None  # [B] how many of the last ones are real

    def columns(self, share: slice) -> "Batch":
        """Some of the windows of a batch of single steps."""
        weights = None if self.weights is None else self.weights[share]
        return Batch(self.frames[:, share], self.returns[:, share], self.discounts[:, share], weights)


class Prediction(NamedTuple):
    """A network's values for the N = T x B steps of a batch."""

    q_tm1: np.ndarray | None  # [N, A] where each starts
    q_t: np.ndarray | None  # [N, A] where each ends
    backpropagate: Callable[[np.ndarray], None] | None  # takes the loss's gradient by q_tm1


class QNetwork(FlatModule):
    """Sensors -> normalisers -> encoders -> dense layers -> a value for each column of the grid."""

    def __init__(
        self,
        spec: BrainSpec,
        grid: ActionGrid,
        layout: FrameLayout,
        settings: QSettings,
        encoders: Mapping[str | int, Any],
        device: torch.device,
    ) -> None:
        super().__init__()
        self.layout = layout
        vectors = {index: s for index, s in enumerate(spec.sensors) if s.kind == "vector" and s.size}
        normalized = vectors if settings.network_settings.normalize else {}
        self.normalizers = nn.ModuleDict({str(index): Normalizer(s.shape) for index, s in normalized.items()})
        self.encoder = Encoder(spec, encoders)
        dueling = grid.dueling() if settings.hyperparameters.dueling else None
        widths = self._build_trunk(grid, settings)
        self.head = Dense([*widths, grid.width if dueling is None else len(dueling)], dueling)
        self.flatten(device)

    def _build_trunk(self, grid: ActionGrid, settings: Any) -> list[int]:
        """Add what stands between encoder and head. Returns the widths of the head's input and hidden layers."""
        return [self.encoder.width] + [settings.network_settings.hidden_units] * settings.network_settings.num_layers

    def flatten(self, device: torch.device) -> None:
        super().flatten(device)
        # Looking up a submodule takes a microsecond, which the acting loop would feel.
        self._normalizers: list[tuple[int, Any]] = [(int(key), module) for key, module in self.normalizers.items()]
        self._encode, self._run_head, self._back_head = self.encoder.encode, self.head.run, self.head.backpropagate

    def __getstate__(self) -> dict[str, Any]:
        shortcuts = ("_encode", "_run_head", "_back_head")
        return {name: value for name, value in self.__dict__.items() if name not in shortcuts}

    def observe(self, frames: np.ndarray) -> None:
        """Update the normalisers, with both sides if there is a mirror."""
        if self._normalizers:
            if self.layout.reflection:
                frames = np.concatenate([frames, self.layout.mirrored(frames)])
            sensors = self.layout.sensors(frames)
            for index, normalizer in self._normalizers:
                normalizer.update(sensors[index])

    def features(self, sensors: Sequence[np.ndarray], train: bool = False) -> np.ndarray | Tensor:
        """[N, width], under autograd if `train`."""
        if self._normalizers:
            sensors = list(sensors)
            for index, normalizer in self._normalizers:
                sensors[index] = normalizer.standardise(sensors[index])
        return self._encode(sensors, self.device, train)

    def q_values(self, sensors: Sequence[np.ndarray]) -> np.ndarray:  # [N, A]
        return to_numpy(self._run_head(self.features(sensors))[-1])

    def predict(self, batch: Batch, starts: bool, ends: bool, train: bool = False) -> Prediction:
        """The values where the batch's steps start, where they end, or both."""
        sensors = self.layout.sensors(batch.frames)
        q_t = self.q_values([values[1] for values in sensors]) if ends else None
        if not starts:
            return Prediction(None, q_t, None)
        q_tm1, backpropagate = self._through_head(self.features([values[0] for values in sensors], train))
        return Prediction(q_tm1, q_t, backpropagate)

    def _through_head(self, features: np.ndarray | Tensor) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        activations = self._run_head(features)

        def backpropagate(gradient: np.ndarray) -> None:
            if isinstance(features, Tensor) and features.requires_grad:
                self.flat_gradient.zero_()  # autograd adds where the head overwrites
                features.backward(self._back_head(activations, gradient, to_input=True))
            else:
                self._back_head(activations, gradient)

        return to_numpy(activations[-1]), backpropagate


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
        self, sensors: Sequence[np.ndarray], actions: np.ndarray, rewards: np.ndarray, train: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The embedding [N, hidden] and the LSTM's input, given the previous actions [N, D] and rewards [N]."""
        previous = np.zeros((len(actions), self.columns + 1), np.float32)
        previous[np.arange(len(actions))[:, None], actions] = 1  # NO_ACTION lands in the last column, replaced next
        previous[:, -1] = rewards
        previous = previous[:, : self.columns + self.previous_reward]
        embedded = self.embed(torch.as_tensor(self.features(sensors, train), device=self.device)).relu_()
        return embedded, torch.cat([embedded, torch.as_tensor(previous, device=self.device)], dim=1)

    def _frame_inputs(self, frames: np.ndarray, train: bool = False) -> tuple[Tensor, Tensor]:
        flat = frames.reshape(-1)
        embedded, inputs = self._inputs(self.layout.sensors(flat), flat["action"], flat["reward"], train)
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
        embedded, inputs = self._inputs(sensors, actions, rewards)
        state = torch.as_tensor(memory, device=self.device).chunk(2, dim=1)
        hidden, cell = torch.lstm_cell(inputs, state, *self.lstm.all_weights[0])  # type: ignore[arg-type]
        q = self._run_head(torch.cat([hidden, embedded], dim=1))[-1]
        return to_numpy(q), torch.cat([hidden, cell], dim=1).cpu().numpy()

    @torch.no_grad()
    def _burn_in(self, batch: Batch) -> Tensor:
        """The memory [B, M] before frame 0: the actor's at the start of each history, refreshed along it."""
        history, lengths = batch.history, batch.history_lengths
        assert history is not None and lengths is not None
        # A short history is padded in front with its first frame, so row 0 always holds the stored state.
        stored = (history if len(history) else batch.frames)[0]["memory"][:, 0]
        memory = torch.tensor(stored * self.stored_state, device=self.device)
        for length in np.unique(lengths[lengths > 0]).tolist():
            columns = np.flatnonzero(lengths == length)
            _, inputs = self._frame_inputs(history[-length:].take(columns, axis=1))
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

    def predict(self, batch: Batch, starts: bool, ends: bool, train: bool = False) -> Prediction:
        assert batch.ends is not None and batch.lengths is not None
        steps, count = batch.returns.shape
        memory = self._burn_in(batch)
        with torch.set_grad_enabled(train):
            embedded, inputs = self._frame_inputs(batch.frames, train)
            features = torch.cat([self._unroll(inputs, memory)[0], embedded], dim=2).flatten(0, 1)  # [L x B, width]
        q, backpropagate = self._through_head(features)  # [L x B, A]
        by_frame = q.reshape(*batch.frames.shape, -1).copy()
        columns = np.flatnonzero(batch.frames["truncated"][batch.lengths, np.arange(count)])
        if ends and len(columns):
            last = batch.lengths[columns]
            by_frame[last, columns] = self._as_if_earlier(inputs, embedded, memory, last, columns)
        q_t = by_frame[batch.ends, np.arange(count)].reshape(steps * count, -1)
        padding = (0, len(q) - steps * count), (0, 0)
        return Prediction(q[: steps * count], q_t, lambda gradient: backpropagate(np.pad(gradient, padding)))

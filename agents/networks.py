"""The feed-forward Q-network, on which the recurrent one builds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from agents.batch import Batch
from agents.dense import Array, Dense, to_numpy
from agents.encoders import Encoder
from agents.flat import FlatModule
from agents.frames import FrameLayout
from agents.grid import ActionGrid
from agents.normalizer import Normalizer
from agents.settings import QSettings
from brains.specs import BrainSpec


class Prepared(NamedTuple):
    """A batch's sensors, standardised and on the device. The online and the target network share them."""

    frames: list[Array]  # [L, B, *shape] each
    history: list[Array] | None  # [burn-in, B, *shape] each


class Prediction(NamedTuple):
    """A network's values for the N = T x B steps of a batch."""

    q_tm1: Array | None  # [N, A] where each starts
    q_t: Array | None  # [N, A] where each ends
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
        self._in_torch = device.type != "cpu" or not self.encoder.passes_through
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

    def _prepare(self, sensors: Sequence[np.ndarray]) -> list[Array]:
        prepared = list(sensors)
        for index, normalizer in self._normalizers:
            prepared[index] = normalizer.standardise(prepared[index])
        if self._in_torch:  # cameras travel as bytes
            return [torch.tensor(values, device=self.device) for values in prepared]
        return prepared

    def prepare(self, batch: Batch) -> Prepared:
        history = None if batch.history is None else self._prepare(self.layout.sensors(batch.history))
        return Prepared(self._prepare(self.layout.sensors(batch.frames)), history)

    def q_values(self, sensors: Sequence[np.ndarray]) -> np.ndarray:  # [N, A]
        return to_numpy(self._run_head(self._encode(self._prepare(sensors)))[-1])

    def predict(self, batch: Batch, prepared: Prepared, starts: bool, ends: bool, train: bool = False) -> Prediction:
        """The values where the batch's steps start, where they end, or both. They may still be on the device."""
        q_t = self._run_head(self._encode([values[1] for values in prepared.frames]))[-1] if ends else None
        if not starts:
            return Prediction(None, q_t, None)
        q_tm1, backpropagate = self._through_head(self._encode([values[0] for values in prepared.frames], train))
        return Prediction(q_tm1, q_t, backpropagate)

    def _through_head(self, features: Array) -> tuple[Array, Callable[[np.ndarray], None]]:
        activations = self._run_head(features)

        def backpropagate(gradient: np.ndarray) -> None:
            if getattr(features, "requires_grad", False):
                self.flat_gradient.zero_()  # autograd adds where the head overwrites
                features.backward(self._back_head(activations, gradient, to_input=True))
            else:
                self._back_head(activations, gradient)

        return activations[-1], backpropagate

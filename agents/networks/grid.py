"""The columns of a Q-network's output: one for each choice of each branch."""

import numpy as np

from agents.networks.axes import Entry, choices_of
from brains.errors import UserError
from brains.specs import BrainSpec


class ActionGrid:
    """A continuous action becomes one more branch, of `bins` evenly spaced values."""

    def __init__(self, spec: BrainSpec, bins: int) -> None:
        actions = spec.actions
        if not actions.width:
            raise UserError(f"Behaviour {spec.name!r} has no actions to learn. Use --agent {spec.name}=random.")
        self.sizes = [*actions.branches, *[bins] * len(actions.ranges)]  # [D]
        self.width = sum(self.sizes)  # A
        self.starts = np.cumsum([0, *self.sizes[:-1]])  # [D]
        self.spans = [slice(start, start + size) for start, size in zip(self.starts.tolist(), self.sizes, strict=True)]
        choices = [np.arange(size) for size in actions.branches] + [np.linspace(*span, bins) for span in actions.ranges]
        self.values: np.ndarray = np.concatenate(choices).astype(actions.dtype)  # [A] each column's action
        self._lows, self._last = self.values[self.starts], np.array(self.sizes) - 1
        self._scales = self._last / np.maximum(self.values[self.starts + self._last] - self._lows, 1e-30)
        levels = [Entry("level", index, level) for index in range(len(actions.ranges)) for level in range(bins)]
        self.entries = choices_of(actions) + levels  # [A]
        self._free_columns = self.width - sum(actions.branches)

    def columns(self, actions: np.ndarray) -> np.ndarray:
        """The nearest columns [..., D] to actions [..., D]."""
        if self._free_columns:
            actions = np.rint((actions - self._lows) * self._scales).clip(0, self._last)
        return actions.astype(np.int64) + self.starts

    def widen(self, masks: np.ndarray | None) -> np.ndarray | None:
        """An environment's masks [..., discrete choices] as [..., A]. Continuous values are always allowed."""
        if masks is None or not self._free_columns:
            return masks
        return np.concatenate([masks, np.ones((*masks.shape[:-1], self._free_columns), bool)], axis=-1)

    def best(self, q: np.ndarray) -> np.ndarray:
        """The action [N, D] of each branch's highest column, for q [N, A]."""
        if len(self.spans) == 1:
            return self.values.take(q.argmax(axis=1, keepdims=True))
        return self.values.take(np.array([q[:, span].argmax(axis=1) for span in self.spans]).T + self.starts)

    def value_of(self, q: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The mean over branches [N] of q [N, A] for actions [N, D]."""
        values = q[np.arange(len(q))[:, None], self.columns(actions)]
        return values[:, 0] if len(self.spans) == 1 else values.mean(axis=1)

    def one_hot(self, actions: np.ndarray) -> np.ndarray:
        """float32 [..., A] with a 1 in the column of each branch's action."""
        return (self.columns(actions)[..., None] == np.arange(self.width)).any(axis=-2).astype(np.float32)

    def forbid(self, q: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """q [N, A] with minus infinity where the environment's masks are False."""
        allowed = self.widen(masks)
        return q if allowed is None else np.where(allowed, q, np.float32(-np.inf))

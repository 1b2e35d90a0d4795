"""The columns of a Q-network's output: one for each choice of each branch."""

import numpy as np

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
        self._free_columns = self.width - sum(actions.branches)

    def columns(self, actions: np.ndarray) -> np.ndarray:
        """The nearest columns [N, D] to actions [N, D]."""
        nearest = [
            np.abs(actions[:, branch, None] - self.values[span]).argmin(axis=1)
            for branch, span in enumerate(self.spans)
        ]
        return np.array(nearest).T + self.starts

    def widen(self, masks: np.ndarray) -> np.ndarray:
        """An environment's masks [N, discrete choices] as [N, A]. Continuous values are always allowed."""
        if not self._free_columns:
            return masks
        return np.concatenate([masks, np.ones((len(masks), self._free_columns), bool)], axis=1)

    def best(self, q: np.ndarray) -> np.ndarray:
        """Each branch's highest column [N, D], for q [N, A]."""
        if len(self.spans) == 1:
            return q.argmax(axis=1)[:, None]
        return np.array([q[:, span].argmax(axis=1) for span in self.spans]).T + self.starts

    def value_of(self, q: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The mean over branches [N] of q [N, A] at columns [N, D]."""
        values = q[np.arange(len(q))[:, None], columns]
        return values[:, 0] if len(self.spans) == 1 else values.mean(axis=1)

    def dueling(self) -> np.ndarray:
        """The matrix [1 + A, A] that takes (V, advantages) to Q_d = V + A_d - mean(A_d)."""
        centring = np.eye(self.width)
        for span, size in zip(self.spans, self.sizes, strict=True):
            centring[span, span] -= 1 / size
        return np.vstack([np.ones(self.width), centring]).astype(np.float32)


def forbid(q: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """q with minus infinity where `masks` is False."""
    return q if masks is None else np.where(masks, q, np.float32(-np.inf))

"""What the learner is given for one update."""

from dataclasses import dataclass

import numpy as np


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

"""Draws rows in proportion to their weights."""

from itertools import pairwise

import numpy as np

FAN_OUT = 32  # wide and shallow: each level costs a few numpy calls, whatever its width
_ONES = np.ones(FAN_OUT)


class SumTree:
    """Float64 sums that are always made afresh from their children, so that no rounding builds up."""

    def __init__(self, size: int) -> None:
        self._levels = [np.zeros(-(-size // FAN_OUT) * FAN_OUT)]  # the leaves first
        while len(self._levels) < 2 or len(self._levels[-1]) > FAN_OUT**2:
            self._levels.append(np.zeros(-(-len(self._levels[-1]) // FAN_OUT**2) * FAN_OUT))
        self._size = size

    @property
    def weights(self) -> np.ndarray:
        """[size]. Change them through `set`."""
        return self._levels[0][: self._size]

    def set(self, rows: np.ndarray, weights: np.ndarray | float) -> None:
        self._levels[0][rows] = weights
        for children, sums in pairwise(self._levels):
            rows = rows // FAN_OUT
            sums[rows] = children.reshape(-1, FAN_OUT).take(rows, axis=0) @ _ONES

    def set_all(self, weights: np.ndarray) -> None:
        """Set the first len(weights) rows."""
        for start in range(0, len(weights), 4096):
            part = weights[start : start + 4096]
            self.set(start + np.arange(len(part)), part)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Rows [count], one from each equal share of the top level. A row of weight 0 is never drawn."""
        # A fresh number for each level leaves no remainder that rounding could push into an empty row.
        numbers = rng.random((len(self._levels), count))  # below 1, so that each times a sum is below that sum
        sums = np.add.accumulate(self._levels[-1])
        rows = sums.searchsorted((np.arange(count) + numbers[-1]) * (sums[-1] * (1 - 1e-12) / count), side="right")
        for level in range(len(self._levels) - 2, -1, -1):
            sums = np.add.accumulate(self._levels[level].reshape(-1, FAN_OUT).take(rows, axis=0), 1)  # [count, FAN_OUT]
            rows *= FAN_OUT
            rows += (sums > (numbers[level] * sums[:, -1])[:, None]).argmax(1)
        return rows

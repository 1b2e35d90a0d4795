"""Draws rows in proportion to their weights."""

from itertools import pairwise

import numpy as np

FAN_OUT = 32  # wide and shallow: each level costs a few numpy calls, whatever its width
_ONES = np.ones(FAN_OUT)
_RUNNING = np.triu(np.ones((FAN_OUT, FAN_OUT)))
_NEARLY = 1 - 1e-12  # of a total, which its last filled row passes however the sums were rounded


class SumTree:
    """Float64 sums that are always made afresh from their children, so that no rounding builds up."""

    def __init__(self, size: int) -> None:
        self._levels = [_level(size)]  # [groups, FAN_OUT] each, the leaves first
        while len(self._levels) < 2 or len(self._levels[-1]) > FAN_OUT:
            self._levels.append(_level(len(self._levels[-1])))
        self._size = size

    @property
    def weights(self) -> np.ndarray:
        """[size]. Change them through `set`."""
        return self._levels[0].ravel()[: self._size]

    def set(self, rows: np.ndarray, weights: np.ndarray | float) -> None:
        self._levels[0].put(rows, weights)
        for children, sums in pairwise(self._levels):
            rows = rows // FAN_OUT
            sums.put(rows, children.take(rows, axis=0).dot(_ONES))

    def set_all(self, weights: np.ndarray) -> None:
        """Set the first len(weights) rows."""
        for start in range(0, len(weights), 4096):
            part = weights[start : start + 4096]
            self.set(start + np.arange(len(part)), part)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Rows [count], one from each equal share of the top level. A row of weight 0 is never drawn."""
        # A fresh number for each level leaves no remainder that rounding could push into an empty row.
        numbers = rng.random((len(self._levels), count)) * _NEARLY
        sums = np.add.accumulate(self._levels[-1].ravel())
        rows = sums.searchsorted((np.arange(count) + numbers[-1]) * (sums[-1] * _NEARLY / count), side="right")
        for level in range(len(self._levels) - 2, -1, -1):
            weights = self._levels[level].take(rows, axis=0)  # [count, FAN_OUT]
            sums = weights.dot(_RUNNING)  # twice as quick as a cumsum, but each column may round in its own way
            rows *= FAN_OUT
            rows += ((sums > (numbers[level] * sums[:, -1])[:, None]) & (weights > 0)).argmax(1)
        return rows


def _level(size: int) -> np.ndarray:
    return np.zeros((-(-size // FAN_OUT), FAN_OUT))

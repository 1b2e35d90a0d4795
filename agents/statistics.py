"""What a Q-learning agent logs about its own play."""

from collections.abc import Hashable

import numpy as np

from agents.grid import ActionGrid
from agents.recorder import Piece


class Statistics:
    """How often each action is taken, and the Q-values of those actions beside the returns that followed."""

    def __init__(self, grid: ActionGrid, gamma: float) -> None:
        self._grid = grid
        self._gamma = gamma
        self._counts = np.zeros(grid.width, np.int64)
        self._open: dict[Hashable, tuple[float, float]] = {}  # by stream, its life's sums of Q-values and of returns
        self._steps, self._q, self._returns = 0, 0.0, 0.0  # of the lives that have ended
        self._largest_reward = 0.0

    def add(self, stream: Hashable, piece: Piece, rewards: np.ndarray) -> None:
        """rewards [K] are those that the agent learns from."""
        gamma, first = self._gamma, int(piece.position == 0)
        self._counts += np.bincount(piece.frames["action"][first:].ravel(), minlength=len(self._counts))
        self._largest_reward = max(self._largest_reward, float(np.abs(rewards).max()))
        # The reward of step k is part of k returns, so it counts 1 + gamma + ... + gamma^(k - 1) times in their sum.
        ages = np.arange(piece.position, piece.position + len(rewards))
        shares = ages if gamma == 1 else (1 - gamma**ages) / (1 - gamma)
        q, returns = (0.0, 0.0) if first else self._open.get(stream, (0.0, 0.0))
        q, returns = q + float(piece.q_taken[first:].sum()), returns + float(shares @ rewards)
        if not piece.ends:
            self._open[stream] = q, returns
            return
        if not piece.frames["terminal"][-1]:  # what a time limit hides can only be estimated
            returns += gamma * float(shares[-1] * piece.q_taken[-1])
        self._steps, self._q, self._returns = self._steps + int(ages[-1]), self._q + q, self._returns + returns

    def take(self, bounded: bool) -> dict[str, float]:
        """The figures since the last call. Q-values are `bounded` by the rewards unless a bonus adds to them."""
        figures: dict[str, float] = {}
        if self._counts.any():
            for branch, span in enumerate(self._grid.spans):
                shares = self._counts[span] / self._counts[span].sum()
                figures |= {f"Actions/Branch {branch}/{choice}": float(share) for choice, share in enumerate(shares)}
        if self._steps:
            figures["Policy/Q Value"] = self._q / self._steps
            figures["Policy/Realised Return"] = self._returns / self._steps
            if bounded and self._gamma < 1:
                figures["Policy/Q Bound"] = self._largest_reward / (1 - self._gamma)
        self._counts[:] = 0
        self._steps, self._q, self._returns = 0, 0.0, 0.0
        return figures

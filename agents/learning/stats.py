"""What an agent logs about its own play and learning."""

from collections.abc import Hashable, Sequence

import numpy as np

from agents.networks.grid import ActionGrid
from agents.replay.windows import Windows
from agents.replay.writer import Chunk
from brains.specs import BrainSpec


class Stats:
    """How often each action is taken, and the Q-values of those actions beside the returns that followed."""

    def __init__(self, spec: BrainSpec, bins: int, windows: Windows) -> None:
        self._grid = grid = ActionGrid(spec, bins)
        self._names = [f"Branch {index}" for index in range(len(spec.actions.branches))]
        self._names += [f"Continuous {index}" for index in range(len(spec.actions.ranges))]
        self._windows, self.gamma = windows, windows.gamma
        self._counts = np.zeros(grid.width, np.int64)
        self._open: dict[Hashable, np.ndarray] = {}  # by stream, its episode's sums of Q-values, returns and rewards
        self._steps, self._q, self._returns = 0, 0.0, 0.0  # of the episodes that have ended
        self._sampled: list[float] = []  # mean values of batches, for a policy that has no estimates
        self._estimated = False
        self._loss, self._batches, self._samples, self._inserted = 0.0, 0, 0, 0

    def add_loss(self, loss: float, samples: int) -> None:
        self._loss += loss
        self._samples += samples
        self._batches += 1

    def add_value(self, value: float) -> None:
        self._sampled = [*self._sampled[-99:], value]

    def add_inserted(self, items: int) -> None:
        self._inserted += items

    def add_chunks(self, chunks: Sequence[Chunk], source: Hashable, of_teams: bool) -> None:
        """Actions are those of single agents. Returns are those of teams, where teams are learned from."""
        for chunk in chunks:
            if chunk.members is None:
                self._add_actions(chunk)
            if (chunk.members is not None) == of_teams:
                self._add_returns((source, chunk.slot), chunk, self._windows.rewards(chunk.frames["reward"]))

    def _add_actions(self, chunk: Chunk) -> None:
        columns = self._grid.columns(chunk.frames["action"][int(chunk.position == 0) :])
        self._counts += np.bincount(columns.ravel(), minlength=len(self._counts))

    def _add_returns(self, stream: Hashable, chunk: Chunk, rewards: np.ndarray) -> None:
        """rewards [K] are those that the agent learns from."""
        gamma, first = self.gamma, int(chunk.position == 0)
        estimates = np.zeros(len(rewards)) if chunk.estimates is None else chunk.estimates
        self._estimated = chunk.estimates is not None
        # The reward of step k is part of k returns, so it counts 1 + gamma + ... + gamma^(k - 1) times in their sum.
        ages = np.arange(chunk.position, chunk.position + len(rewards))
        shares = ages if gamma == 1 else (1 - gamma**ages) / (1 - gamma)
        sums = np.array([estimates[first:].sum(), shares @ rewards, rewards.sum()])
        q, returns, total = sums = sums + (0 if first else self._open.get(stream, 0))
        if not chunk.ends:
            self._open[stream] = sums
            return
        # What a time limit hides is assumed to give the episode's mean reward. The network must not affect this metric.
        if gamma < 1 and not chunk.frames["terminal"][-1]:
            returns += gamma * shares[-1] * total / max(ages[-1], 1) / (1 - gamma)
        self._steps, self._q, self._returns = self._steps + int(ages[-1]), self._q + q, self._returns + returns

    def take(self, limits: tuple[float, float] | None) -> dict[str, float]:
        """The metrics since the last call. `limits` are the values that the rewards allow."""
        metrics: dict[str, float] = {}
        if self._counts.any():
            for name, span in zip(self._names, self._grid.spans, strict=True):
                shares = self._counts[span] / self._counts[span].sum()
                metrics |= {f"Actions/{name}/{choice}": float(share) for choice, share in enumerate(shares)}
        if self._steps:
            if self._estimated or self._sampled:
                metrics["Policy/Q Value"] = float(self._q / self._steps if self._estimated else np.mean(self._sampled))
            metrics["Policy/Realised Return"] = float(self._returns / self._steps)
            if limits and self.gamma < 1:
                metrics["Policy/Q Bound"] = max(-limits[0], limits[1])
        if self._batches:
            metrics["Losses/Value Loss"] = self._loss / self._batches
            if self._inserted:
                metrics["Replay/Samples Per Insert"] = self._samples / self._inserted
        self._sampled = self._sampled[-1:]
        self._counts[:], self._loss, self._batches, self._samples, self._inserted = 0, 0.0, 0, 0, 0
        self._steps, self._q, self._returns = 0, 0.0, 0.0
        return metrics

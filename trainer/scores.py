"""The scores of a run's rounds. A round is one episode for each agent."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from brains.errors import UserError


def format_score(value: float | None) -> str:
    """A score as the terminal and the report show it."""
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


class Scores:
    def __init__(self, window_size: int = 100, scores: Iterable[float] = ()) -> None:
        if window_size < 1:
            raise UserError(f"The sliding window must hold at least one episode, not {window_size}.")
        self.window_size = window_size
        self.scores = [float(score) for score in scores]

    def add(self, score: float) -> None:
        self.scores.append(float(score))

    def get_mean_sliding_scores(self) -> float:
        """The mean of the last `window_size` scores, or NaN before the first."""
        window = self.scores[-self.window_size :]
        return sum(window) / len(window) if window else float("nan")

    @property
    def full(self) -> bool:
        return len(self.scores) >= self.window_size

    def __len__(self) -> int:
        return len(self.scores)

    def save_plot(self, path: str | Path, title: str = "") -> Path:
        """Draw the scores and their sliding mean, in the format that the file's ending names."""
        from matplotlib.figure import Figure

        episodes = np.arange(1, len(self) + 1)
        sums, starts = np.cumsum([0, *self.scores]), np.maximum(episodes - self.window_size, 0)
        dot = "o" if len(self) == 1 else ""  # which no line would show
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        axes.plot(episodes, self.scores, color="C0", alpha=0.3, linewidth=0.8, marker=dot, label="episode")
        axes.plot(episodes, (sums[1:] - sums[starts]) / (episodes - starts), label=f"mean of {self.window_size}")
        axes.set(xlabel="Episodes for each agent", ylabel="Score")
        axes.set_title(title, parse_math=False)
        axes.legend()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=120)
        return Path(path)

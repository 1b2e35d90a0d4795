"""Trains three short runs and draws the guide's pictures from them: python docs/make_pictures.py RESULTS_DIR

A run that the folder already has is not trained again. Run this from the repository's root.
"""

import subprocess
import sys
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trainer.report.runs import series
from trainer.storage.metrics import SCORE, read_rows

IMAGES = Path(__file__).with_name("img")
RUNS = {
    "ball": "--steps 18000 --set summary_freq=500 --env python:benchmarks.scenes:make --env-args scene=3DBall seed=0",
    "dqn": "--steps 8000 --set summary_freq=400 --env builtin:memory --agent dqn",
    "r2d2": "--steps 8000 --set summary_freq=400 --env builtin:memory --agent r2d2",
}


def plot(axes: Axes, results: Path, run: str, tag: str, title: str, label: str = "") -> None:
    if not (results / run).exists():
        place = ["--results-dir", str(results), "--run-id", run]
        subprocess.run([sys.executable, "-m", "cli", "train", *place, *RUNS[run].split()], check=True)
    axes.plot(*series(read_rows(results / run / "metrics.jsonl"), tag), label=label)
    axes.set(title=title, xlabel="steps")
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=5)


def main(results: Path) -> None:
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    score, exploration = figure.subplots(1, 2)
    plot(score, results, "ball", SCORE, "Score")
    plot(exploration, results, "ball", "Policy/Epsilon", "Share of random actions")
    figure.savefig(IMAGES / "score.png", dpi=90)

    figure = Figure(figsize=(5.5, 2.8), layout="constrained")
    score = figure.subplots()
    plot(score, results, "r2d2", SCORE, "Score", "with a memory (R2D2)")
    plot(score, results, "dqn", SCORE, "Score", "without (DQN)")
    score.legend(frameon=False)
    figure.savefig(IMAGES / "memory.png", dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

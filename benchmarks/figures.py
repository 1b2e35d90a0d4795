"""Draws the docs' curves from the results, and prints the tables of docs/benchmarks.md."""

from collections import defaultdict
from itertools import product
from statistics import median

import numpy as np
from matplotlib.figure import Figure

from benchmarks.cartpole_speed import STEPS
from benchmarks.classic import CLASSIC
from benchmarks.defaults import LONG
from benchmarks.harness import ROOT, load

POND_SCORES = (10, 11)


def grouped(rows: list[dict], *keys: str) -> dict:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row.get(key) for key in keys)].append(row)
    return groups


def spread(values: list[float], form: str = ".2f") -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def draw(name: str, panels: dict[str, dict[str, list]]) -> None:
    """By panel and label, each seed's [step, score] pairs. Shows their median, and the band of all."""
    figure = Figure(figsize=(max(3.2 * len(panels), 5.5), 3), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for label, curves in lines.items():
            if curves:
                steps = np.linspace(max(curve[0][0] for curve in curves), min(curve[-1][0] for curve in curves), 60)
                scores = np.array([np.interp(steps, *zip(*curve, strict=True)) for curve in curves])
                axes.plot(steps / 1000, np.median(scores, axis=0), label=label)
                axes.fill_between(steps / 1000, scores.min(axis=0), scores.max(axis=0), alpha=0.2, linewidth=0)
        axes.set(title=title, xlabel="thousand steps")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower right")
    figure.axes[0].set_ylabel("training score")
    figure.savefig(ROOT / "docs" / "img" / f"{name}.png", dpi=90)


def curves(rows: list[dict], brain: str | None = None) -> list:
    return [row["curve"][brain or next(iter(row["curve"]))] for row in rows]


def steps_to(score: float, curve: list) -> float:
    """When the mean of three summaries in a row first reaches the score."""
    steps, scores = zip(*curve, strict=True)
    reached = np.flatnonzero(np.convolve(scores, np.ones(3) / 3, "valid") >= score)
    return steps[reached[0] + 2] if len(reached) else float("inf")


def learning() -> None:
    claims = defaultdict(list, {name: rows for (name,), rows in grouped(load("learning"), "name").items()})
    for name, rows in claims.items():
        scores = ", ".join(f"{brain} {spread([row['brains'][brain] for row in rows])}" for brain in rows[0]["brains"])
        print(f"| {name} | {len(rows)} | {scores} |")
    for score, name in product(POND_SCORES, ("pond, mirrored", "pond, plain")):
        print(name, f"steps to {score}:", sorted(steps_to(score, curve) for curve in curves(claims[name], "Fish")))


def defaults() -> None:
    untuned = grouped([row for row in load("defaults") if row["trial"] == "defaults:untuned"], "task")
    for name, agent, tasks in ("classic", "DQN", CLASSIC), ("sac", "SAC", LONG):
        draw(name, {task: {f"{agent}, untuned": curves(untuned[task,])} for task in tasks if (task,) in untuned})
    for key, rows in grouped(load("defaults") + load("classic"), "trial", "task", "name").items():
        print(f"| {key} | {len(rows)} | {spread([row['score'] for row in rows])} |")


def speed() -> None:
    rows = load("speed")
    for work, runs in grouped([row for row in rows if "envs" in row], "envs", "width", "extras").items():
        ours, peer = runs[::2], runs[1::2]
        rates = [STEPS / median(row["cpu"] for row in side) for side in (ours, peer)]
        ratios = spread([theirs["cpu"] / own["cpu"] for own, theirs in zip(ours, peer, strict=True)], ".2f")
        print(f"| {work} | {peer[0]['trial']} | {rates[0]:,.0f} | {rates[1]:,.0f} | {ratios} |")
    print(*(row for row in rows if "envs" not in row), *load("scaling"), *load("survival"), sep="\n")


def main() -> None:
    learning()
    defaults()
    speed()

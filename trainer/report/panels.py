"""Which charts a brain gets, and what each means."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainer.report import charts
from trainer.report.charts import Curve, color
from trainer.report.runs import SeedGroup, action_shares, series
from trainer.storage.metrics import GREEDY_SCORE, LESSON, SCORE, UNFINISHED

MAX_OTHER_PANELS = 40
MAX_CHOICES = 32  # of a branch, that get a layer of their own
_PARAMETER = "Environment/Parameter/"
# By the kind of an action's tags, its chart's title and meaning.
_ACTIONS = {
    "Branch": ("Actions, branch", "How often each choice was made, from the bottom up."),
    "Continuous": ("Continuous action", "How often it fell into each part of its range, from the low end up."),
}


class Key(NamedTuple):
    """An entry of a legend."""

    label: str
    color: str
    dashed: bool = False


@dataclass(frozen=True)
class Panel:
    title: str
    meaning: str
    svg: str
    legend: Sequence[Key] = ()


# A title, what to read from it, and its tags with their labels. A second tag is dashed.
_Chart = tuple[str, str, dict[str, str]]
_MAIN: list[_Chart] = [
    (
        "Score",
        "The game's reward over one episode.",
        {SCORE: "training", GREEDY_SCORE: "greedy evaluation"},
    ),
    ("Episode length", "Decisions in one episode.", {"Environment/Episode Length": ""}),
    ("Loss", "It need not fall, as the targets move, but it should stay bounded.", {"Losses/Value Loss": ""}),
    (
        "Q-values against realised returns",
        "What it expected of its actions, and what followed. They should draw together as exploration ends.",
        {"Policy/Q Value": "Q-value", "Policy/Realised Return": "realised return"},
    ),
    ("Exploration", "The chance of a random action.", {"Policy/Epsilon": ""}),
    ("Elo", "Its rating against its past selves.", {"Self-play/ELO": ""}),
    ("Speed", "Steps per second.", {"Speed/Steps Per Second": ""}),
]
_MORE: list[_Chart] = [
    ("Learning reward", "An episode's reward after the wrappers.", {"Environment/Learning Reward": ""}),
    ("Rewarded steps", "The share of steps whose reward was not 0.", {"Environment/Rewarded Steps": ""}),
    ("Cut episodes", "The share of episodes that were cut short.", {"Environment/Cut Lives": ""}),
    ("Unfinished episodes", "Long ones that were still running, and so are not in the score.", {UNFINISHED: ""}),
    ("Q bound", "The largest Q-value, in size, that the rewards so far allow.", {"Policy/Q Bound": ""}),
    ("Learning rate", "Adam's step size.", {"Policy/Learning Rate": ""}),
    ("Curiosity bonus", "What RND adds to a step's reward.", {"Policy/RND Bonus": ""}),
    ("Curiosity loss", "It falls as states become familiar.", {"Losses/RND Loss": ""}),
    ("Replay", "Steps in the replay buffer.", {"Replay/Frames": ""}),
    ("Samples per insert", "How often an item is trained on.", {"Replay/Samples Per Insert": ""}),
    ("Updates", "Gradient steps.", {"Replay/Updates": ""}),
]


def main_panels(groups: Sequence[SeedGroup], brain: str) -> list[Panel]:
    lessons = [
        (f"Lesson of {tag.removeprefix(LESSON)}", "Counted from 0.", {tag: ""})
        for tag in _tags(groups, brain)
        if tag.startswith(LESSON)
    ]
    return [
        *_curves(groups, brain, _MAIN + lessons),
        *(panel for kind in _ACTIONS for panel in _actions(groups, brain, kind)),
    ]


def more_panels(groups: Sequence[SeedGroup], brain: str) -> tuple[list[Panel], list[str]]:
    """The panels for a closer look, with the game's own stats, and the tags for which there was no room."""
    known = {tag for _, _, tags in _MAIN + _MORE for tag in tags}
    drawn = LESSON, *(f"Actions/{kind} " for kind in _ACTIONS)
    others = [tag for tag in _tags(groups, brain) if not (tag in known or tag.startswith(drawn))]
    wanted = [
        (f"Parameter {tag.removeprefix(_PARAMETER)}", "As sent to the game.", {tag: ""})
        if tag.startswith(_PARAMETER)
        else (tag, "Reported by the game or the agent.", {tag: ""})
        for tag in others[:MAX_OTHER_PANELS]
    ]
    return list(_curves(groups, brain, _MORE + wanted)), others[MAX_OTHER_PANELS:]


def _tags(groups: Sequence[SeedGroup], brain: str) -> list[str]:
    return sorted({tag for group in groups for rows in group.rows(brain) for row in rows for tag in row["values"]})


def _curves(groups: Sequence[SeedGroup], brain: str, wanted: list[_Chart]) -> Iterator[Panel]:
    for title, meaning, tags in wanted:
        curves, legend = [], {}
        for index, group in enumerate(groups):
            for position, (tag, label) in enumerate(tags.items()):
                seeds = [seed for rows in group.rows(brain) if len((seed := series(rows, tag))[0])]
                if seeds:
                    # With one config, colour is free to tell the tags apart.
                    shade = color(index if len(groups) > 1 else position)
                    curves.append(Curve(seeds, shade, dashed=position > 0))
                    legend[position] = Key(label, "#555555" if len(groups) > 1 else shade, dashed=position > 0)
        if curves:
            svg = charts.lines(curves, stairs=next(iter(tags)).startswith(LESSON))
            yield Panel(title, meaning, svg, [key for _, key in sorted(legend.items()) if key.label])


def _actions(groups: Sequence[SeedGroup], brain: str, kind: str) -> Iterator[Panel]:
    for group in groups:
        runs = [action_shares(rows, kind) for rows in group.rows(brain)]
        for branch in sorted({branch for run in runs for branch in run}):
            seeds = [run[branch] for run in runs if branch in run]
            unused = [(steps, np.zeros_like(steps)) for steps, _ in (next(iter(seed.values())) for seed in seeds)]
            shares = {
                choice: [seed.get(choice, zeros) for seed, zeros in zip(seeds, unused, strict=True)]
                for choice in sorted({choice for seed in seeds for choice in seed})
            }
            rare = sorted(shares, key=lambda choice: -sum(own.sum() for _, own in shares[choice]))[MAX_CHOICES:]
            folded = list(zip(*map(shares.pop, rare), strict=True))  # for each seed, the series of the rare ones
            labels = {choice: str(choice) if kind == "Branch" else _part(choice, max(shares)) for choice in shares}
            layers = {labels[choice]: Curve(own, color(choice)) for choice, own in shares.items()}
            if folded:
                layers["others"] = Curve([(own[0][0], np.sum(own, axis=0)[1]) for own in folded], "#dddddd")
            title, meaning = _ACTIONS[kind]
            meaning += " The mean of the seeds." if len(seeds) > 1 else ""
            title += f" {branch}" + (f": {group.name}" if len(groups) > 1 else "")
            legend = [Key(choice, layer.color) for choice, layer in layers.items()]
            yield Panel(title, meaning, charts.stack(list(layers.values())), legend)


def _part(place: int, last: int) -> str:
    """Where a bin lies in a continuous action's range."""
    return "low end" if not place else "high end" if place == last else f"{place / last:.0%} up"

"""Which charts a brain gets, and what each means."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainer.bottleneck import GAME_SHARE, HELD_SHARE, LEARNING_SHARE
from trainer.report import charts
from trainer.report.charts import SPAN_COLOR, Curve, Marks, color
from trainer.report.runs import CHANGES, Row, SeedGroup, action_shares, changes, series
from trainer.storage.metrics import GREEDY_SCORE, LESSON, SCORE, UNFINISHED

MAX_OTHER_PANELS = 40
MAX_CHOICES = 32  # of a branch, that get a layer of their own
_PARAMETER = "Environment/Parameter/"
_TEACHER_SHARE, _IMITATION = "Teaching/Teacher Share", "Teaching/Imitation"
_CHANGE_COLORS = dict(zip(CHANGES.values(), ("#b2182b", "#222222"), strict=True))
_LESSON_MEANING = "The lesson of the curriculum, counted from 0. The score often drops as a harder one starts."
# By the kind of an action's tags, its chart's title and meaning.
_ACTIONS = {
    "Branch": ("Actions, branch", "How often the agents made each choice of this discrete branch, random ones too."),
    "Continuous": (
        "Continuous action",
        "How often its value lay in each part of its range, the lowest at the bottom.",
    ),
}


class Key(NamedTuple):
    """An entry of a legend."""

    label: str
    color: str
    style: str = "solid"  # of its line, or "mark" or "span" for what is drawn behind the curves


@dataclass(frozen=True)
class Panel:
    title: str
    meaning: str
    svg: str
    legend: Sequence[Key] = ()


class _Chart(NamedTuple):
    title: str
    meaning: str  # what to read from it, for someone who knows Unity and no reinforcement learning
    tags: dict[str, str]  # with their labels, in the order of _STYLES
    shares: bool = False


_STYLES = "solid", "dashed", "dotted"
_MAIN = [
    _Chart(
        "Score",
        "All the rewards of one episode, added up. It should rise. Training mixes in random actions, so the exported "
        "model often scores more.",
        {SCORE: "training", GREEDY_SCORE: "evaluation, without random actions", "Teaching/Teacher Score": "teacher"},
    ),
    _Chart(
        "Episode length",
        "An agent's decisions in one episode. A flat line usually means that Max Step ends every episode.",
        {"Environment/Episode Length": ""},
    ),
    _Chart(
        "Expected and received reward",
        "The reward that the network expected after its actions (the Q-value), and what then came. The two should "
        "draw together as the random actions end.",
        {"Policy/Q Value": "expected", "Policy/Realised Return": "received"},
    ),
    _Chart(
        "Loss",
        "How far off the network's expectations are. It may rise while the score does. Only endless growth is bad.",
        {"Losses/Value Loss": ""},
    ),
    _Chart(
        "Exploration",
        "The share of actions that are random, so that the agents try new things.",
        {"Policy/Epsilon": ""},
        shares=True,
    ),
    _Chart(
        "Teaching",
        "How much of the play is the pretrained model's, and how often the new network would choose as it does.",
        {_TEACHER_SHARE: "played by the teacher", "Teaching/Agreement": "agreement"},
        shares=True,
    ),
    _Chart(
        "Elo",
        "Its rating against earlier versions of itself. In self-play, this shows progress where the score cannot.",
        {"Self-play/ELO": ""},
    ),
    _Chart(
        "Action change",
        "How far a continuous action, from -1 to 1, moves between two decisions. A high value looks like jitter in "
        "the game, and hyperparameters.action_smoothing lowers it.",
        {"Policy/Action Change": ""},
    ),
    _Chart("Speed", "Steps per second, of all behaviours together.", {"Speed/Steps Per Second": ""}),
    _Chart(
        "Where the time goes",
        "The larger share sets the speed. The rest goes into choosing actions and saving.",
        {GAME_SHARE: "waiting for the game", LEARNING_SHARE: "learning"},
        shares=True,
    ),
]
_MORE = [
    _Chart(
        "Learning reward",
        "An episode's rewards as the network learns from them. Only env_wrappers make this differ from the score.",
        {"Environment/Learning Reward": ""},
    ),
    _Chart(
        "Rewarded steps", "The share of steps with a reward other than 0.", {"Environment/Rewarded Steps": ""}, True
    ),
    _Chart(
        "Cut episodes",
        "The share of episodes that the trainer stopped before the game did, as at --max-t.",
        {"Environment/Cut Lives": ""},
        shares=True,
    ),
    _Chart("Unfinished episodes", "Long ones that were still running, and so are not in the score.", {UNFINISHED: ""}),
    _Chart(
        "Q bound",
        "The most that the network could rightly expect, given the rewards so far.",
        {"Policy/Q Bound": ""},
    ),
    _Chart("Learning rate", "How far one update moves the network.", {"Policy/Learning Rate": ""}),
    _Chart("Curiosity bonus", "The extra reward for seeing something new.", {"Policy/RND Bonus": ""}),
    _Chart("Curiosity loss", "It falls as the game becomes familiar.", {"Losses/RND Loss": ""}),
    _Chart("Imitation", "How hard the network is pulled towards the teacher's choices.", {_IMITATION: ""}, True),
    _Chart("Replay buffer", "The stored steps that the network learns from.", {"Replay/Frames": ""}),
    _Chart("Replay ratio", "How often each stored step is learned from.", {"Replay/Samples Per Insert": ""}),
    _Chart("Updates", "How often the network has been adjusted.", {"Replay/Updates": ""}),
    _Chart(
        "Game waiting", "The share of the time in which the game stood still for the trainer.", {HELD_SHARE: ""}, True
    ),
]


def main_panels(groups: Sequence[SeedGroup], brain: str) -> list[Panel]:
    lessons = [
        _Chart(f"Lesson of {tag.removeprefix(LESSON)}", _LESSON_MEANING, {tag: ""})
        for tag in _tags(groups, brain)
        if tag.startswith(LESSON)
    ]
    return [
        *_curves(groups, brain, _MAIN + lessons),
        *(panel for kind in _ACTIONS for panel in _actions(groups, brain, kind)),
    ]


def more_panels(groups: Sequence[SeedGroup], brain: str) -> tuple[list[Panel], list[str]]:
    """The panels for a closer look, with the game's own stats, and the tags for which there was no room."""
    known = {tag for chart in _MAIN + _MORE for tag in chart.tags} | CHANGES.keys()
    drawn = LESSON, *(f"Actions/{kind} " for kind in _ACTIONS)
    others = [tag for tag in _tags(groups, brain) if not (tag in known or tag.startswith(drawn))]
    wanted = [
        _Chart(
            f"Parameter {tag.removeprefix(_PARAMETER)}", "The environment parameter, as sent to the game.", {tag: ""}
        )
        if tag.startswith(_PARAMETER)
        else _Chart(tag, "Reported by the game's StatsRecorder, or by the algorithm.", {tag: ""})
        for tag in others[:MAX_OTHER_PANELS]
    ]
    return list(_curves(groups, brain, _MORE + wanted)), others[MAX_OTHER_PANELS:]


def marks_of(groups: Sequence[SeedGroup], brain: str) -> tuple[Marks, list[Key]]:
    """Where the game changed and while a teacher taught, in any of the runs, and the legend for that."""
    runs = [rows for group in groups for rows in group.rows(brain)]
    changed = sorted({change for rows in runs for change in changes(rows)})
    spans = [span for rows in runs for span in _taught(rows)]
    legend = [
        Key(f"{what} at step {', '.join(steps)}", shade, "mark")
        for what, shade in _CHANGE_COLORS.items()
        if (steps := [f"{step:,}" for step, its in changed if its == what])
    ]
    if spans:
        legend.append(
            Key(f"a pretrained model taught it until step {max(end for _, end in spans):,}", SPAN_COLOR, "span")
        )
    return Marks([(step, _CHANGE_COLORS[what]) for step, what in changed], spans), legend


def _taught(rows: Sequence[Row]) -> list[tuple[int, int]]:
    """A summary covers the steps since the row before it."""
    spans: list[tuple[int, int]] = []
    for start, row in zip([0, *(row["step"] for row in rows)], rows, strict=False):
        if row["values"].keys() & {_TEACHER_SHARE, _IMITATION}:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, row["step"]))
    return spans


def _tags(groups: Sequence[SeedGroup], brain: str) -> list[str]:
    return sorted({tag for group in groups for rows in group.rows(brain) for row in rows for tag in row["values"]})


def _curves(groups: Sequence[SeedGroup], brain: str, wanted: list[_Chart]) -> Iterator[Panel]:
    marks = marks_of(groups, brain)[0]
    for title, meaning, tags, shares in wanted:
        curves, legend = [], {}
        for index, group in enumerate(groups):
            for position, (tag, label) in enumerate(tags.items()):
                seeds = [seed for rows in group.rows(brain) if len((seed := series(rows, tag))[0])]
                if seeds:
                    # With one config, colour is free to tell the tags apart.
                    shade = color(index if len(groups) > 1 else position)
                    curves.append(Curve(seeds, shade, _STYLES[position]))
                    legend[position] = Key(label, "#555555" if len(groups) > 1 else shade, _STYLES[position])
        if curves:
            svg = charts.lines(curves, marks, next(iter(tags)).startswith(LESSON), shares)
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
            yield Panel(title, meaning, charts.stack(list(layers.values()), marks_of([group], brain)[0]), legend)


def _part(place: int, last: int) -> str:
    """Where a bin lies in a continuous action's range."""
    return "low end" if not place else "high end" if place == last else f"{place / last:.0%} up"

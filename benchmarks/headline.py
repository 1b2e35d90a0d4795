"""python -m benchmarks.headline [SCENE ...]: seconds from the command to the mark, beside mlagents-learn.

A short race of ours is run whole on each seed, and the median counts. A long one, and each of the peer's, is worked out
from its stored steps to the mark and from a stretch of training that is timed now. It wants two cores to itself, and
draws docs/img/race.png.
"""

import math
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from benchmarks.harness import PEER, ROOT, TRAINER, load, need
from benchmarks.scenes import SCENES
from benchmarks.scenes.race import unity_behavior, write_config
from benchmarks.scenes.suite import SEEDS
from benchmarks.scenes.timing import PACE, stretch

SKIP, STEPS = 2000, 2000  # learned from: before a timed stretch, and at least in it
SHORT = 20  # seconds, up to which a race of ours is run whole
COLORS = {"ours": "#1f6fb2", "mlagents-learn": "#d9822b"}


def sides(scene: str) -> int:
    """The player's steps for each that a trainer counts. In self-play, it counts only those of the learning team."""
    return len(set(SCENES[scene].teams))


def timed(scene: str, trainer: str, pace: float | None) -> dict:
    """A stretch with Unity's config.

    The peer updates only when its buffer is full, and an agent's steps reach that up to `time_horizon` steps late. So
    its stretch begins after that delay, and is of whole buffers: several where they are small.
    """
    kind, skip, steps = SCENES[scene], SKIP, STEPS
    if trainer != "ours":
        behavior = unity_behavior(kind)
        buffer = behavior["hyperparameters"]["buffer_size"]
        skip = max(SKIP, kind.arenas * kind.teams.count(0) * (behavior["time_horizon"] + 1))
        steps = buffer * (1 if buffer > 10_000 else max(4, math.ceil(STEPS / buffer)))
    with tempfile.TemporaryDirectory() as folder:
        config = write_config(Path(folder, "config.yaml"), kind, True, {})
        command = [*([*TRAINER, "train"] if trainer == "ours" else PEER), *config]
        return stretch(command, scene, skip * sides(scene), steps * sides(scene), pace)


def held_to(pace: float, timing: dict) -> dict:
    """The peer and its one player take turns, so a slower player adds just its own time."""
    extra = max(1 / pace - timing["wall"] * (1 - timing["waits"]), 0)
    return timing | {"start": timing["start"] + timing["skipped"] * extra, "wall": timing["wall"] + extra}


def seconds_for(steps: int, timing: dict) -> float:
    skipped = timing["skipped"]
    if steps < skipped:
        return timing["first_step"] + (timing["start"] - timing["first_step"]) * steps / skipped
    return timing["start"] + (steps - skipped) * timing["wall"]


def stored_race(scene: str, trainer: str) -> dict | None:
    """Of the newest races with Unity's config and nothing else, the median one."""
    rows = load("scenes" if trainer == "ours" else "scenes_peer")
    rows = [row for row in rows if (row["scene"], row.get("config")) == (scene, "unity") and row["curve"]]
    rows = [row for row in rows if not (row.get("flags") or row.get("mirror"))]
    if not rows:
        return None
    newest = [row for row in rows if row["commit"] == rows[-1]["commit"]]
    return sorted(newest, key=lambda row: row["steps_to_mark"] or math.inf)[len(newest) // 2]


@dataclass
class Entry:
    """One trainer on one scene at one pace."""

    curve: list[tuple[float, float]]  # (seconds, score), up to the mark or to the end of the race
    reached: bool
    whole: bool = False  # the race was run, and not worked out

    @classmethod
    def worked_out(cls, race: dict, timing: dict) -> "Entry":
        teams, end = sides(race["scene"]), race["steps_to_mark"] or math.inf
        points = [(point["steps"] * teams, point["score"]) for point in race["curve"] if point["steps"] <= end]
        return cls([(seconds_for(steps, timing), score) for steps, score in points], end < math.inf)

    @classmethod
    def of_whole(cls, race: dict) -> "Entry":
        return cls([(point["wall"], point["score"]) for point in race["curve"]], race["end"] == "mark", whole=True)

    @property
    def seconds(self) -> float:
        return self.curve[-1][0]

    def __str__(self) -> str:
        return f"{'' if self.reached else 'Over '}{self.seconds:,.0f}{'' if self.whole else '*'}"


def middle(entries: list[Entry]) -> Entry:
    """The median, where a race that ended short of the mark is slower than any that reached it."""
    return sorted(entries, key=lambda entry: (not entry.reached, entry.seconds))[len(entries) // 2]


def ours(race: dict, pace: float | None) -> Entry:
    scene = race["scene"]
    entry = Entry.worked_out(race, need("headline", "headline:timed", scene=scene, trainer="ours", pace=pace))
    if not entry.reached or entry.seconds > SHORT:
        return entry
    run = partial(need, "headline", "scenes.race:race", scene=scene, pace=pace, cores=2, cap=SHORT / 10)
    return middle([Entry.of_whole(run(seed=seed)) for seed in SEEDS])


def entries(scene: str) -> dict[float | None, dict[str, Entry]] | None:
    """By pace and trainer. None if a trainer has no stored race."""
    own, peer = stored_race(scene, "ours"), stored_race(scene, "mlagents-learn")
    if not (own and peer):
        return None
    timing = need("headline", "headline:timed", scene=scene, trainer="mlagents-learn", pace=None)
    return {
        pace: {
            "ours": ours(own, pace),
            "mlagents-learn": Entry.worked_out(peer, held_to(pace, timing) if pace else timing),
        }
        for pace in (PACE, None)
    }


def lead(pairs: list[dict[str, Entry]]) -> str:
    """How many times sooner ours is, in the geometric mean."""
    if not all(pair["ours"].reached for pair in pairs):
        return "Unknown"
    ratio = geometric_mean(pair["mlagents-learn"].seconds / pair["ours"].seconds for pair in pairs)
    return f"{'' if all(pair['mlagents-learn'].reached for pair in pairs) else 'Over '}{ratio:.1f}"


def table(results: dict[str, dict]) -> str:
    heads = [f"Ours at {PACE} steps/s", "mlagents-learn", "Times sooner", "Ours at full speed"]
    rows = [["Scene", *heads, *heads[1:3]], ["---"] * 7]
    for scene, paces in results.items():
        rows.append([scene, *(cell for pair in paces.values() for cell in (*map(str, pair.values()), lead([pair])))])
    solved = [paces for paces in results.values() if all(pair["ours"].reached for pair in paces.values())]
    if solved:
        means = [cell for pace in (PACE, None) for cell in ("", "", lead([paces[pace] for paces in solved]))]
        rows.append([f"Geometric mean of the {len(solved)} of {len(SCENES)} where ours reached the mark", *means])
    note = "* Stored steps times the cost of a step. 'Over': that race ended short of the mark."
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", note])


def duration(seconds: float, _: object) -> str:
    return f"{seconds:g} s" if seconds < 60 else f"{seconds / 60:g} min" if seconds < 3600 else f"{seconds / 3600:g} h"


def draw(results: dict[str, dict], path: Path) -> None:
    columns = math.ceil(len(results) / math.ceil(len(results) / 4))
    rows = math.ceil(len(results) / columns)
    figure = Figure(figsize=(max(2.7 * columns, 6.5), 2.3 * rows + 0.7), layout="constrained")
    longest = max(entry.seconds for paces in results.values() for entry in paces[PACE].values())
    for place, (scene, paces) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=scene, xscale="log")
        for trainer, entry in paces[PACE].items():
            style = {"color": COLORS[trainer], "label": trainer, "linewidth": 2}
            axes.plot(*zip(*entry.curve, strict=True), marker="o", markevery=[-1] * entry.reached, **style)
        axes.axhline(SCENES[scene].mark, color="grey", linestyle=":", linewidth=1, label="the mark")
        axes.set(xticks=[10, 60, 600, 3600], xlim=(3, 1.5 * longest), ylabel="score" * ((place - 1) % columns == 0))
        axes.xaxis.set(major_formatter=FuncFormatter(duration), minor_locator=NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(f"Time from the command, with the game held to {PACE} steps a second", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def main(scenes: tuple[str, ...] = tuple(SCENES)) -> None:
    results = {scene: paces for scene in scenes if (paces := entries(scene))}
    if missing := [scene for scene in scenes if scene not in results]:
        print(f"A trainer has no stored race of {', '.join(missing)}.")
    if results:
        print(table(results))
        draw(results, ROOT / "docs" / "img" / "race.png")


if __name__ == "__main__":
    main(tuple(sys.argv[1:] or SCENES))

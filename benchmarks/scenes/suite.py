"""`python -m benchmarks scenes`: every scene's check and speed, and our races beside mlagents-learn's stored ones."""

from collections import defaultdict
from statistics import median

from benchmarks.harness import load, need
from benchmarks.scenes import SCENES
from benchmarks.scenes.race import CAP

SEEDS = (101, 102, 103)  # not to be tuned on
SETTINGS = ("scene", "trainer", "config", "flags", "mirror", "wire", "pace", "cores", "cap", "steps", "commit")


def table(rows: list[dict]) -> None:
    """A line for the races that differ only in their seed. One that missed the mark counts as infinitely long."""
    groups = defaultdict(list)
    for row in rows:
        groups[" ".join(f"{key}={row[key]}" for key in SETTINGS if row.get(key) not in (None, []))].append(row)
    print("| Race | Median steps to the mark | Median CPU seconds | By seed |\n|---|---|---|---|")
    for name, races in groups.items():
        steps, cpu = (median(row[key] or float("inf") for row in races) for key in ("steps_to_mark", "cpu_to_mark"))
        print(f"| {name} | {steps:,.0f} | {cpu:,.0f} | {'; '.join(map(outcome, races))} |")


def outcome(row: dict) -> str:
    if row["steps_to_mark"]:
        return f"{row['steps_to_mark']:,}"
    return f"{row['score']} at {row['curve'][-1]['steps']:,}" if row["curve"] else "no checkpoint"


def main() -> None:
    rows = []
    for scene in SCENES:
        need("scene_checks", "scenes.check:check", scene=scene)
        need("scene_checks", "scenes.check:speed", scene=scene)
        rows += [row for row in load("scenes_peer") if row["scene"] == scene]
        for config in ("unity", "none"):
            for seed in SEEDS:
                rows.append(need("scenes", "scenes.race:race", scene=scene, config=config, seed=seed, cap=CAP))
    table(rows)

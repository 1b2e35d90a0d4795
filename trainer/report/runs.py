"""Reads run folders, also while they are being written, and finds the seeds of one config."""

import bisect
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from brains.errors import UserError
from brains.specs import BrainSpec
from brains.trees import Tree, without
from trainer.config.reader import read
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.metrics import GAME_CHANGED, GREEDY_SCORE, REWARDS_CHANGED, SCORE, UNFINISHED, read_rows
from trainer.storage.run_folder import is_mlagents_run
from trainer.storage.upgrade import upgrade_rows

Row = Mapping[str, Any]  # one line of metrics.jsonl

# The tags that mark a step at which the game changed, so that the scores before and after it do not compare.
CHANGES = {REWARDS_CHANGED: "rewards changed", GAME_CHANGED: "sensors or actions changed"}

_DIFFERS_BETWEEN_SEEDS = {
    "env_settings": dict.fromkeys(["seed", "base_port"]),
    "checkpoint_settings": dict.fromkeys(["run_id", "results_dir", "resume", "force", "trust"]),
}


@dataclass(frozen=True)
class LoggedRun:
    name: str
    config_text: str
    config: Tree
    rows: dict[str, list[Row]]  # by brain


@dataclass(frozen=True)
class SeedGroup:
    """Runs that differ only in their seed."""

    runs: list[LoggedRun]

    @property
    def name(self) -> str:
        return ", ".join(run.name for run in self.runs)

    def rows(self, brain: str) -> list[list[Row]]:
        """The brain's rows in each run that has it."""
        return [run.rows[brain] for run in self.runs if brain in run.rows]


def series(rows: Sequence[Row], tag: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps [N] that have this tag, and its values [N]. One that was not finite is NaN."""
    latest = {row["step"]: row["values"][tag] for row in rows if tag in row["values"]}
    steps, values = np.array(list(latest.items()), dtype=float).reshape(-1, 2).T
    return steps, np.where(np.isfinite(values), values, np.nan)


def changes(rows: Sequence[Row]) -> list[tuple[int, str]]:
    """The steps at which the game changed, each with what did."""
    return [(row["step"], what) for row in rows for tag, what in CHANGES.items() if tag in row["values"]]


def since_last_change(rows: Sequence[Row]) -> Sequence[Row]:
    marks = [place for place, row in enumerate(rows) if CHANGES.keys() & row["values"].keys()]
    return rows[marks[-1] + 1 :] if marks else rows


def game_findings(rows: Sequence[Row]) -> dict[str, list[str]]:
    """By kind, what training found in the game, and has not taken back."""
    latest = {kind: texts for row in since_last_change(rows) for kind, texts in row.get("findings", {}).items()}
    return {kind: texts for kind, texts in latest.items() if texts}


class ScoreRange(NamedTuple):
    """A brain's scores since the game last changed, as the closing table and the report show them."""

    first: float | None
    last: float | None
    best: float | None
    greedy: float | None  # that of the last greedy evaluation
    unfinished: int  # long episodes that were still running at the last summary

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "ScoreRange":
        recent = since_last_change(rows)
        scores, greedy, unfinished = (
            [value for value in series(own, tag)[1].tolist() if not np.isnan(value)] or [None]
            for own, tag in ((recent, SCORE), (recent, GREEDY_SCORE), (rows, UNFINISHED))
        )
        return cls(scores[0], scores[-1], max(scores), greedy[-1], int(unfinished[-1] or 0))

    @property
    def caveat(self) -> str | None:
        if not self.unfinished:
            return None
        episodes = "episode has" if self.unfinished == 1 else "episodes have"
        if self.last is None:
            return (
                f"It has no score yet, as {self.unfinished:,} {episodes} not ended. The episodes that ended early "
                "would give a misleading score by themselves. Train for more steps."
            )
        return f"{self.unfinished:,} long {episodes} not ended yet. Its score counts only those that have."


def action_shares(rows: Sequence[Row], kind: str = "Branch") -> dict[int, dict[int, tuple[np.ndarray, np.ndarray]]]:
    """By branch and choice, or by `Continuous` action and bin, the steps [N] and the share [N] of them that it got."""
    tags: dict[int, dict[int, str]] = {}
    for tag in {tag for row in rows for tag in row["values"]}:
        if match := re.fullmatch(rf"Actions/{kind} (\d+)/(\d+)", tag):
            tags.setdefault(int(match[1]), {})[int(match[2])] = tag
    shares = {}
    for branch, choices in sorted(tags.items()):
        logged = {row["step"]: row["values"] for row in rows if any(tag in row["values"] for tag in choices.values())}
        steps = np.array(list(logged), dtype=float)
        shares[branch] = {
            choice: (steps, np.array([values.get(tag) or 0.0 for values in logged.values()]))
            for choice, tag in sorted(choices.items())
        }
    return shares


def _stored_specs(folder: Path) -> dict[str, BrainSpec]:
    with suppress(UserError):  # a report does without a sound checkpoint
        return Checkpoint(folder).specs
    return {}


def read_groups(folders: Sequence[Path]) -> list[SeedGroup]:
    folders = list(dict.fromkeys(Path(folder).resolve() for folder in folders))
    if not folders:
        raise UserError("A report needs at least one run, such as results/my-run.")
    # As many of the last parts of their paths as tell the runs apart.
    parts = next(
        count
        for count in range(1, max(len(folder.parts) for folder in folders) + 1)
        if len({folder.parts[-count:] for folder in folders}) == len(folders)
    )
    groups: dict[str, SeedGroup] = {}
    for folder in folders:
        run = _read_run(folder, "/".join(folder.parts[-parts:]))
        shared = without(run.config, _DIFFERS_BETWEEN_SEEDS)
        key = json.dumps(shared, sort_keys=True) if run.config else str(folder)
        groups.setdefault(key, SeedGroup([])).runs.append(run)
    return list(groups.values())


def _read_run(folder: Path, name: str) -> LoggedRun:
    metrics, config = folder / "metrics.jsonl", folder / "configuration.yaml"
    if not metrics.is_file():
        if is_mlagents_run(folder):
            raise UserError(f"{folder} holds results of mlagents-learn. TensorBoard can show its curves.")
        inside, beside, usual = ([*place.glob("*/metrics.jsonl")] for place in (folder, folder.parent, Path("results")))
        runs = ", ".join(sorted(str(path.parent) for path in inside or beside or usual)[:20])
        cure = f"These are: {runs}." if runs else "Give a run's folder, such as results/my-run."
        raise UserError(f"{folder} is not a run, as it has no metrics.jsonl. {cure}")
    try:
        rows = by_brain(read_rows(metrics, strict=True))
        for brain, spec in _stored_specs(folder).items():
            if brain in rows:
                rows[brain] = upgrade_rows(rows[brain], spec)
        if not config.is_file():
            return LoggedRun(name, "", {}, rows)
        return LoggedRun(name, config.read_text(encoding="utf-8-sig", errors="replace"), read(config)[0], rows)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error


def by_brain(logged: Sequence[Row]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for row in logged:
        kept = rows.setdefault(row["brain"], [])
        if changes([row]):  # it may have been noticed only after later summaries
            bisect.insort(kept, row, key=lambda each: each["step"])
            continue
        # A run that was resumed from an earlier checkpoint makes the later steps again.
        while row["values"] and kept and kept[-1]["step"] > row["step"]:
            kept.pop()
        if not kept or row["step"] >= kept[-1]["step"]:
            kept.append(row)
    return rows

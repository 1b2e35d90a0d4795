"""Reads run folders, also while they are being written, and finds the seeds of one config."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from brains.errors import UserError
from trainer.config.reader import read
from trainer.config.tree import Tree, without
from trainer.storage.metrics import read_rows
from trainer.storage.run_folder import is_mlagents_run

Row = Mapping[str, Any]  # one line of metrics.jsonl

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


def action_shares(rows: Sequence[Row]) -> dict[int, dict[int, tuple[np.ndarray, np.ndarray]]]:
    """By branch and choice, the steps [N] and the share [N] of them that it got."""
    tags: dict[int, dict[int, str]] = {}
    for tag in {tag for row in rows for tag in row["values"]}:
        if match := re.fullmatch(r"Actions/Branch (\d+)/(\d+)", tag):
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
            raise UserError(f"{folder} holds results of mlagents-learn. TensorBoard shows its curves beside ours.")
        inside, beside, usual = ([*place.glob("*/metrics.jsonl")] for place in (folder, folder.parent, Path("results")))
        runs = ", ".join(sorted(str(path.parent) for path in inside or beside or usual)[:20])
        cure = f"These are: {runs}." if runs else "Give a run's folder, such as results/my-run."
        raise UserError(f"{folder} is not a run, as it has no metrics.jsonl. {cure}")
    try:
        rows = _by_brain(read_rows(metrics, strict=True))
        if not config.is_file():
            return LoggedRun(name, "", {}, rows)
        return LoggedRun(name, config.read_text(encoding="utf-8-sig", errors="replace"), read(config)[0], rows)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _by_brain(logged: Sequence[Row]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for row in logged:
        kept = rows.setdefault(row["brain"], [])
        # A run that was resumed from an earlier checkpoint makes the later steps again.
        while row["values"] and kept and kept[-1]["step"] > row["step"]:
            kept.pop()
        if not kept or row["step"] >= kept[-1]["step"]:
            kept.append(row)
    return rows

"""Sums up what happened between two summaries, and writes it to metrics.jsonl and TensorBoard."""

import io
import json
import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from brains.errors import UserError
from brains.loop.episode import Episode
from trainer.storage.file_format import SaveError, replacing
from trainer.storage.run_folder import RunFolder, path_for

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_HEADER = {"format_version": FORMAT_VERSION}

SCORE = "Environment/Cumulative Reward"
OWN_SCORE = "Environment/Own Cumulative Reward"
GREEDY_SCORE = "Evaluation/Cumulative Reward"
UNFINISHED = "Environment/Unfinished Episodes"
LESSON = "Environment/Lesson Number/"  # and the parameter's name
REWARDS_CHANGED = "Replay/Rewards Changed"  # at the step where they did: 1 if it was noticed, 0 by --fresh-replay
GAME_CHANGED = "Replay/Game Changed"  # a behaviour got other sensors or actions at this step


class _Row(BaseModel):
    brain: str
    step: int
    total_steps: int = 0
    seconds: float = 0.0
    values: dict[str, float | None]
    findings: dict[str, list[str]] | None = None  # by kind, the messages on the game that stand from here on
    time: float = 0.0


class Averages:
    """One brain's metrics since its last summary."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, float] = defaultdict(float)

    def add(self, tag: str, value: float, how: str = "mean", weight: float = 1) -> None:
        self._sums[tag] = value if how == "last" else self._sums[tag] + value
        self._counts[tag] = self._counts[tag] + weight if how == "mean" else 1

    def add_episode(self, episode: Episode) -> None:
        self.add(SCORE, episode.score)
        self.add("Environment/Learning Reward", episode.learning_reward)
        self.add("Environment/Episode Length", episode.length)
        self.add("Environment/Cut Lives", episode.cut)
        if episode.group or episode.group_score:
            self.add(OWN_SCORE, episode.own_score)
            self.add("Environment/Group Cumulative Reward", episode.group_score)

    def take(self) -> dict[str, float]:
        metrics = {tag: total / self._counts[tag] for tag, total in self._sums.items() if self._counts[tag]}
        self._sums.clear()
        self._counts.clear()
        return metrics


class SideFailures:
    """A file that the run can do without is reported once when it cannot be written, and the run goes on."""

    def __init__(self) -> None:
        self._reported: set[Path] = set()

    @contextmanager
    def survived(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, SaveError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            if not isinstance(cause, OSError):
                raise
            if path not in self._reported:
                self._reported.add(path)
                file = str(cause.filename2 or cause.filename or path).removesuffix(".partial")
                log.warning("Cannot write %s: %s. Training goes on without it.", file, cause.strerror or cause)


class MetricsLog:
    """metrics.jsonl is the record, and the TensorBoard files are made from it. Either is begun anew if it goes."""

    def __init__(self, folder: RunFolder, failures: SideFailures, keep: int = 0) -> None:
        """Start afresh after the first `keep` rows, so that what a resumed run makes again is not there twice."""
        self._folder, self._survived = folder, failures.survived
        self._stamp = time.time_ns()  # a running TensorBoard reads a folder's files in the order of their names
        self._boards: dict[str, Path] = {}  # by brain, as finding one lists all the others
        rows = []
        with self._survived(folder.metrics):
            rows = read_rows(folder.metrics)[:keep] if keep else []
            with replacing(folder.metrics) as file:
                file.writelines(_line(row) for row in [_HEADER, *rows])
        with self._survived(folder.tensorboard):
            for path in folder.tensorboard.glob("*/events.out.tfevents.*.multibrain"):
                path.unlink()
        self.rows = len(rows)
        self.brains = {row["brain"] for row in rows}
        for row in rows:
            self._write_event(row)

    def write(self, row: dict[str, Any]) -> None:
        row["values"] = {tag: float(value) if math.isfinite(value) else None for tag, value in row["values"].items()}
        row["time"] = round(time.time(), 3)
        self.brains.add(row["brain"])
        with self._survived(self._folder.metrics):
            is_new = _append(self._folder.metrics, _line(_HEADER), _line(row))
            self.rows = 1 if is_new else self.rows + 1
        self._write_event(row)

    def _write_event(self, row: dict[str, Any]) -> None:
        header, event = (
            Event(wall_time=row["time"], file_version="brain.Event:2"),
            Event(wall_time=row["time"], step=row["step"]),
        )
        for tag, value in row["values"].items():
            event.summary.value.add(tag=tag, simple_value=math.nan if value is None else value)
        with self._survived(self._folder.tensorboard):
            if (brain := row["brain"]) not in self._boards:
                self._boards[brain] = path_for(self._folder.tensorboard, brain)
            path = self._boards[brain] / f"events.out.tfevents.{self._stamp}.multibrain"
            _append(path, _record(header), _record(event))


def _append(path: Path, header: bytes, data: bytes) -> bool:
    """Adds all of `data` or none. True if the file is new, and so got the header first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.write(data if size else header + data)
    except OSError:
        with suppress(OSError):
            os.truncate(path, size)
        raise
    return not size


def _record(event: Event) -> bytes:
    buffer = io.BytesIO()
    RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()


def read_rows(path: Path, strict: bool = False) -> list[dict[str, Any]]:
    """The rows of a metrics file. A damaged line is passed over; if `strict`, only one that is still being written."""
    rows, lines = [], path.read_bytes().split(b"\n") if path.is_file() else []
    for number, text in enumerate(lines, 1):
        try:
            if number > 1:
                rows.append(_Row.model_validate(json.loads(text)).model_dump(exclude_none=True))
            elif (version := json.loads(text)["format_version"]) != FORMAT_VERSION and strict:
                raise UserError(f"{path} has format {version}, and this trainer reads {FORMAT_VERSION}. Upgrade it.")
        except UserError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            if strict and text.strip() and number < len(lines):
                raise UserError(f"{path}, line {number}: this is not a line of metrics. Fix or delete it.") from error
    return rows


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"

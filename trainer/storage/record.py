"""Writes each step of an evaluation into a file that `numpy.load` opens. docs/using-a-brain.md has the layout."""

import json
import logging
import math
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from brains.envs.info import numeric_entries
from brains.errors import UserError
from brains.loop.acting import Step
from brains.specs import BrainSpec
from brains.steps import Experience, Extras, States
from trainer.storage.file_format import check_writable, replacing

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
BUFFER_BYTES = 2**16  # of each array
MOST_INFO_KEYS = 256  # of each brain


def values_and_memory(extras: Extras | None) -> Extras:
    """The values and the memory among a policy's extras, [N, ...] each.

    The recurrent state is without its mirrored twin.
    """
    found = {key: np.asarray(array) for key, array in (extras or {}).items() if key in ("values", "memory")}
    if "memory" in found and found["memory"].ndim == 3:  # [N, views, M]
        found["memory"] = found["memory"][:, 0]
    return found


class Column:
    """An array that grows in a file, which is open only for a moment. Rows that were never given are NaN, or 0."""

    def __init__(self, path: Path, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self.path, self.dtype, self.shape = path, dtype, shape
        self._blank = np.full(shape, math.nan if dtype.kind == "f" else 0, dtype).tobytes()
        self._length = 0  # rows
        self._buffer, self._start = bytearray(), 0  # the bytes to be written, and their place in the file
        path.touch()

    def put(self, index: int, rows: np.ndarray) -> None:
        while self._length < index:
            self._write(self._length, 1, self._blank)
        self._write(index, len(rows), np.asarray(rows, self.dtype).tobytes())

    def _write(self, index: int, count: int, data: bytes) -> None:
        place = index * len(self._blank)
        if place != self._start + len(self._buffer) or len(self._buffer) >= BUFFER_BYTES:
            self._flush()
            self._start = place
        self._buffer += data
        self._length = max(self._length, index + count)

    def _flush(self) -> None:
        with self.path.open("r+b") as file:
            file.seek(self._start)
            file.write(self._buffer)
        self._buffer = bytearray()

    def save(self, file: Any, length: int) -> None:
        """Write its first `length` rows in numpy's format."""
        self.put(length, np.zeros((0, *self.shape)))
        self._flush()
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": (length, *self.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        with self.path.open("rb") as source:
            for left in range(length * len(self._blank), 0, -BUFFER_BYTES):
                file.write(source.read(min(left, BUFFER_BYTES)))


class OpenEpisode(NamedTuple):
    number: int
    step: int  # the row of its newest step
    after: States  # what it saw next is in row `row` of these
    row: int


class BrainRecord:
    """The arrays of one brain."""

    def __init__(self, spec: BrainSpec, folder: Path) -> None:
        self.spec, self._folder = spec, folder
        self.steps = self.episodes = 0
        self._columns: dict[str, Column] = {}
        self._open: dict[int, OpenEpisode] = {}  # by slot
        self._info_keys: set[str] = set()
        self._reported: set[str] = set()

    def add(self, experience: Experience, infos: Sequence[Any]) -> None:
        state, episodes = experience.state, {}
        for row, (slot, age) in enumerate(zip(state.slots, state.ages, strict=True)):
            if slot in self._open and age == 0:
                self._cut(slot)
            number = self._open[slot].number if slot in self._open else self.episodes
            self.episodes += number == self.episodes
            episodes[slot] = OpenEpisode(number, self.steps + row, experience.next_state, row)
        arrays = {
            **self._seen(state),
            "actions": experience.action,
            "rewards": experience.reward,
            "terminated": experience.done & ~experience.truncated,
            "truncated": experience.truncated,
            "life": np.array([episode.number for episode in episodes.values()], np.int64),
            "slot": np.array(state.slots, np.int64),
            "team": np.array(state.teams, np.int64),
            **{key: array.astype(np.float32) for key, array in values_and_memory(experience.extras).items()},
        }
        for key, rows in arrays.items():
            self._put(key, self.steps, rows)
        for row, info in enumerate(infos):
            for key, value in numeric_entries(info).items():
                if key in self._info_keys or len(self._info_keys) < MOST_INFO_KEYS:
                    self._info_keys.add(key)
                    self._put(f"info/{key}", self.steps + row, value[None])
                else:
                    self._report(f"its `info` has over {MOST_INFO_KEYS} keys, and the later ones are left out")
        self.steps += len(state)
        self._open |= episodes
        for row in np.flatnonzero(experience.done).tolist():
            self._end(state.slots[row])

    def finish(self) -> Iterator[tuple[str, Column, int]]:
        """Each array's key, column and length. The episodes that are still open are cut."""
        for slot in list(self._open):
            self._cut(slot)
        for key, column in self._columns.items():
            yield f"{self.spec.name}/{key}", column, self.episodes if key.startswith("last/") else self.steps

    def _cut(self, slot: int) -> None:
        self._put("truncated", self._open[slot].step, np.ones(1, bool))
        self._end(slot)

    def _end(self, slot: int) -> None:
        episode = self._open.pop(slot)
        for key, rows in self._seen(episode.after.take([episode.row])).items():
            self._put(f"last/{key}", episode.number, rows)

    def _seen(self, states: States) -> dict[str, np.ndarray]:
        sensors, actions = self.spec.sensors, self.spec.actions
        seen = {f"observations/{sensor.name}": rows for sensor, rows in zip(sensors, states.sensors, strict=True)}
        if actions.masked:
            seen["masks"] = (
                np.ones((len(states), sum(actions.branches)), bool) if states.masks is None else states.masks
            )
        return seen

    def _put(self, key: str, index: int, rows: np.ndarray) -> None:
        if key not in self._columns:
            self._columns[key] = Column(self._folder / str(len(self._columns)), rows.dtype, rows.shape[1:])
        if rows.shape[1:] == self._columns[key].shape:
            self._columns[key].put(index, rows)
        else:
            self._report(f"{key} changes its shape, and is NaN where that is not {list(self._columns[key].shape)}")

    def _report(self, problem: str) -> None:
        if problem not in self._reported:
            self._reported.add(problem)
            log.warning("In the record of %r, %s.", self.spec.name, problem)


class Record:
    """Takes steps until it is closed. They wait in a folder beside `path`, as the system's own may lie in memory."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if self.path.suffix.lower() != ".npz" or self.path.is_dir():
            raise UserError(f"A record is a file for numpy, so name one that ends in .npz, not {str(path)!r}.")
        if self.path.is_file() and self.path.stat().st_size and not _is_record(self.path):
            raise UserError(f"{self.path} is no record of this trainer, which never replaces such a file. Move it.")
        self._brains: dict[str, BrainRecord] = {}
        try:
            check_writable(self.path)
            self._folder = tempfile.TemporaryDirectory(".partial", f"{self.path.name}.", self.path.parent)
        except OSError as error:
            raise UserError(f"Cannot write {self.path}: {error.strerror}. Choose another folder.") from error

    def add(self, step: Step) -> None:
        try:
            for name in step.counts:
                experience = step.experiences[name]
                if name not in self._brains:
                    folder = Path(tempfile.mkdtemp(dir=self._folder.name))
                    self._brains[name] = BrainRecord(experience.state.spec, folder)
                self._brains[name].add(experience, step.infos.get(name, ()))
        except OSError as error:
            self._brains = {}
            raise UserError(f"Cannot write {self.path}: {error.strerror}. Record fewer episodes.") from error

    def close(self) -> None:
        """Write the file, also after Ctrl-C or a failure of the game. Without any step, an older file stays."""
        with self._folder:
            if brains := [brain for brain in self._brains.values() if brain.steps]:
                with replacing(self.path) as file:
                    _write(file, brains)


def _write(file: Any, brains: Sequence[BrainRecord]) -> None:
    header: Mapping[str, Any] = {
        "format_version": np.int64(FORMAT_VERSION),
        "specs": json.dumps([brain.spec.to_dict() for brain in brains]),
    }
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for key, value in header.items():
            with archive.open(f"{key}.npy", "w") as member:
                np.lib.format.write_array(member, np.array(value))
        for brain in brains:
            for key, column, length in brain.finish():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    column.save(member, length)
                column.path.unlink()


def _is_record(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()[:2] == ["format_version.npy", "specs.npy"]
    except zipfile.BadZipFile:
        return False

"""Recordings to learn from: Unity's .demo files, and those of `trainer evaluate --record`."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from brains.errors import UserError
from brains.recordings.base import EmptyRecording, Recording, Trajectory
from brains.recordings.npz import read_npz
from brains.specs import BrainSpec

__all__ = ["Recording", "Trajectory", "read_recordings"]

log = logging.getLogger(__name__)


def read_recordings(*paths: str | Path) -> list[Recording]:
    """What these files hold, and the .demo and .npz files in these folders. Each file counts once.

    An empty take is left out, unless all are empty.
    """
    return _read_takes(paths)[0]


def describe_recordings(*paths: str | Path) -> list[dict[str, Any]]:
    """What each file holds of each brain, or else its `problem`. It is an error if no file can be read."""
    found: list[dict[str, Any]] = []
    for file in _all_files(paths):
        try:
            found += [recording.to_dict() for recording in _read(file)]
        except UserError as error:
            found.append({"path": str(file), "problem": str(error)})
    if all("problem" in each for each in found):
        raise UserError("\n".join(each["problem"] for each in found))
    return found


def recordings_for(name: str, paths: Iterable[str]) -> list[Recording]:
    """Of each path, the recordings with this brain's name, or all if they are of one other brain."""
    return _choose(name, paths)[0]


def episodes_for(spec: BrainSpec, paths: Iterable[str]) -> list[Trajectory]:
    """The episodes that a brain is to learn from. All must fit it. There are none if no file holds actions."""
    recordings, empty = _choose(spec.name, paths)
    for problem in empty:
        log.warning("Left out: %s", problem)
    episodes = []
    for recording in recordings:
        recording.check_fits(spec)
        for note in recording.notes():
            log.warning("%s: %s", recording.path, note)
        episodes += [] if recording.lacks_actions else recording.episodes_for(spec)
    return episodes


def _choose(name: str, paths: Iterable[str]) -> tuple[list[Recording], list[str]]:
    """This brain's recordings, and what is wrong with each empty take."""
    files = {path: {file.resolve() for file in _all_files([path])} for path in paths}
    recordings, empty = _read_takes(files)
    chosen: dict[tuple[Path, str], Recording] = {}
    for path, own_files in files.items():
        found = [recording for recording in recordings if recording.path.resolve() in own_files]
        names = sorted({recording.spec.name for recording in found})
        if name not in names and len(names) > 1:
            raise UserError(f"{path} has no recording of {name!r}, but of several others: {', '.join(names)}.")
        own = [each for each in found if each.spec.name == name] or found
        chosen |= {(each.path, each.spec.name): each for each in own}
    return list(chosen.values()), empty


def _read_takes(paths: Iterable[str | Path]) -> tuple[list[Recording], list[str]]:
    """The recordings, and what is wrong with each empty take."""
    recordings, empty = [], []
    for file in _all_files(paths):
        try:
            recordings += _read(file)
        except EmptyRecording as error:
            empty.append(str(error))
    if empty and not recordings:
        raise EmptyRecording("\n".join(empty))
    return recordings, empty


def _all_files(paths: Iterable[str | Path]) -> list[Path]:
    return list({file.resolve(): file for path in paths for file in _files(Path(path).expanduser())}.values())


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UserError(f"There is no recording at {path.absolute()}. Name a .demo or .npz file, or a folder of them.")
    # macOS leaves a ._NAME beside each file that it copies to another kind of disk.
    files = [file for file in sorted(path.iterdir()) if file.is_file() and not file.name.startswith("._")]
    if not (files := [file for file in files if file.suffix.lower() in (".demo", ".npz")]):
        raise UserError(f"The folder {path} holds no .demo or .npz file. Folders inside it are not searched.")
    return files


def _read(path: Path) -> list[Recording]:
    from brains.recordings.demo import read_demo  # which imports Unity's library

    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise EmptyRecording(f"{path} is empty. Record again, and leave play mode to end the recording.")
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, and not the recording. Fetch that with `git lfs pull`.")
    try:
        recordings = (read_npz if start.startswith(b"PK") else read_demo)(path)
        for recording in recordings:
            recording.check()
    except UserError as error:
        kind = EmptyRecording if isinstance(error, EmptyRecording) else UserError
        raise kind(f"{path} cannot be learned from: {error}") from error
    except Exception as error:  # zipfile, zlib, numpy and PIL each have their own
        raise UserError(f"{path} is damaged ({error!r:.200}). Copy or record it again.") from error
    return recordings

"""Recordings to learn from: Unity's .demo files, and those of `trainer evaluate --record`."""

import logging
from collections.abc import Iterable
from pathlib import Path

from brains.errors import UserError
from brains.recordings.base import Recording, Trajectory
from brains.recordings.npz import read_npz
from brains.specs import BrainSpec

__all__ = ["Recording", "Trajectory", "read_recordings"]

log = logging.getLogger(__name__)


def read_recordings(*paths: str | Path) -> list[Recording]:
    """What these files hold, and the .demo and .npz files in these folders. Each file counts once."""
    files = {file.resolve(): file for path in paths for file in _files(Path(path).expanduser())}
    return [recording for file in files.values() for recording in _read(file)]


def recordings_for(name: str, paths: Iterable[str]) -> list[Recording]:
    """Of each path, the recordings with this brain's name, or all if they are of one other brain."""
    chosen: dict[tuple[Path, str], Recording] = {}
    for path in paths:
        found = read_recordings(path)
        names = sorted({recording.spec.name for recording in found})
        if name not in names and len(names) > 1:
            raise UserError(f"{path} has no recording of {name!r}, but of several others: {', '.join(names)}.")
        own = [each for each in found if each.spec.name == name] or found
        chosen |= {(each.path.resolve(), each.spec.name): each for each in own}
    return list(chosen.values())


def lives_for(spec: BrainSpec, paths: Iterable[str]) -> list[Trajectory]:
    """The lives that a brain is to learn from. All must fit it."""
    lives = []
    for recording in recordings_for(spec.name, paths):
        recording.check_fits(spec)
        if recording.note:
            log.warning("%s: %s", recording.path, recording.note)
        lives += recording.lives
    return lives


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
        raise UserError(f"{path} is empty. Record again, and leave play mode to end the recording.")
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, and not the recording. Fetch that with `git lfs pull`.")
    try:
        recordings = (read_npz if start.startswith(b"PK") else read_demo)(path)
        for recording in recordings:
            recording.check()
    except UserError as error:
        raise UserError(f"{path} cannot be learned from: {error}") from error
    except Exception as error:  # zipfile, zlib, numpy and PIL each have their own
        raise UserError(f"{path} is damaged ({error!r:.200}). Copy or record it again.") from error
    return recordings

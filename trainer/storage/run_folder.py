"""Where a run keeps its files, and who may write there."""

import hashlib
import itertools
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from brains.errors import UserError, suggest

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]|^[. ]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).', re.I)
_NUMBERED = re.compile(r"step-(\d+)\.ckpt")


def file_name(name: str) -> str:
    """A behaviour's name as one harmless part of a path, on any system. Different names stay different."""
    safe = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name) or "%"
    if len(safe.encode()) > 150:
        return f"{safe[:30]}%{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return safe


def runs_in(results: Path) -> list[Path]:
    """The runs that have a checkpoint, the newest last."""
    files = sorted(results.glob("*/checkpoints/latest.ckpt"), key=lambda file: file.stat().st_mtime)
    return [file.parents[1] for file in files]


def find_checkpoint(run_or_file: str | Path, best: bool = False) -> Path:
    path = Path(run_or_file)
    name = "best.ckpt" if best else "latest.ckpt"
    if best and path.is_file() and path.name != name:
        raise UserError(f"--best picks a file from a run's folder, and {path} is a file. Give one or the other.")
    for candidate in (path, path / "checkpoints" / name, path / name):
        if candidate.is_file():
            return candidate
    if best and (path / "checkpoints" / "latest.ckpt").is_file():
        raise UserError(f"{path} has no best checkpoint yet. Leave out --best to use the latest.")
    nearby = runs_in(path) or runs_in(path.parent) or runs_in(Path("results"))
    raise UserError(f"There is no checkpoint at {path}. {suggest(path, nearby)}")


def new_run_id(results: Path, stem: str) -> str:
    """`stem`, or else `stem-2` and so on: the first that is not taken."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not (results / name).exists())


class RunFolder:
    """Holds the folder's lock until it is closed. The system frees the lock of a trainer that is killed."""

    def __init__(self, results: Path, run_id: str, resume: bool, force: bool) -> None:
        if resume and force:
            raise UserError("--resume carries on with a run and --force overwrites it. Give one of them.")
        if file_name(run_id) != run_id:
            raise UserError(f"The run id {run_id!r} must be a plain folder name. --results-dir says where it goes.")
        self.path = results / run_id
        self.configuration = self.path / "configuration.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.logs = self.path / "logs"
        self.checkpoints = self.path / "checkpoints"
        self.latest, self.best = self.checkpoints / "latest.ckpt", self.checkpoints / "best.ckpt"
        self._lock = FileLock(self.path / ".lock", timeout=0, thread_local=False)
        self._is_new = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout as error:
            raise UserError(f"Another trainer is using {self.path}. Stop it, or choose another --run-id.") from error
        except OSError as error:
            raise UserError(f"Cannot use {self.path}: {error.strerror}. Choose another --results-dir.") from error
        if not (resume or force) and any(path.exists() for path in (self.configuration, self.metrics, self.latest)):
            self.close()
            raise UserError(
                f"There is a run in {self.path} already. Carry on with --resume, overwrite it with --force, "
                "or choose another --run-id."
            )

    def model(self, brain: str) -> Path:
        return self.path / f"{file_name(brain)}.onnx"

    def numbered(self, steps: int) -> Path:
        return self.checkpoints / f"step-{steps:09d}.ckpt"

    def _all_numbered(self) -> list[Path]:
        return sorted(path for path in self.checkpoints.glob("step-*") if _NUMBERED.fullmatch(path.name))

    def prune(self, keep: int, steps: int) -> None:
        """Keep the newest numbered checkpoints up to `steps`. Later ones are of a future that a resume undid."""
        past = [path for path in self._all_numbered() if path <= self.numbered(steps)]
        for path in {*self._all_numbered(), *self.checkpoints.glob("*.ckpt.partial")} - {*past[-keep:]}:
            with suppress(PermissionError):  # on Windows, someone is reading it; it goes the next time
                path.unlink()

    def clear(self, brains: Iterable[str]) -> None:
        """Remove the checkpoints and models of an earlier run with these brains, and nothing else."""
        for path in (self.latest, self.best, *self._all_numbered(), *map(self.model, brains)):
            path.unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.release()
        if self._is_new and {path.name for path in self.path.glob("*")} <= {".lock"}:  # it never got going
            with suppress(OSError):
                (self.path / ".lock").unlink(missing_ok=True)
                self.path.rmdir()

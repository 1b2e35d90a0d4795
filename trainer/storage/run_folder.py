"""Where a run keeps its files, and who may write there."""

import errno
import hashlib
import itertools
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from brains.errors import UserError, suggest
from trainer.storage.upgrade import is_model_of_1_0

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]|^[. ]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).', re.I)
_NUMBERED = re.compile(r"step-(\d+)\.ckpt")

# By suffix, what stands near the start of each file of that kind that this trainer writes.
_MARKS = {
    ".ckpt": rb"(?s)\APK.{28}checkpoint\.json",
    ".html": rb"<title>Training report: ",
    ".jsonl": rb'\A\{"format_version"',
    ".yaml": rb"(?m)^(\xef\xbb\xbf)?format_version:",
}
_NOT_READ = "That training cannot be resumed, but its .onnx file works with --initialize-from and `trainer evaluate`."
_LOCK = ".lock"  # filelock's own. Where there is no flock, a folder is locked for as long as this exists.
_STARTED = ".started"  # marks a folder in which a run was started
PRODUCER = "multibrain-trainer"  # in each ONNX file
_open_folders: "WeakValueDictionary[Path, RunFolder]" = WeakValueDictionary()  # in this process


def file_name(name: str) -> str:
    """A behaviour's name as one harmless part of a path, on any system. Different names stay different."""
    safe = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name) or "%"
    if len(safe.encode()) > 150:
        return f"{safe[:30]}%{_digest(name)}"
    return safe


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def path_for(folder: Path, name: str, suffix: str = "") -> Path:
    """A behaviour's file. Windows and macOS take `Fish` and `fish` for one name, so the later one gets a digest."""
    usual, marked = (f"{file_name(name)}{mark}{suffix}" for mark in ("", f"%{_digest(name)[:6]}"))
    present = {path.name for path in folder.glob("*")}
    folded = [unicodedata.normalize("NFC", text).casefold() for text in (usual, *present)]
    return folder / (marked if usual not in present and (marked in present or folded[0] in folded[1:]) else usual)


def is_ours(path: Path, kind: str = "") -> bool:
    """Whether this trainer wrote the file, as one of this `kind`: by default its suffix."""
    if (kind or path.suffix) != ".onnx":
        with path.open("rb") as file:
            return re.search(_MARKS[kind or path.suffix], file.read(2**16)) is not None
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError:
        return False
    return model.producer_name == PRODUCER or is_model_of_1_0(model)


def check_replaceable(path: Path, kind: str = "") -> None:
    if path.is_file() and path.stat().st_size and not is_ours(path, kind):
        raise _foreign(path)


def file_to_save(path: Path) -> Path:
    """Where a checkpoint goes, so that `find_checkpoint(path)` finds it."""
    if checkpoints_in(path):
        raise UserError(f"{path} holds another run, which would be loaded in place of this one. Save to a new file.")
    check_replaceable(file := path / "latest.ckpt" if path.is_dir() else path, ".ckpt")
    return file


def _foreign(path: Path) -> UserError:
    return UserError(
        f"{path} was not written by this trainer, which never replaces such a file. "
        "Move it, or write elsewhere, as with another --run-id or --output."
    )


def is_mlagents_run(folder: Path) -> bool:
    """mlagents-learn makes run_logs when it starts, and configuration.yaml when it ends."""
    config = folder / "configuration.yaml"
    ended = config.is_file() and re.search(rb"\b(train|load)_model:", config.read_bytes()) and not is_ours(config)
    return bool(ended) or ((folder / "run_logs").is_dir() and not (folder / "metrics.jsonl").exists())


def checkpoints_in(run: Path) -> list[Path]:
    """The latest, the numbered ones from the newest, and the best."""
    folder = run / "checkpoints"
    return [
        path for path in (folder / "latest.ckpt", *reversed(_numbered(folder)), folder / "best.ckpt") if path.is_file()
    ]


def _numbered(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("step-*") if _NUMBERED.fullmatch(path.name))


def _holds_run(folder: Path) -> bool:
    """A start that failed or was killed leaves neither a checkpoint nor a logged value."""
    metrics = folder / "metrics.jsonl"
    return bool(checkpoints_in(folder)) or (metrics.is_file() and b'"values": {"' in metrics.read_bytes())


def runs_in(results: Path) -> list[Path]:
    """The runs that have a checkpoint, the newest last."""
    files = [file for run in results.glob("*/") for file in checkpoints_in(run)[:1]]
    return [file.parents[1] for file in sorted(files, key=lambda file: file.stat().st_mtime)]


def find_checkpoint(run_or_file: str | Path, best: bool = False) -> Path:
    path = Path(run_or_file)
    name = "best.ckpt" if best else "latest.ckpt"
    if path.suffix.lower() in (".onnx", ".nn", ".sentis") and not path.is_dir():
        raise UserError(f"{path} is an exported model, which holds no training. Give a run's folder or a .ckpt file.")
    if path.suffix == ".pt" and path.is_file() and not is_ours(path, ".ckpt"):
        raise UserError(f"{path} is a PyTorch file, such as mlagents-learn's checkpoints. {_NOT_READ}")
    if best and path.is_file() and path.name != name:
        raise UserError(f"--best picks a file from a run's folder, and {path} is a file. Give one or the other.")
    for candidate in (path, path / "checkpoints" / name, path / name):
        if candidate.is_file():
            return candidate
    if is_mlagents_run(path) or is_mlagents_run(path.parent):
        raise UserError(f"{path} holds results of mlagents-learn. {_NOT_READ}")
    if best and (path / "checkpoints" / "latest.ckpt").is_file():
        raise UserError(f"{path} has no best checkpoint yet. Leave out --best to use the latest.")
    if others := checkpoints_in(path):
        raise UserError(f"{path} has lost its {name}. Give {others[0]}.")
    if (path / _STARTED).exists():
        raise UserError(f"There is no checkpoint at {path}, as the run has not saved yet. Start it without --resume.")
    nearby = runs_in(path) or runs_in(path.parent) or runs_in(Path("results"))
    raise UserError(f"There is no checkpoint at {path}. {suggest(path, nearby)}")


def run_path(results: Path, run_id: str) -> Path:
    if file_name(run_id) != run_id:
        raise UserError(f"The run id {run_id!r} must be a plain folder name. --results-dir says where it goes.")
    return results / run_id


def new_run_id(results: Path, stem: str) -> str:
    """`stem`, or else `stem-2` and so on: the first that is not taken."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if _is_free(results / name))


def _is_free(folder: Path) -> bool:
    if not (folder / _STARTED).is_file():
        return not folder.exists()
    try:
        with _lock_of(folder):
            return not _holds_run(folder) and not is_mlagents_run(folder)
    except OSError:  # Timeout is one
        return False


def _lock_of(folder: Path) -> BaseFileLock:
    """flock leaves an empty file behind, which travels with a copy of the run. On a file system without flock, filelock
    would take that file for a lock that is held, so it is removed. A lock that is held there names its process.
    """
    file = folder / _LOCK
    if sys.platform != "win32" and file.is_file():
        import fcntl

        try:
            with file.open("rb") as opened:
                is_empty = not opened.read(1)
                fcntl.flock(opened, fcntl.LOCK_UN)  # it holds none, so this only asks whether there is flock
        except OSError as error:
            if error.errno == errno.ENOSYS:
                if is_empty:
                    file.unlink(missing_ok=True)
                # Left to fall back by itself, filelock 3.32 deletes the lock that another trainer holds.
                # Its first try only clears the lock of a trainer that was killed, hence the wait.
                return SoftFileLock(file, timeout=0.5, thread_local=False)
    return FileLock(file, timeout=0, thread_local=False)


class RunFolder:
    """Holds the folder's lock until it is closed. The system frees the lock of a trainer that is killed."""

    def __init__(self, results: Path, run_id: str, resume: bool, force: bool) -> None:
        if resume and force:
            raise UserError("--resume carries on with a run and --force overwrites it. Give one of them.")
        self.path = run_path(results, run_id)
        self.configuration = self.path / "configuration.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.logs = self.path / "logs"
        self.checkpoints = self.path / "checkpoints"
        self.latest, self.best = self.checkpoints / "latest.ckpt", self.checkpoints / "best.ckpt"
        self._lock = _lock_of(self.path)
        self._is_new = not self.path.exists()
        self._uses = 0
        self.close_owner: Callable[[], None] = self.close
        self.is_taken_over = False
        if is_mlagents_run(self.path):
            raise UserError(
                f"{self.path} holds results of mlagents-learn, which stay as they are. Choose another --run-id."
            )
        self._check_files()
        earlier = _open_folders.get(self.path.resolve())
        if earlier and earlier._uses:
            raise UserError(f"Another trainer is using {self.path}, in this program. Close that Trainer first.")
        if earlier:  # as when a notebook's cell runs again
            self._check_overwrite(resume or force)
            earlier.is_taken_over = True
            earlier.close_owner()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / _STARTED).touch()
            self._lock.acquire()
        except Timeout as error:
            raise UserError(f"Another trainer is using {self.path}. Stop it, or choose another --run-id.") from error
        except OSError as error:
            raise UserError(f"Cannot use {self.path}: {error.strerror}. Choose another --results-dir.") from error
        self._check_overwrite(resume or force)
        _open_folders[self.path.resolve()] = self

    def _check_overwrite(self, allowed: bool) -> None:
        if not allowed and _holds_run(self.path):
            self.close()
            resume = "Carry on with --resume, overwrite" if checkpoints_in(self.path) else "Overwrite"
            raise UserError(
                f"There is a run in {self.path} already. {resume} it with --force, or choose another --run-id."
            )

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Outside this, a newer trainer of the same process may take the folder over."""
        self._uses += 1
        try:
            yield
        finally:
            self._uses -= 1

    def _check_files(self) -> None:
        """Beside one whole file of a run, metrics or a checkpoint without our mark are damaged ones of ours."""
        records = [path for path in (self.metrics, *checkpoints_in(self.path)) if path.is_file()]
        if not any(map(is_ours, records)):
            for path in (self.configuration, *records):
                if path.exists():
                    raise _foreign(path)
        check_replaceable(self.configuration)

    def model(self, brain: str) -> Path:
        return path_for(self.path, brain, ".onnx")

    def numbered(self, steps: int) -> Path:
        return self.checkpoints / f"step-{steps:09d}.ckpt"

    def prune(self, keep: int, steps: int) -> None:
        """Of the numbered checkpoints up to `steps`, keep the newest, or with 0 all. A resume has undone later ones."""
        numbered = _numbered(self.checkpoints)
        past = [path for path in numbered if path <= self.numbered(steps)]
        for path in {*numbered, *self.checkpoints.glob("*.ckpt.partial")} - {*past[-keep:]}:
            with suppress(PermissionError):  # on Windows, someone is reading it; it goes the next time
                path.unlink()

    def clear(self, brains: Iterable[str]) -> None:
        """Remove the checkpoints and models of an earlier run with these brains, and nothing else."""
        models = [path for path in map(self.model, set(brains)) if path.is_file() and is_ours(path)]
        for path in (*reversed(checkpoints_in(self.path)), *models):
            path.unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.release()
        for path in [path for path, folder in _open_folders.items() if folder is self]:
            del _open_folders[path]
        if self._is_new and {path.name for path in self.path.glob("*")} <= {_LOCK, _STARTED}:  # it never got going
            with suppress(OSError):
                for name in (_LOCK, _STARTED):
                    (self.path / name).unlink(missing_ok=True)
                self.path.rmdir()

"""The latest and best checkpoints from before a game changed, in a folder that is never pruned."""

import itertools
import shutil
from collections.abc import Collection
from pathlib import Path

from trainer.storage.file_format import cannot_write, rename, replacing
from trainer.storage.run_folder import RunFolder

_NUMBER = "[0-9]" * 9 + "*"


class EarlierCheckpoints:
    """Checkpoints are held until it is known whether the game has changed. Then they are kept or released.

    A folder gets its name only once it is whole, so a kill leaves none that lacks a file.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def _held(self, steps: int) -> Path:
        return self._folder.checkpoints / f".held-{steps:09d}"

    def hold(self, steps: int) -> None:
        if (held := self._held(steps)).exists():  # by a start from this very checkpoint, which was killed
            return
        partial = held.with_suffix(".partial")
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            for file in filter(Path.is_file, (self._folder.latest, self._folder.best)):
                _duplicate(file, partial / file.name)
            rename(partial, held)
        except OSError as error:
            raise cannot_write(held, error) from error

    def keep(self, steps: int) -> Path:
        """Returns where they are. Another brain's change may have put them there already."""
        numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        names = (self._folder.checkpoints / f"before-{steps:09d}{number}" for number in numbers)
        last = None
        while (free := next(names)).exists():
            last = free
        if last and not self._held(steps).exists():
            return last
        self.hold(steps)
        try:
            rename(self._held(steps), free)
        except OSError as error:
            raise cannot_write(free, error) from error
        return free

    def release(self, needed: Collection[int]) -> None:
        """Remove all that are held, but for those of these steps."""
        for path in {*self._folder.checkpoints.glob(f".held-{_NUMBER}")} - {*map(self._held, needed)}:
            shutil.rmtree(path, ignore_errors=True)  # on Windows, someone may be reading it; it goes the next time

    def clear(self) -> None:
        """A new run takes the folder. What a user has put beside the checkpoints stays."""
        self.release(())
        for folder in filter(Path.is_dir, self._folder.checkpoints.glob(f"before-{_NUMBER}")):
            for file in (self._folder.latest, self._folder.best):
                (folder / file.name).unlink(missing_ok=True)
            if not any(folder.iterdir()):
                folder.rmdir()


def _duplicate(file: Path, twin: Path) -> None:
    """A link costs no time. It is as good as a copy, since a checkpoint is replaced and never written over."""
    try:
        twin.hardlink_to(file)
    except OSError:  # exFAT and some network drives have none
        with file.open("rb") as source, replacing(twin) as copy:
            shutil.copyfileobj(source, copy)

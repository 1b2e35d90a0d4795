"""Reads a checkpoint as plain data in today's form. `trainer.restore` makes brains from it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from brains.envs.interface import Interface
from brains.errors import UserError
from brains.specs import BrainSpec
from brains.trees import Tree
from trainer.config import load_config
from trainer.storage import trust
from trainer.storage.file_format import DamagedError, read_checkpoint
from trainer.storage.metrics import read_rows
from trainer.storage.run_folder import checkpoints_in, find_checkpoint
from trainer.storage.schema import check_tree
from trainer.storage.upgrade import upgrade

log = logging.getLogger(__name__)


class Checkpoint:
    """A checkpoint that has been read, upgraded and checked. A behaviour that never appeared has no spec."""

    def __init__(self, run_or_file: str | Path, best: bool = False, replay: bool = False) -> None:
        self.path = find_checkpoint(run_or_file, best)
        tree = read_checkpoint(self.path, replay)
        with self.blamed():
            check_tree(tree := upgrade(tree))
            self.run_config = load_config(base=tree["config"], notes=False)
            self.config = self.run_config.to_dict()  # as a base for the config of a run that carries on
            self.config.pop("checkpoint_settings", None)
            self.brains: dict[str, Tree] = {brain["name"]: brain for brain in tree["brains"]}
            self.specs = {each["name"]: BrainSpec.from_dict(each["spec"]) for each in tree["brains"] if each["spec"]}
            self.run: Tree = tree["run"]
            self.steps, self.best = self.run["steps"], self.run["best"]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Whatever goes wrong with its data inside this becomes a message that names the file."""
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from error
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RuntimeError) as error:
            raise DamagedError(f"{self.path} is damaged, or does not fit these algorithms ({error!r}).") from error

    def check_trust(self, used: Mapping[str, Any], trusted: bool) -> None:
        """Call this before anything is made from the checkpoint. `used` is the part of its config that will be used."""
        trust.check(self.path, trust.launches(used, self.brains.values()), trusted)

    def interface(self, name: str) -> Interface | None:
        """The form of the observations and actions in the brain's game, if that was stored."""
        with self.blamed():
            if not (described := self.brains[name]["interface"]):
                return None
            spec = BrainSpec.from_dict(described["spec"])
            if not described["spaces"]:
                return Interface(spec)
            from brains.envs.adapters.space_interface import SpaceInterface

            return SpaceInterface(spec, described["spaces"], self.run_config.env_settings.pictures_by_dtype)

    def names(self) -> list[str]:
        return list(self.brains)


def newest_whole(run: Path, replay: bool = False) -> Checkpoint:
    """The checkpoint to resume from. With `replay`, a note says what was lost if that is not the latest."""
    paths, faults = checkpoints_in(run), []
    whole: list[Checkpoint] = []
    for path in paths:
        if not whole or (path.name == "best.ckpt" and whole[0].path.name != "latest.ckpt"):  # the best may be newer
            try:
                whole.append(Checkpoint(path, replay=replay))
            except DamagedError as error:
                faults.append(error)
    if faults and not whole:
        raise UserError(f"No checkpoint of the run is whole. {paths[0]} is damaged ({faults[0].__cause__}).")
    stored = max(whole or [Checkpoint(run)], key=lambda checkpoint: checkpoint.steps)  # which says why there is none
    if replay and stored.path.name != "latest.ckpt":
        reached = max((row["total_steps"] for row in read_rows(run / "metrics.jsonl")), default=0)
        log.warning(
            "The run's latest.ckpt is %s, so it resumes from %s. Its replay buffer is lost, and so are the %s steps "
            "logged since.",
            "damaged" if paths[0].name == "latest.ckpt" else "missing",
            stored.path,
            f"{max(reached - stored.steps, 0):,}",
        )
    return stored

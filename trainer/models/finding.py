"""Finds the ONNX files that a path holds, and the behaviour that each plays."""

import logging
import re
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from brains.brain import Brain, BrainSet
from brains.errors import UserError, suggest
from brains.specs import BrainSpec
from trainer.models.agent import ModelAgent
from trainer.models.model import Model
from trainer.storage.run_folder import checkpoints_in

log = logging.getLogger(__name__)

_SUFFIXES = ".onnx", ".nn", ".sentis"  # the last two only to be refused by name
_NUMBERED = re.compile(r"(.+)-(\d+)")  # mlagents-learn's name for the model of a checkpoint


def holds_models(path: str | Path) -> bool:
    """Whether it names a model, or a folder of them. A run of ours stands for its checkpoints, not for its models."""
    path = Path(path)
    if not path.is_dir():
        return path.suffix.lower() in _SUFFIXES
    return not (checkpoints_in(path) or any(path.glob("*.ckpt"))) and bool(_files_in(path))


def _files_in(folder: Path) -> dict[str, Path]:
    """By behaviour: NAME.onnx, or else the furthest NAME/NAME-STEPS.onnx, which is all that a killed run leaves."""
    files = [path for path in folder.glob("*") if path.suffix.lower() in _SUFFIXES and path.is_file()]
    numbered, final = [], []
    for path in (*files, *folder.glob("*/*.onnx")):
        match = _NUMBERED.fullmatch(path.stem)
        if match and match[1] == path.resolve().parent.name:
            numbered.append((int(match[2]), match[1], path))
        elif path in files and not path.name.startswith("."):  # macOS leaves ._NAME.onnx in archives
            final.append((path.suffix.lower() == ".onnx", path.stem, path))
    return {_behaviour(stem): path for _, stem, path in (*sorted(numbered), *sorted(final))}


def _behaviour(stem: str) -> str:
    return unquote(stem).partition("?team=")[0]


class Models:
    """The models of an .onnx file, of a folder of them, or of a results folder of mlagents-learn.

    A file plays the behaviour that it is named after. If it is the only one, it may have any name.
    """

    def __init__(self, path: str | Path, best: bool = False) -> None:
        self.path = path = Path(path)
        if best:
            raise UserError(f"--best picks a checkpoint of a run, and {path} holds exported models. Leave it out.")
        self.files = _files_in(path) if path.is_dir() else {_behaviour(path.stem): path}
        if not self.files:
            raise UserError(f"{path} holds no .onnx file.")
        self._read: dict[str, Model] = {}

    def __getitem__(self, name: str) -> Model:
        if name not in self.files:
            raise UserError(f"{self.path} has no model {name!r}. {suggest(name, self.files)}")
        if name not in self._read:
            self._read[name] = Model(self.files[name])
        return self._read[name]

    def model_for(self, name: str, behaviours: Collection[str]) -> Model | None:
        """The model that plays one of a game's `behaviours`, if any does."""
        if name in self.files:
            return self[name]
        if len(self.files) > 1:
            made_for = [own for own in self.files if own not in behaviours and self._names(own) & {name}]
            return self[made_for[0]] if len(made_for) == 1 else None
        (own,) = self.files
        named = {own} & set(behaviours) or self._names(own) & set(behaviours)
        return self[own] if name in named or set(behaviours) == {name} else None

    def _names(self, own: str) -> set[str]:
        """The behaviours that a file may be for, besides the one of its very name."""
        match, model = _NUMBERED.fullmatch(own), self[own] if self.files[own].suffix.lower() == ".onnx" else None
        return {model.origin.spec.name} if model and model.origin else {match[1]} if match else set()

    def brains(self, specs: Collection[BrainSpec], seed: int) -> BrainSet:
        """Brains for the behaviours that have a model, and for any that appears later and has one."""
        rng, names = np.random.default_rng(seed), {spec.name for spec in specs}

        def brain_for(spec: BrainSpec) -> Brain | None:
            if not (model := self.model_for(spec.name, names | {spec.name})):
                return None
            log.info("%s plays %r.", model.path, spec.name)
            agent = ModelAgent(model, spec, seed=int(rng.integers(2**62)))
            return Brain(spec.name, [agent])

        brain_set = BrainSet(filter(None, map(brain_for, specs)), brain_for)
        if not len(brain_set):
            raise UserError(
                f"{self.path} has no model for a behaviour of this game: it has {', '.join(self.files)}, and the game "
                f"{', '.join(sorted(names))}. Name each file after its behaviour, such as {min(names)}.onnx."
            )
        return brain_set

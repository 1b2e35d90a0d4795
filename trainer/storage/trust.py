"""Which code and programs a checkpoint may make us run.

A checkpoint can claim anything, so the evidence lies outside it. Whenever a run is saved, what it imports and starts is
recorded in the user's home folder, each with its place on this machine. What came in a zip file has no such record.
"""

import hashlib
import importlib.util
import json
import logging
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from brains.envs.opening import is_build
from brains.envs.wrappers.base import Wrapper
from brains.errors import UserError
from brains.imports import import_object
from brains.trees import find

log = logging.getLogger(__name__)


class Launch(NamedTuple):
    """One thing that a config makes us do."""

    verb: str  # imports, wraps in, calls, starts or joins
    name: str
    arguments: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.verb} {self.name!r}" + (f" with {list(self.arguments)}" if self.arguments else "")


def launches(config: Mapping[str, Any], brains: Iterable[Mapping[str, Any]] = ()) -> set[Launch]:
    """The launches in a valid config's tree, and in a checkpoint's `brains`.

    What is part of this trainer does not count.
    """
    sections = [config.get("default_settings"), *(config.get("behaviors") or {}).values()]
    sections += [agent["section"] for brain in brains for agent in brain["agents"]]
    found = set()
    for section in sections:
        if ":" in str(kind := find(section, ("trainer_type",))):
            found.add(Launch("imports", str(kind)))
        # A user's class takes its keywords from `hyperparameters`, and may pass them on to one of ours.
        for encoders in _values_under(section, ("encoder", "encoders")):
            names = encoders.values() if isinstance(encoders, dict) else [encoders]
            found |= {Launch("imports", name) for name in names if isinstance(name, str)}
    for entry in config.get("env_wrappers") or ():
        ((name, settings),) = entry.items() if isinstance(entry, dict) else [(entry, None)]
        if ":" in name:
            found.add(Launch("wraps in", name, (json.dumps(settings, sort_keys=True),) if settings else ()))

    source, arguments = (find(config, ("env_settings", key)) for key in ("env_path", "env_args"))
    kind, _, name = str(source).partition(":")
    if is_build(source):
        found.add(Launch("starts", source, tuple(arguments or ())))
    elif kind == "python":
        found.add(Launch("calls", name, tuple(arguments or ())))
    elif module := {"gym": name.rpartition(":")[0], "pettingzoo": name}.get(kind):
        found.add(Launch("imports", module))
    if address := find(config, ("run_settings", "ray_address")):
        found.add(Launch("joins", address))
    return found


def _values_under(tree: Any, keys: Collection[str]) -> Iterator[Any]:
    for key, value in tree.items() if isinstance(tree, dict) else ():
        yield from [value] if key in keys else _values_under(value, keys)


def record(own: Collection[Launch]) -> None:
    """Note that the user runs these."""
    with suppress(OSError, RuntimeError):  # without a home folder to write to, their runs will need --trust
        for path in {_record_of(each) for one in own for each in (one, one._replace(arguments=()))}:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()


def is_recorded(launch: Launch) -> bool:
    with suppress(OSError, RuntimeError):
        return _record_of(launch).is_file()
    return False


def _record_of(launch: Launch) -> Path:
    if launch.verb == "starts":
        place = [str(Path(launch.name).absolute())]
    else:
        place = [launch.name, str(Path.cwd()) if _is_in_working_folder(launch.name) else ""]
    home = os.environ.get("MULTIBRAIN_TRAINER_HOME") or Path.home() / ".multibrain-trainer"
    key = [launch.verb, *place, launch.arguments]
    return Path(home, "trusted", hashlib.sha256(json.dumps(key).encode()).hexdigest())


def check(checkpoint: Path, wanted: Collection[Launch], trusted: bool) -> None:
    """Says what the checkpoint makes us run, and refuses unless that is all the user's own or `trusted`."""
    if wanted:
        log.info("%s %s.", checkpoint, ", and ".join(map(str, sorted(wanted))))
    unknown = [one for one in sorted(wanted) if not (trusted or is_recorded(one) or _is_installed(one, checkpoint))]
    if unknown:
        raise UserError(
            f"{checkpoint} {', and '.join(map(str, unknown))}, which you have not trained with here, and which may "
            "have come with it. If you trust that, pass --trust (in Python, trust=True), or name your own with --env "
            "and --agent."
        )


def _is_in_working_folder(reference: str) -> bool:
    """Whether that is where it would be imported from. Nothing is imported to find out."""
    top = reference.partition(":")[0].partition(".")[0]
    if not top.isidentifier() or (local := PathFinder.find_spec(top, [str(Path.cwd())])) is None:
        return False
    with suppress(ValueError):  # __main__
        first = importlib.util.find_spec(top)
        return (
            first is None or first.origin is None or Path(first.origin).resolve() == Path(local.origin or "").resolve()
        )
    return True


def _is_installed(launch: Launch, checkpoint: Path) -> bool:
    """Whether it was here without the checkpoint, and is harmless to run."""
    if launch.verb == "joins" or (launch.arguments and launch.verb != "wraps in"):
        return False
    if launch.verb == "starts":
        return _is_own_player(Path(launch.name), checkpoint)
    module = launch.name.partition(":")[0]
    is_ours = module.partition(".")[0] in ("agents", "brains", "trainer")
    is_script = "__main__" in module  # importing it runs a program
    if module not in sys.modules and (is_script or (_is_in_working_folder(module) and not is_ours)):
        return False
    if launch.verb == "imports":
        return True
    found = import_object(launch.name, str(checkpoint))
    if not isinstance(found, type):  # a function could do anything
        return False
    if launch.verb == "wraps in":  # some of Gymnasium's write files where their settings say
        return issubclass(found, Wrapper) or not launch.arguments
    return hasattr(found, "reset") and hasattr(found, "step")


def _is_own_player(build: Path, checkpoint: Path) -> bool:
    """A Unity player, outside both the working folder and the folder that the checkpoint may have been unzipped to."""
    from brains.envs.unity.builds import find_program, is_unity_player

    if not build.is_absolute() or build.drive.startswith("\\\\"):  # even looking at a network share logs in there
        return False
    here = Path.cwd()
    folders = [here, *(folder for folder in checkpoint.resolve().parents if not here.is_relative_to(folder))]
    if any(build.resolve().is_relative_to(folder) for folder in folders):
        return False
    program = find_program(build).resolve()
    return is_unity_player(program) and not any(program.is_relative_to(folder) for folder in folders)

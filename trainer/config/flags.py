"""Turns `--agent`, `--demo` and `--set` into keys of the config."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agents.settings import REMOVED
from brains.errors import UserError, suggest
from brains.recordings import read_recordings
from brains.trees import Keys, dotted
from trainer.config.behavior import SETTING_KEYS, BehaviorSettings
from trainer.config.faults import all_keys
from trainer.config.parameters import behavior_name
from trainer.config.reader import MAX_DEPTH, TEXT_KEYS, parse
from trainer.config.run import RunConfig


class Override(NamedTuple):
    keys: Keys
    value: Any
    flag: str


def agent_overrides(agents: Sequence[str]) -> Iterator[Override]:
    for text in agents:
        name, _, agent = (part.strip() for part in text.rpartition("="))
        if not agent or ("=" in text and not name):
            raise UserError(f"--agent {text}: name an algorithm, such as `--agent dqn`, or `--agent BRAIN=r2d2`.")
        section = ("behaviors", behavior_name(name)) if name else ("default_settings",)
        yield Override((*section, "trainer_type"), agent, f"--agent {text}")


def demo_overrides(demos: Sequence[str]) -> list[Override]:
    """Without BRAIN=, a recording goes to the behaviour that it names."""
    found: dict[str, Override] = {}
    for text in demos:
        name, _, path = ("", "", text) if "=" not in text or Path(text).exists() else text.partition("=")
        if not path.strip():
            raise UserError(f"--demo {text}: write a file or folder, such as `--demo Demos` or `--demo BRAIN=a.demo`.")
        if name and not Path(path).expanduser().exists():
            raise UserError(f"--demo {text}: there is no file or folder {path}.")
        flag = f"--demo {text}" + "; --demo BRAIN=PATH gives it to another" * (not name)
        for brain in [behavior_name(name)] if name else dict.fromkeys(each.spec.name for each in read_recordings(path)):
            keys = ("behaviors", brain, "behavioral_cloning", "demo_path")
            found.setdefault(brain, Override(keys, [], flag)).value.append(path)
    return list(found.values())


def split_set(text: str) -> tuple[str, str]:
    """The key and the value of one `--set`, both as text."""
    key, equals, value = re.sub(r"^([^=]*)\?team=\d+(?=\.)", r"\1", text).partition("=")
    if not equals or not key.strip() or not value.strip():
        cure = "write KEY=VALUE, such as `--set hyperparameters.n_step=5`. `null` unsets a key."
        raise UserError(f"--set {text}: {cure}")
    return key.strip(), value


def set_overrides(sets: Sequence[str], behaviors: Collection[str]) -> Iterator[Override]:
    for text in sets:
        flag, (key, value) = f"--set {text}", split_set(text)
        keys = _locate(key, behaviors, flag)
        as_text = keys[-1] in TEXT_KEYS and "hyperparameters" not in keys
        yield Override(keys, parse(value, flag, as_text)[0], flag)


def _locate(key: str, behaviors: Collection[str], flag: str) -> Keys:
    """A behaviour's name may hold dots: it is a known one, or else it ends before the first key of a behaviour."""
    parts = tuple(key.split("."))
    if len(parts) > MAX_DEPTH or not (parts[0] and parts[-1]):
        raise UserError(f"{flag}: a key is a few names joined by dots, such as hyperparameters.n_step.")
    if parts[0] in RunConfig.model_fields and parts[0] != "behaviors":
        return parts
    parts = parts[parts[0] == "behaviors" :]
    starts = [at for at, part in enumerate(parts) if part in BehaviorSettings.model_fields]
    known = [at for at in range(1, len(parts)) if dotted(parts[:at]) in behaviors]
    for at in [*reversed([at for at in known if at in starts]), *starts, *reversed(known)]:
        return ("behaviors", dotted(parts[:at]), *parts[at:]) if at else ("default_settings", *parts)

    if parts and parts[-1] in REMOVED:
        raise UserError(f"{flag}: this key is gone. {REMOVED[parts[-1]]}.")
    settings = {dotted(keys) for keys in (*SETTING_KEYS, *all_keys(BehaviorSettings))}
    settings |= {dotted(keys) for keys in all_keys(RunConfig) if len(keys) > 1}
    homes = sorted((setting for setting in settings if setting.split(".")[-1] == parts[-1]), key=len) if parts else []
    tails = [dotted(parts[at:]) for at in range(len(parts))]
    for nearest in homes or [match for tail in tails for match in difflib.get_close_matches(tail, settings, n=1)]:
        raise UserError(f"{flag}: unknown key {key!r}. Did you mean {nearest!r}?")
    raise UserError(f"{flag}: unknown key {key!r}. {suggest(key, BehaviorSettings.model_fields)}")

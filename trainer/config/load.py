"""Makes a config: read the file, translate mlagents-learn's keys, merge the layers, validate."""

import copy
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from agents.migrations import upgrade_sections
from agents.settings import NARROWED
from brains.errors import UserError, suggest
from brains.trees import Keys, Tree, dotted, find, merge, nest, only_nulls, without
from trainer.config import mlagents
from trainer.config.behavior import TYPES, BehaviorSettings, free_form_keys, is_custom
from trainer.config.faults import Places, blame, validate
from trainer.config.flags import Override, agent_overrides, demo_overrides, set_overrides
from trainer.config.parameters import Value, behavior_name
from trainer.config.reader import read
from trainer.config.run import FORMAT_VERSION, RunConfig

log = logging.getLogger(__name__)

# An empty one of these says nothing. Any other null undoes the value of a weaker layer.
_CONTAINERS = [("hyperparameters",), ("network_settings",), ("reward_signals",)]
_EXTRINSIC = ("reward_signals", "extrinsic")  # an empty one sets nothing, but mlagents-learn asks whether it is there
_THEIR_DETERMINISTIC = ("network_settings", "deterministic")  # ours lies a level up, where a resume may change it

# By a keyword of `Trainer`, its key in the config.
KEYWORDS = {
    key: f"{section}.{key}"
    for section in ("env_settings", "engine_settings", "checkpoint_settings", "torch_settings")
    for key in type(RunConfig.model_fields[section].default).model_fields
} | {key: f"run_settings.{key}" for key in ("actors", "ray_address", "evaluation_episodes", "watch_rewards")}
KEYWORDS["environment_parameters"] = "environment_parameters"


def configure(env: Any, config: Any, settings: Mapping[str, Any]) -> tuple[RunConfig, Any]:
    """The config with the keywords on top, and the environment: the argument, else the config's, else None."""
    for key in settings.keys() - KEYWORDS.keys():
        raise UserError(f"Trainer has no setting {key!r}. {suggest(key, KEYWORDS)}")
    flags = {KEYWORDS[key]: value for key, value in settings.items() if value is not None}
    if isinstance(env, str | Path) and not (isinstance(config, RunConfig) and env == config.env_settings.env_path):
        flags["env_settings.env_path"] = str(env)
    if isinstance(config, str | Path):
        config = load_config(config, flags=flags)
    elif not isinstance(config, RunConfig):
        config = load_config(base=config, flags=flags)
    elif flags:
        config = load_config(base=config.to_dict(), flags=flags, notes=False)
    place = config.checkpoint_settings
    if place.inference:  # a Trainer would go on to learn, and to write to the run
        raise UserError(
            "`inference` is for the command line. In a script, leave it out and call `evaluate` on "
            "Trainer.load(RUN, learning=False)."
        )
    if place.resume and place.run_id is None:
        raise UserError("Resuming needs the run_id of the run.")
    return config, config.env_settings.env_path if env is None else env


class ConfigFile(NamedTuple):
    """A file as it was written, and the line of each key."""

    path: Path
    tree: Tree
    lines: Mapping[Keys, int]

    @classmethod
    def read(cls, path: Path | str) -> "ConfigFile":
        return cls(Path(path), *read(Path(path)))


def load_config(
    path: Path | str | ConfigFile | None = None,
    *,
    base: Mapping[str, Any] | None = None,
    agents: Sequence[str] = (),
    sets: Sequence[str] = (),
    flags: Mapping[str, Any] = {},
    notes: bool = True,
    demos: Sequence[str] = (),
) -> RunConfig:
    """The config made of these layers, weakest first. With `notes`, what it leaves out is logged.

    `base` is shaped like a config file. Each of `agents` is `TYPE` or `BRAIN=TYPE`, and each of `sets` is
    `KEY=VALUE`. `flags` has dotted keys from the top, such as `env_settings.seed`; its None values say nothing.
    Each of `demos` is `PATH` or `BRAIN=PATH`.
    """
    file = path if isinstance(path, ConfigFile | None) else ConfigFile.read(path)
    draft = _Draft(base)
    if file:
        draft.add_file(file, agents)
    overrides = draft.add_flags(agents, demos, sets, flags)
    config = _validate(draft.tree, draft.places)
    for name in (None, *config.behaviors):
        config.resolve(name)
    config._cleared = _cleared(draft.tree, overrides)
    if file:
        _refuse_another_runs_place(file.path, config, overrides)
    if notes:
        for note in draft.notes:
            log.warning("%s", note)
        _note_unused(config)
    return config


def whereabouts(file: ConfigFile | None, sets: Sequence[str], flags: Mapping[str, Any]) -> RunConfig:
    """A config that only tells a run's folder and environment.

    Behaviours are unchecked, as a resumed run decides their algorithms.
    """
    draft = _Draft(None)
    if file:
        draft.add_file(file, ())
    own = [text for text in sets if text.startswith(("checkpoint_settings.", "env_settings."))]
    overrides = draft.add_flags((), (), own, flags)
    config = _validate(draft.tree, draft.places)
    if file:
        _refuse_another_runs_place(file.path, config, overrides)
    return config


class _Draft:
    """The layers so far as one tree, where each key was written, and what the user should hear of."""

    def __init__(self, base: Mapping[str, Any] | None) -> None:
        self.places: Places = {}
        self.tree = _tidy(to_jsonable_python(dict(base or {})), self.places)
        self.notes: list[str] = []
        self._has_base = base is not None
        self._poca: list[Keys] = []  # the sections that asked for that trainer

    def add_file(self, file: ConfigFile, agents: Sequence[str]) -> None:
        self.places |= {_without_team(keys): f"{file.path}, line {line}" for keys, line in file.lines.items()}
        mlagents.refuse_flat_layout(file.tree, RunConfig.model_fields, file.path)
        if not file.tree:
            self.notes.append(f"{file.path} is empty, so it changes no setting.")
        written = _tidy(copy.deepcopy(file.tree), self.places)
        _require_known_types(written, self.places)
        written = self._translate(written, file.path, agents)
        parameters = self.tree["environment_parameters"] | written["environment_parameters"]  # each is replaced whole
        self.tree = merge(self.tree, written) | {"environment_parameters": parameters}

    def _translate(self, written: Tree, path: Path, agents: Sequence[str]) -> Tree:
        """From mlagents-learn's keys and trainers to ours."""
        doubtful = {root[-1]: mlagents.half_converted(section) for root, section in _sections(written).items()}
        written, foreign, remarks = mlagents.translate(written, partial(_is_replaced, self.tree, agents))
        owner = "mlagents-learn's trainers"
        for root, section in _sections(written).items():
            kind = section.get("trainer_type")
            if kind == mlagents.THEIR_SAC:
                owner = "SAC, which another algorithm replaces, or to mlagents-learn's trainers"
            if kind == "poca" and not self._has_base:
                self._poca.append(root)
            if kind in mlagents.FOREIGN_TRAINERS and self._has_base:
                del section["trainer_type"]  # the stored run has its algorithms already
            elif kind in mlagents.FOREIGN_TRAINERS:
                section["trainer_type"] = "auto"
        if foreign:
            self.notes.append(f"Left out of {path}, as they apply only to {owner}: {', '.join(foreign)}.")
        self.notes += remarks
        for name, keys in doubtful.items():
            if keys:
                self.notes.append(f"{name} has keys of PPO. Remove {', '.join(keys)} too, if they hold PPO's values.")
        return written

    def add_flags(
        self, agents: Sequence[str], demos: Sequence[str], sets: Sequence[str], flags: Mapping[str, Any]
    ) -> list[Override]:
        """The last layer. Returns the keys that it set."""
        overrides = [*agent_overrides(agents), *demo_overrides(demos)]
        named = [override.keys[1] for override in overrides if override.keys[0] == "behaviors"]
        overrides += set_overrides(sets, [*self.tree["behaviors"], *named])
        overrides += [
            Override(tuple(key.split(".")), to_jsonable_python(value), "The arguments")
            for key, value in flags.items()
            if value is not None
        ]
        if switched := _drop_free_form_keys(self.tree, _override(self.tree, overrides, {})):
            self.notes.append(f"Left out, as they were written for another algorithm: {', '.join(switched)}.")
        self.tree = _override(self.tree, overrides, self.places)
        for root in self._poca:  # unless the user says otherwise, or brings a class that may know nothing of it
            said = merge(self.tree["default_settings"], own := _sections(self.tree)[root])
            if said.get("team_credit") is None and not is_custom(said.get("trainer_type")):
                own["team_credit"] = True
        return overrides


def _refuse_another_runs_place(path: Path, config: RunConfig, overrides: list[Override]) -> None:
    """The config in a run's folder still names the original, once that folder is copied or renamed."""
    if any(keys[-1] == "run_id" for keys, *_ in overrides):
        return
    place, home = config.checkpoint_settings, path.absolute().parent
    is_record = path.name == "configuration.yaml" and (home / "checkpoints").is_dir()
    if is_record and (place.resume or place.force) and place.run_id is not None:
        named = Path(place.results_dir) / place.run_id
        if named.exists() and not named.samefile(home):
            raise UserError(
                f"{path} lies in one run and names another, {named}. Say which you mean, with --run-id and, if it "
                "lies elsewhere, --results-dir."
            )


def _without_team(keys: Keys) -> Keys:
    return (keys[0], behavior_name(keys[1]), *keys[2:]) if keys[0] == "behaviors" and len(keys) > 1 else keys


def _sections(tree: Tree) -> dict[Keys, Tree]:
    own: dict[Keys, Tree] = {("behaviors", name): section for name, section in tree["behaviors"].items()}
    return {("default_settings",): tree["default_settings"], **own}


def _tidy(tree: Tree, places: Places) -> Tree:
    """One layer with the sections that the later steps count on, and without empty ones or team suffixes."""
    version = tree.get("format_version")
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        message = f"this config has format {version}, and this trainer reads {FORMAT_VERSION}. Upgrade the trainer."
        raise blame(places, [()], ("format_version",), message)

    def section(value: Any, *keys: str) -> Tree:
        if not isinstance(value, dict | None):
            raise blame(places, [()], keys, f"must be a section of `key: value` lines, but is {value!r:.40}.")
        return value or {}

    def behavior(value: Any, *keys: str) -> Tree:
        settings = section(value, *keys)
        for container in _CONTAINERS:
            if find(settings, container) is None and isinstance(find(settings, container[:-1]), dict):
                settings = without(settings, nest(container, None))
        if isinstance(signals := settings.get("reward_signals"), dict) and signals.get("extrinsic", {}) is None:
            settings = merge(settings, nest(_EXTRINSIC, {}))
        if (deterministic := find(settings, _THEIR_DETERMINISTIC)) is not None:
            settings = without(settings, nest(_THEIR_DETERMINISTIC, None)) | {"deterministic": deterministic}
        if isinstance(kind := settings.get("trainer_type"), str) and ":" not in kind:
            return settings | {"trainer_type": kind.lower()}
        return dict(settings)

    for key in (key for key in tree if key in BehaviorSettings.model_fields):
        raise blame(places, [()], (key,), "is a behaviour's setting. Indent it below `default_settings:`.")
    behaviors: Tree = {}
    for written_name, value in section(tree.get("behaviors"), "behaviors").items():
        name = behavior_name(written_name)
        if name in BehaviorSettings.model_fields:
            raise blame(places, [()], ("behaviors", name), "is a setting. Indent it below a behaviour's name.")
        settings = behavior(value, "behaviors", name)
        if behaviors.setdefault(name, settings) != settings:
            raise blame(
                places,
                [()],
                ("behaviors", name),
                "its teams share one brain, but their settings differ. Keep one section.",
            )
    default = behavior(tree.get("default_settings"), "default_settings")
    if version in range(1, FORMAT_VERSION):
        default, behaviors = upgrade_sections(default, behaviors, version)
        tree = tree | {"format_version": FORMAT_VERSION}
    return {key: value for key, value in tree.items() if value is not None or key not in RunConfig.model_fields} | {
        "default_settings": default,
        "behaviors": behaviors,
        "environment_parameters": section(tree.get("environment_parameters"), "environment_parameters"),
    }


def _override(tree: Tree, overrides: list[Override], places: Places) -> Tree:
    # A flag for one behaviour beats a flag for all, in whichever order they were typed.
    for keys, value, flag in sorted(overrides, key=lambda override: override.keys[0] == "behaviors"):
        beaten = [keys]
        if keys[0] == "default_settings" and isinstance(patch := nest(keys[1:], value), dict):
            tree = tree | {"behaviors": {name: without(own, patch) for name, own in tree["behaviors"].items()}}
            beaten += [("behaviors", name, *keys[1:]) for name in tree["behaviors"]]
        for place in [place for place in places for start in beaten if place[: len(start)] == start]:
            places.pop(place, None)
        for length in range(2, len(keys) + 1):
            places.setdefault(keys[:length], flag)
        if keys[0] == "environment_parameters" and len(keys) == 2:
            tree = without(tree, nest(keys, None))  # a sampler and a curriculum do not mix
            if value is None:
                continue
        tree = _tidy(merge(tree, nest(keys, value)), places)
    return tree


def _drop_free_form_keys(tree: Tree, overridden: Tree) -> list[str]:
    """Removes from `tree` what only a user's class takes, where a flag chose one of our algorithms in its place."""
    dropped = []
    for root, section in _sections(tree).items():
        before, after = (
            find(layer, (*root, "trainer_type")) or layer["default_settings"].get("trainer_type")
            for layer in (tree, overridden)
        )
        if is_custom(before) and not is_custom(after):
            for keys in free_form_keys(section):
                section.update(without(section, nest(keys, None)))
                dropped.append(dotted(root + keys))
    return dropped


def _require_known_types(tree: Tree, places: Places) -> None:
    """Also where a flag replaces it, a file's type says what its hyperparameters mean."""
    known = [*TYPES, *set(mlagents.FOREIGN_TRAINERS) - {mlagents.THEIR_SAC}]
    for root, section in _sections(tree).items():
        if (kind := section.get("trainer_type")) is not None and kind not in known and not is_custom(kind):
            message = f"unknown algorithm {kind!r}. {suggest(kind, known)} Your own is written MODULE:CLASS."
            raise blame(places, [root], ("trainer_type",), message)


def _is_replaced(stored: Tree, agents: Sequence[str], name: str | None, sac: str) -> bool:
    """Whether a flag or a stored run gives this behaviour, or with None all, another algorithm than its kind of SAC."""
    tree = _override(stored, list(agent_overrides(agents)), {})
    kind = find(tree["behaviors"].get(name), ("trainer_type",)) or tree["default_settings"].get("trainer_type")
    return kind not in (None, "sac", sac)


def _validate(tree: Tree, places: Places) -> RunConfig:
    parameters = {}
    for name, given in tree["environment_parameters"].items():
        if not isinstance(given, dict) or any(key.startswith("sampl") for key in given):
            validate(Value, given, places, [("environment_parameters", name)])  # so that a fault has the written keys
            given = {"curriculum": [{"value": given}]}
        parameters[name] = given
    config = validate(RunConfig, tree | {"environment_parameters": parameters}, places)
    config._places = places
    return config


def _cleared(tree: Tree, overrides: list[Override]) -> Tree:
    """Only a flag clears the game's settings, as the files of mlagents-learn list those that they leave unset."""
    cleared = only_nulls({key: tree.get(key, {}) for key in ("run_settings", "engine_settings")})
    for keys, value, _ in overrides:
        if len(keys) <= 2 and keys[0] in ("env_settings", "environment_parameters", "torch_settings"):
            cleared = merge(cleared, only_nulls(nest(keys, value)))
    return cleared


def _note_unused(config: RunConfig) -> None:
    users: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in (*config.behaviors, None):
        settings, left_out = config.resolve(name)
        for keys, owner in left_out.items():
            who = name or ("any other behaviour" if config.behaviors else "every behaviour")
            users[dotted(keys), owner].append(f"{who} ({settings.trainer_type})")
    for (key, owner), names in users.items():
        advice = f" {NARROWED[last]}." if (last := key.rpartition(".")[2]) in NARROWED else ""
        log.warning("%s is left out for %s: only %s uses it.%s", key, ", ".join(names), owner, advice)
    for name, lessons in config.environment_parameters.items():
        if lessons.curriculum[-1].completion_criteria:
            log.warning("The last lesson of %s never ends, so its completion_criteria are left out.", name)

"""The config of a run that carries on from a checkpoint, and which settings it may change."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from brains.brain import BrainSet
from brains.envs.opening import env_path, is_build
from brains.envs.wrappers.base import Wrapper
from brains.envs.wrappers.builtin import make_wrappers
from brains.errors import UserError
from brains.trees import Tree, dotted, leaves, merge, without
from trainer.config import BehaviorSettings, RunConfig, load_config
from trainer.config.agents import agent_class
from trainer.config.reader import read
from trainer.storage import trust
from trainer.storage.checkpoint import Checkpoint

log = logging.getLogger(__name__)


def is_cloning(config: RunConfig, stored: Checkpoint | None) -> bool:
    """Whether a run has recordings, and no environment. `stored` is the checkpoint that it resumes from."""
    if stored and not config.env_settings.env_path:
        config = stored.run_config
    return config.env_settings.env_path is None and bool(config.demo_paths())


def resumed_config(
    stored: Checkpoint, new: RunConfig, source: Any, learning: bool = True, needs_env: bool = True
) -> tuple[RunConfig, Any]:
    """The stored config with what `new` sets on top, and the environment. A change that cannot apply is refused."""
    base, given, before = without(stored.config, new.cleared), new.to_dict(), stored.run_config
    environment = base.get("env_settings", {}) | {"env_path": before.env_settings.env_path}
    is_named = source is not None or not needs_env
    if not is_named and (source := environment.get("env_path")) is None:
        cure = "Name an environment with --env, or pass `env`."
        raise UserError(f"{stored.path} was trained on an environment object, or on recordings alone. {cure}")
    if is_named:
        arguments = environment.get("env_args") if "env_args" not in given.get("env_settings", {}) else None
        if arguments and _arguments_carry_over(stored, source, new):
            log.info("%s passes on its arguments %s.", stored.path, arguments)
        elif arguments:
            cure = "Give them with --env-args if you want them."
            log.warning("The arguments that %s stored, %s, are left out. %s", stored.path, arguments, cure)
            del environment["env_args"]
        environment.pop("env_path", None)
    if replaced := given.get("env_settings", {}).get("env_args"):
        named = {argument.partition("=")[0] for argument in replaced}
        if lost := [each for each in before.env_settings.env_args if each.partition("=")[0] not in named]:
            log.warning("--env-args replaces all that %s stored, so these are left out: %s.", stored.path, lost)
    if source == "editor" != before.env_settings.env_path:  # it plays one instance, on a port of its own
        environment = without(environment, {"base_port": None, "num_envs": None})
        base = without(base, {"run_settings": {"actors": None, "ray_address": None}})
    if not learning:  # a game is watched alone, in its window, at its normal speed
        environment = {key: value for key, value in environment.items() if key not in ("base_port", "num_envs")}
        base = {key: value for key, value in base.items() if key not in ("engine_settings", "torch_settings")}
        base["run_settings"] = {"max_t": base.get("run_settings", {}).get("max_t")}
    base["env_settings"] = environment
    # What is now set for all behaviours beats what was stored for one.
    stored_sections = base.get("behaviors", {}).items()
    base["behaviors"] = {name: without(own, given.get("default_settings", {})) for name, own in stored_sections}
    parameters = base.get("environment_parameters", {}) | given["environment_parameters"]
    tree = merge(merge(base, given), {"behaviors": _kept_as_r2d2(stored, given)})
    config = load_config(base=tree | {"environment_parameters": parameters}, notes=False)
    stored.check_trust(without(base, given), new.checkpoint_settings.trust)  # what the user names is theirs
    if learning:
        changes = [
            f"behaviors.{name}.{change}"
            for name in stored.names()
            for change in _fixed_changes(before.behavior(name), config.behavior(name), name)
        ]
        changes += ["env_wrappers"] * (before.env_wrappers != config.env_wrappers)
        changes += ["env_settings.seed"] * (before.env_settings.seed != config.env_settings.seed)
        changes += ["--mirror"] * (before.run_settings.mirror != config.run_settings.mirror)
        if changes:
            raise UserError(
                f"A resumed run cannot change {', '.join(changes)}. Leave that as it was, or start a new run, "
                "which --initialize-from can give the old one's weights."
            )
    return config, source


def _kept_as_r2d2(stored: Checkpoint, given: Tree) -> Tree:
    """Releases 1.0 and 1.1 ran `sac` with a memory as R2D2. Such a run still resumes with the config that began it."""
    kept = {}
    for name in stored.names():
        asked = merge(given.get("default_settings", {}), given.get("behaviors", {}).get(name, {}))
        own = stored.config["behaviors"].get(name, {})
        if (own.get("trainer_type"), asked.get("trainer_type")) == ("r2d2", "sac"):
            log.warning("%r was trained by R2D2, so it goes on as R2D2, with its stored hyperparameters.", name)
            kept[name] = {key: own[key] for key in ("trainer_type", "hyperparameters") if key in own}
    return kept


def note_edits(file: Path, stored: Checkpoint, resumed: RunConfig) -> None:
    """A run's configuration.yaml is a record, which a resume writes anew."""
    try:
        written = dict(leaves(without(read(file)[0], {"checkpoint_settings": None, "format_version": None})))
    except UserError:  # the run does not need it
        return
    names = stored.names()
    before, after = (dict(leaves(yaml.safe_load(each.to_yaml(names)))) for each in (stored.run_config, resumed))
    known = written.keys() & before.keys() & after.keys()
    if edits := sorted(dotted(keys) for keys in known if written[keys] not in (before[keys], after[keys])):
        log.warning(
            "%s differs from the checkpoint in %s. It is only a record, and is written anew. To change a setting, "
            "use --set, or name that file as the config.",
            *(file, ", ".join(edits)),
        )


def note_other_wrappers(stored: Checkpoint, wrappers: Sequence[Wrapper] | None) -> None:
    before, after = stored.run_config.env_wrappers, [wrapper.entry() for wrapper in wrappers or ()]
    if wrappers is None or before == after:
        return
    with suppress(UserError):  # a config may write the same ones more briefly
        if [wrapper.entry() for wrapper in make_wrappers(before)] == after:
            return
    log.warning("The run was trained with the wrappers %s, and goes on with %s.", before, after)


def note_other_agents(stored: Checkpoint, brain_set: BrainSet) -> None:
    """Warn if a script's agents differ in settings that the stored weights and replay buffer depend on."""
    for name, brain in brain_set:
        agent, before = brain.agents[0], stored.config["behaviors"].get(name, {}).get("hyperparameters", {})
        after = agent.config_section()["hyperparameters"] if agent.Settings else {}
        fixed = [key for key in before if key in after and f"hyperparameters.{key}" in agent.fixed_on_resume]
        if changes := [f"{key} ({before[key]} -> {after[key]})" for key in fixed if before[key] != after[key]]:
            log.warning(
                "%r was trained with other settings, and its weights and replay buffer depend on them: %s.",
                name,
                ", ".join(changes),
            )


def _fixed_changes(before: BehaviorSettings, after: BehaviorSettings, brain: str) -> list[str]:
    """The changed settings that a resumed brain cannot take on, each as "key (old -> new)"."""
    if before.trainer_type != after.trainer_type:
        return [f"trainer_type ({before.trainer_type} -> {after.trainer_type})"]
    old, new = ({dotted(keys): value for keys, value in leaves(each.spelled_out())} for each in (before, after))
    keys = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
    keys = {key for key in keys if key.startswith(agent_class(before, brain).fixed_on_resume)}
    if not all("reward_signals.rnd.strength" in values for values in (old, new)):  # curiosity may come and go
        keys = {key for key in keys if ".rnd." not in key}
    return [f"{key} ({old.get(key)} -> {new.get(key)})" for key in sorted(keys)]


def _arguments_carry_over(stored: Checkpoint, source: Any, new: RunConfig) -> bool:
    """Whether the stored env_args apply. They must be for the same environment and, for a build, be trusted."""
    environment = stored.config["env_settings"]
    if (path := env_path(source)) is None or path != environment.get("env_path"):
        return False
    launch = trust.Launch("starts", path, tuple(environment["env_args"]))
    return not is_build(source) or trust.is_recorded(launch) or new.checkpoint_settings.trust

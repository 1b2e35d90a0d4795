"""From a trainer's arguments, and from a checkpoint, to a config and an environment."""

from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from agents.backend.device import choose_device
from brains.envs.opening import is_build
from brains.errors import UserError, suggest
from brains.imports import is_users_own
from trainer.config import RunConfig, load_config
from trainer.config.agents import fixed_changes
from trainer.config.tree import merge, without
from trainer.storage.checkpoint import Checkpoint

# By a keyword of `Trainer`, its key in the config.
KEYWORDS = {
    key: f"{section}.{key}"
    for section in ("env_settings", "engine_settings", "checkpoint_settings", "torch_settings")
    for key in type(RunConfig.model_fields[section].default).model_fields
} | {key: f"run_settings.{key}" for key in ("actors", "ray_address", "evaluation_episodes")}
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
    if place.resume and place.run_id is None:
        raise UserError("Resuming needs the run_id of the run.")
    choose_device(config.torch_settings.device)
    return config, config.env_settings.env_path if env is None else env


def resumed_config(stored: Checkpoint, new: RunConfig, source: Any, learning: bool = True) -> tuple[RunConfig, Any]:
    """The stored config with what `new` sets on top, and the environment. A change that cannot apply is refused."""
    base, given, before = dict(stored.config), new.to_dict(), load_config(base=stored.config, notes=False)
    environment = dict(base.get("env_settings", {}))
    if source is None:
        source = _stored_env(stored, environment)
    elif not isinstance(source, str | Path) or env_path(source) != environment.get("env_path"):
        # Arguments are for the environment that they were given to, or for a new build of the same game.
        same_kind = is_build(source) and is_build(environment.get("env_path"))
        environment = {k: v for k, v in environment.items() if k != "env_path" and (k != "env_args" or same_kind)}
    if not learning:  # a game is watched alone, in its window, at its normal speed
        environment = {key: value for key, value in environment.items() if key not in ("base_port", "num_envs")}
        base = {key: value for key, value in base.items() if key not in ("engine_settings", "torch_settings")}
        base["run_settings"] = {"max_t": before.run_settings.max_t}
    base["env_settings"] = environment
    # What is now set for all behaviours beats what was stored for one.
    stored_sections = base.get("behaviors", {}).items()
    base["behaviors"] = {name: without(own, given.get("default_settings", {})) for name, own in stored_sections}
    parameters = base["environment_parameters"] | given["environment_parameters"]
    config = load_config(base=merge(base, given) | {"environment_parameters": parameters}, notes=False)
    if learning:
        changes = [
            f"behaviors.{name}.{change}"
            for name in stored.names()
            for change in fixed_changes(before.behavior(name), config.behavior(name), name)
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


def _stored_env(stored: Checkpoint, environment: Mapping[str, Any]) -> str:
    source = environment.get("env_path")
    if source is None:
        raise UserError(f"{stored.path} was trained on an environment object. Name one with --env, or pass `env`.")
    arguments = environment.get("env_args") or []
    on_another_machine = PureWindowsPath(source).drive.startswith("\\\\")
    if on_another_machine or (arguments and not _may_take_stored_arguments(source)):
        raise UserError(f"{stored.path} would run {source!r} with {arguments}. If you trust that, pass --env {source}.")
    return source


def _may_take_stored_arguments(source: str) -> bool:
    """Any function or program with any arguments would be code that the checkpoint runs."""
    if source.startswith("python:"):
        return is_users_own(source.removeprefix("python:"), "The checkpoint's environment")
    if is_build(source):
        from brains.envs.unity.builds import find_program, is_unity_player

        return is_unity_player(find_program(Path(source)))
    return True


def env_path(source: str | Path) -> str:
    """As a checkpoint stores it: a build is found again from any folder."""
    return str(Path(source).absolute()) if is_build(source) else str(source)

"""From a trainer's arguments, and from a checkpoint, to a config and an environment."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agents.backend.device import choose_device
from brains.envs.opening import is_build
from brains.errors import UserError, suggest
from trainer.config import RunConfig, load_config
from trainer.config.agents import fixed_changes
from trainer.config.tree import merge, without
from trainer.storage import trust
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.file_format import DamagedError
from trainer.storage.metrics import read_rows
from trainer.storage.run_folder import checkpoints_in

log = logging.getLogger(__name__)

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
    is_named = source is not None
    if not is_named and (source := environment.get("env_path")) is None:
        raise UserError(f"{stored.path} was trained on an environment object. Name one with --env, or pass `env`.")
    if is_named:
        arguments = environment.get("env_args") if "env_args" not in given.get("env_settings", {}) else None
        if arguments and _arguments_carry_over(stored, source, new):
            log.info("%s passes on its arguments %s.", stored.path, arguments)
        elif arguments:
            cure = "Give them with --env-args if you want them."
            log.warning("The arguments that %s stored, %s, are left out. %s", stored.path, arguments, cure)
            del environment["env_args"]
        environment.pop("env_path", None)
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
    stored.check_trust(without(base, given), new.checkpoint_settings.trust)  # what the user names is theirs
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


def _arguments_carry_over(stored: Checkpoint, source: Any, new: RunConfig) -> bool:
    """Only to the environment that they were stored for. A program takes them only if they are the user's own."""
    environment = stored.config["env_settings"]
    if not isinstance(source, str | Path) or env_path(source) != environment.get("env_path"):
        return False
    launch = trust.Launch("starts", env_path(source), tuple(environment["env_args"]))
    return not is_build(source) or trust.is_recorded(launch) or stored.is_trusted(new.checkpoint_settings.trust)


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
            "The run's latest.ckpt is %s, so it resumes from %s. Its replay is lost, and the %s steps logged since.",
            "damaged" if paths[0].name == "latest.ckpt" else "missing",
            stored.path,
            f"{max(reached - stored.steps, 0):,}",
        )
    return stored


def env_path(source: str | Path) -> str:
    """As a checkpoint stores it: a build is found again from any folder."""
    return str(Path(source).absolute()) if is_build(source) else str(source)

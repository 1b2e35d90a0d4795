"""What a `trainer train` command means without saying so, as mlagents-learn would read it."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from brains.envs.base import EDITOR_PORT
from brains.loop.runner import DEFAULT_ENV
from brains.trees import find
from trainer.config import RunConfig, mlagents
from trainer.config.load import ConfigFile, whereabouts
from trainer.storage.run_folder import checkpoints_in, is_mlagents_run, run_path

log = logging.getLogger(__name__)

_BASE_PORT, _RESUME = "env_settings.base_port", "checkpoint_settings.resume"


def implied_flags(
    file: ConfigFile | None, sets: Sequence[str], flags: Mapping[str, Any], demos: Sequence[str]
) -> dict[str, Any]:
    """The flags to add. A run that is resumed goes on in the environment that it stored."""
    config = whereabouts(file, sets, flags)
    implied = _what_to_play(config) if config.checkpoint_settings.inference else {}
    if implied.get(_RESUME, config.checkpoint_settings.resume):
        return implied
    return implied | _where_to_play(config, file, flags, demos)


def _what_to_play(config: RunConfig) -> dict[str, Any]:
    """--inference plays what the run's folder holds: our checkpoint, or the models that mlagents-learn left there."""
    place = config.checkpoint_settings
    if place.run_id is None or (place.initialize_from and not place.resume):
        return {}
    folder = run_path(Path(place.results_dir), place.run_id)
    if is_mlagents_run(folder):
        return {_RESUME: False, "checkpoint_settings.initialize_from": place.run_id}
    return {_RESUME: True} if checkpoints_in(folder) else {}


def _where_to_play(
    config: RunConfig, file: ConfigFile | None, flags: Mapping[str, Any], demos: Sequence[str]
) -> dict[str, Any]:
    """A config or a run id that names no game means the Editor."""
    place = config.checkpoint_settings
    if config.env_settings.env_path or (file is None and place.run_id is None):
        return {}

    # mlagents-learn always needs a game, so in its configs recordings are no request to learn from them alone.
    is_theirs = file is not None and mlagents.is_written_for_it(file.tree)
    if not place.inference and (demos or (config.demo_paths() and not is_theirs)):
        return {}
    other = "To learn from the recordings alone, give them with --demo." if config.demo_paths() else ""
    other = other or f"For the built-in demo, add --env {DEFAULT_ENV}."
    log.info("There is no --env, so the game is the one in the Unity Editor. %s", other)
    implied: dict[str, Any] = {"env_settings.env_path": "editor"}
    written_port = file and find(file.tree, tuple(_BASE_PORT.split(".")))
    if is_theirs and written_port and written_port == config.env_settings.base_port and _BASE_PORT not in flags:
        implied[_BASE_PORT] = EDITOR_PORT  # there it is the port of builds only
    return implied

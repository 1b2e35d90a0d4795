"""Opens whatever `--env` or a script names as an `Env`."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from brains.envs.base import Env, EnvOptions
from brains.errors import UserError, suggest
from brains.imports import import_object
from brains.yaml_loader import Loader

KINDS = ("builtin", "gym", "pettingzoo", "python")


def open_env(source: Any, options: EnvOptions = EnvOptions()) -> Env:  # noqa: B008 - frozen
    """Start one instance of `source`: anything `--env` takes, an environment object, or a function that makes one."""
    if options.side_channels and not (is_build(source) or source == "editor"):
        raise UserError("Only a Unity game has side channels. Name a build or 'editor', or leave out side_channels.")
    if not isinstance(source, str | Path):
        return _adapt(source() if callable(source) and not is_env_object(source) else source, options)

    kind, name = _split(source)
    if kind in ("build", "editor"):
        from brains.envs.unity import open_unity

        if options.no_graphics_monitor and options.copy:
            options = replace(options, no_graphics=True)
        return open_unity(Path(source) if kind == "build" else None, options)
    if kind not in KINDS:
        known = suggest(f"{kind}:", [f"{known}:" for known in KINDS])
        raise UserError(f"{source!r} is no file or folder, and '{kind}:' is no kind of environment. {known}")

    keywords = parse_keywords(options.env_args)
    if kind == "builtin":
        return _scene(name, {"seed": options.seed, **keywords})
    if kind == "gym":
        from brains.envs.adapters.gym import make_gym

        return _adapt(make_gym(name, keywords, options.render), options)
    if kind == "pettingzoo":
        from brains.envs.adapters.zoo import make_zoo

        return _adapt(make_zoo(name, keywords, options.render), options)
    factory = import_object(name, "--env")
    if not callable(factory):
        raise UserError(f"--env: {name!r} is not a function or class. Write python:MODULE:FACTORY.")
    return _adapt(call_with(factory, keywords, f"--env-args of {source}"), options)


def is_env_object(source: Any) -> bool:
    """Whether `source` is one environment, as opposed to a name or a function that makes them."""
    return hasattr(source, "reset") and not isinstance(source, type)


def is_build(source: Any) -> bool:
    """Whether `source` is the path of a Unity build, existing or not. The Editor is not one."""
    return isinstance(source, str | Path) and _split(source)[0] == "build"


def env_path(source: Any) -> str | None:
    """The source as a checkpoint stores it, with a build's path made absolute. An object or function has none."""
    if not isinstance(source, str | Path):
        return None
    return str(Path(source).absolute()) if is_build(source) else str(source)


def scene_defaults(source: Any, env_args: Sequence[str] = ()) -> dict[str, Any]:
    """The part of a config that a built-in scene brings, and {} for any other source."""
    if not isinstance(source, str) or _split(source)[0] != "builtin":
        return {}
    budgets = _scene(_split(source)[1], parse_keywords(env_args)).budgets
    return {"behaviors": {name: {"max_steps": steps} for name, steps in budgets.items()}}


def parse_keywords(env_args: Sequence[str]) -> dict[str, Any]:
    """KEY=VALUE pairs, each value read as YAML."""
    keywords = {}
    for pair in env_args:
        key, equals, text = pair.partition("=")
        if not equals or not key.isidentifier():
            raise UserError(f"--env-args: write {pair!r} as KEY=VALUE. Only a Unity build takes other arguments.")
        try:
            keywords[key] = yaml.load(text, Loader)
        except (yaml.YAMLError, ValueError) as error:
            raise UserError(f"--env-args: the value in {pair!r} is not valid YAML. Quote it if it is text.") from error
    return keywords


def call_with(function: Callable[..., Any], keywords: dict[str, Any], place: str, *arguments: Any) -> Any:
    """`function(*arguments, **keywords)`, with `place` blamed if the keywords do not fit its signature."""
    signature = inspect.signature(function)
    try:
        signature.bind_partial(*arguments, **keywords)
    except TypeError as error:
        unknown = next((key for key in keywords if key not in signature.parameters), "")
        raise UserError(f"{place}: unknown setting {unknown!r}. {suggest(unknown, signature.parameters)}") from error
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise UserError(f"{place}: {error}.") from error
    return function(*arguments, **keywords)


def _split(source: str | Path) -> tuple[str, str]:
    """(kind, name). A single letter before the colon is a Windows drive."""
    if source == "editor":
        return "editor", ""
    prefixed = re.fullmatch(r"([A-Za-z]\w+):(.*)", source) if isinstance(source, str) else None
    if prefixed and (prefixed[1] in KINDS or not Path(source).exists()):
        return prefixed[1], prefixed[2]
    return "build", str(source)


def _scene(name: str, keywords: dict[str, Any]) -> Any:
    from brains.envs.scenes import SCENES

    if name not in SCENES:
        raise UserError(f"There is no built-in scene {name!r}. {suggest(name, SCENES)}")
    return call_with(SCENES[name], keywords, f"--env-args of builtin:{name}")


def _adapt(env: Any, options: EnvOptions) -> Env:
    if isinstance(env, Env):
        return env
    # An object can only be PettingZoo's if PettingZoo has been imported.
    if pettingzoo := sys.modules.get("pettingzoo"):
        from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

        if isinstance(env, turn_based_aec_to_parallel_wrapper):  # it asks every player for a move, and plays one
            env = env.aec_env
        if isinstance(env, pettingzoo.ParallelEnv):
            from brains.envs.adapters.zoo import ZooEnv

            return ZooEnv(env, options)
        if isinstance(env, pettingzoo.AECEnv):
            from brains.envs.adapters.turns import TurnEnv

            return TurnEnv(env, options)
    if (dm_env := sys.modules.get("dm_env")) and isinstance(env, dm_env.Environment):
        from brains.envs.adapters.dm import DmEnv
        from brains.envs.adapters.gym import GymEnv

        return GymEnv(DmEnv(env), options, type(env).__name__)
    import gymnasium

    if isinstance(env, gymnasium.vector.VectorEnv):
        raise UserError("This is a vector environment. Pass a function that makes a single one, and set --num-envs.")
    if isinstance(env, gymnasium.Env):
        from brains.envs.adapters.gym import GymEnv

        return GymEnv(env, options)
    raise UserError(
        f"A {type(env).__name__} is no environment. Pass a Unity build's path, a name such as 'builtin:pond', "
        "a gymnasium.Env, a PettingZoo ParallelEnv or AECEnv, a dm_env.Environment, a brains.envs.Env, "
        "or a function that returns such an object."
    )

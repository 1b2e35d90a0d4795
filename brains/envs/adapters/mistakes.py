"""Checks what a hand-written environment returns, so that a mistake gives a clear message and no traceback of ours."""

import inspect
import reprlib
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from brains.errors import UserError

RESET = "`return observation, info`, where info may be {}"
STEP = (
    "`return observation, reward, terminated, truncated, info`, where info may be {}. "
    "The old `done` is now `terminated`, or `truncated` at a time limit"
)


def call_reset(env: Any, seed: int | None, name: str) -> Any:
    try:
        return env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        own = env.unwrapped.reset
        lacking = {"seed", "options"} - inspect.signature(own).parameters.keys()
        if any(f"{own.__name__}() got an unexpected keyword argument {key!r}" in str(error) for key in lacking):
            raise UserError(
                f"The reset of {name} lacks an argument. Define it as `def reset(self, seed=None, options=None)`."
            ) from error
        _blame_unpacking(error, f"The reset of {name} does not return two values. End it with {RESET}.")
        raise


def reset(env: Any, seed: int | None, name: str) -> tuple[Any, Mapping]:
    """(observation, info)"""
    result = call_reset(env, seed, name)
    if not isinstance(result, tuple | list) or len(result) != 2 or not isinstance(result[1], Mapping | None):
        raise UserError(f"The reset of {name} returned {brief(result)}. End it with {RESET}.")
    return result[0], result[1] or {}


def step(env: Any, action: Any, name: str) -> tuple[Any, Any, Any, Any, Mapping]:
    """(observation, reward, terminated, truncated, info)"""
    try:
        result = env.step(action)
    except (TypeError, ValueError) as error:
        _blame_unpacking(error, f"The step of {name} does not return five values. End it with {STEP}.")
        raise
    if not isinstance(result, (tuple, list)) or len(result) != 5:
        found = f"{len(result)} values" if isinstance(result, tuple | list) else brief(result)
        raise UserError(f"The step of {name} returned {found}. End it with {STEP}.")
    observation, reward, terminated, truncated, info = result
    return observation, reward, terminated, truncated, info if type(info) is dict else as_dict(info, "info", name)


def as_number(value: Any, what: str, name: str) -> float:
    """A reward or a flag, which may come in an array of one."""
    try:
        return float(value if isinstance(value, (int, float, np.generic)) else np.asarray(value).item())
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} returned {brief(value)} as {what}. Return a single value.") from error


def as_dict(value: Any, what: str, name: str) -> Mapping:
    if not isinstance(value, Mapping | None):
        raise UserError(f"{name} returned {brief(value)} as {what}. Return a dict.")
    return value or {}


def brief(value: Any) -> str:
    """What an environment returned, short enough for a message."""
    return f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else reprlib.repr(value)


def _blame_unpacking(error: Exception, message: str) -> None:
    """A library's wrapper meets a wrong result before we do. An error in the user's own code keeps its traceback."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    library = frame.f_globals.get("__name__", "")
    in_wrapper = library.startswith(("gymnasium.core", "gymnasium.wrappers", "pettingzoo.utils"))
    if in_wrapper and "unpack" in str(error):
        raise UserError(message) from error

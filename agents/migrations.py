"""Reads what agents of earlier releases stored."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from torch import nn

from agents.backend.optimizer import aligned_size

FORMAT_VERSION = 2  # of an agent's state. Format 1 had no number.

# By release and section, the values that it used for settings whose defaults have changed since, or that it lacked.
EARLIER_DEFAULTS: dict[str, dict[str, Any]] = {
    "1.0": {
        "team_credit": False,
        "hyperparameters": {
            "batch_size": 64,
            "learning_rate_schedule": "linear",
            "importance_schedule": "linear",
            "weight_decay": 0.0,
            "averaged_updates": 1,
            "clip_targets": False,
            "exploration_schedule": "linear",
            "exploration_persistence": 1,
            "exploration_against_rivals": 0,
        },
        "network_settings": {"layer_norm": False, "gate": False, "board": False, "subtract_mean_image": False},
        "reward_signals": {"extrinsic": {"gamma": 0.99}},
    }
}
# The same for an agent with memory, by release.
EARLIER_RECURRENT: dict[str, dict[str, Any]] = {
    "1.0": {"hyperparameters": {"batch_size": 16}, "network_settings": {"memory": {"sequence_length": 32}}}
}
_release: ContextVar[str | None] = ContextVar("release", default=None)


@contextmanager
def defaults_of(release: str | None) -> Iterator[None]:
    """Settings that are made inside take that release's defaults, also in a user's class that passes on no keywords."""
    token = _release.set(release or _release.get())
    try:
        yield
    finally:
        _release.reset(token)


def with_earlier_defaults(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    if not (release := _release.get()):
        return given
    if model.model_fields["network_settings"].default.memory:
        given = _over(EARLIER_RECURRENT[release], given)
    n_step = model.model_fields["hyperparameters"].default.n_step  # each agent's is as it was, but it was never open
    return _over({"hyperparameters": {"n_step": n_step}}, _over(EARLIER_DEFAULTS[release], given))


def _over(defaults: dict[str, Any], given: Any) -> Any:
    """`given`, with the defaults that it lacks at any depth."""
    if not isinstance(given := {} if given is None else given, dict):
        return given
    sections = {key: _over(inner, given.get(key)) for key, inner in defaults.items() if isinstance(inner, dict)}
    return defaults | given | sections


def with_later_moments(moments: np.ndarray, stored: Container[str], network: nn.Module) -> np.ndarray:
    """Adam's [2, size], with zeros for the parameters that are not among the `stored` ones, and which come last."""
    later = [each for name, each in network.named_parameters() if name not in stored]
    return np.pad(moments, [(0, 0), (0, sum(map(aligned_size, later)))])


def frames_of_format_1(policy: Any, frame: np.dtype, stored: np.ndarray) -> dict[str, np.ndarray]:
    """Today's fields from the stored bytes [N, size], whose actions and masks are a Q-policy's columns."""
    grid, names = policy.grid, [name for name in frame.names or () if name != "first"]
    changed = {"action": (np.int32, (len(grid.sizes),)), "mask": (bool, (grid.width,))}
    old = stored.view(np.dtype([(name, changed.get(name, frame[name])) for name in names], align=True))[:, 0]
    fields = {name: old[name] for name in names} | {"first": old["action"][:, 0] < 0}
    fields["action"] = np.where(fields["first"][:, None], 0, grid.values[old["action"]])
    if "mask" in names:
        fields["mask"] = old["mask"][:, : frame["mask"].shape[0]]
    return fields

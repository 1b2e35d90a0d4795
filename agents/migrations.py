"""Reads what agents of earlier releases stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from agents.backend.optimizer import ALIGNMENT

FORMAT_VERSION = 2  # of an agent's state. Format 1 had no number.

# By release and section, the values that it used for settings whose defaults have changed since, or that it lacked.
EARLIER_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "1.0": {
        "hyperparameters": {
            "learning_rate_schedule": "linear",
            "importance_schedule": "linear",
            "weight_decay": 0.0,
            "averaged_updates": 1,
            "clip_targets": False,
            "exploration_schedule": "linear",
            "exploration_persistence": 1,
            "exploration_against_rivals": 0,
        },
        "network_settings": {"layer_norm": False, "board": False},
    }
}
_release: ContextVar[str | None] = ContextVar("release", default=None)


@contextmanager
def defaults_of(release: str | None) -> Iterator[None]:
    """Settings that are made inside take that release's defaults, also in a user's class that passes on no keywords."""
    token = _release.set(release)
    try:
        yield
    finally:
        _release.reset(token)


def with_earlier_defaults(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    for section, defaults in EARLIER_DEFAULTS.get(_release.get() or "", {}).items():
        if isinstance(own := given.get(section) or {}, dict):
            known = type(model.model_fields[section].default).model_fields
            given = given | {section: {key: value for key, value in defaults.items() if key in known} | own}
    return {"team_credit": False} | given if _release.get() else given  # no earlier release had it


def moments_of_format_1(moments: np.ndarray, size: int) -> np.ndarray:
    """Adam's [2, size], which now end with those of the values' gain."""
    return np.pad(moments, [(0, 0), (0, min(max(size - np.shape(moments)[-1], 0), ALIGNMENT))])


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

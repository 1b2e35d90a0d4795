"""Reads what agents of earlier releases stored."""

from typing import Any

import numpy as np

FORMAT_VERSION = 2  # of an agent's state. Format 1 had no number.


def frames_of_format_1(policy: Any, stored: np.ndarray, frames: np.ndarray) -> None:
    """Fill frames [N] from the stored bytes [N, size], whose actions and masks are in a Q-policy's columns."""
    grid, names = policy.grid, [name for name in frames.dtype.names or () if name != "first"]
    changed = {"action": (np.int32, (len(grid.sizes),)), "mask": (bool, (grid.width,))}
    old = stored.view(np.dtype([(name, changed.get(name, frames.dtype[name])) for name in names], align=True))[:, 0]
    for name in set(names) - changed.keys():
        frames[name] = old[name]
    frames["first"] = old["action"][:, 0] < 0
    frames["action"] = np.where(frames["first"][:, None], 0, grid.values[old["action"]])
    if "mask" in names:
        frames["mask"] = old["mask"][:, : frames["mask"].shape[1]]

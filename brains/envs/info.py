"""The numbers in the `info` that Gymnasium and PettingZoo return with each step."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np


def numeric_entries(info: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """Its numbers, flags and arrays of them, as new float64 arrays. Nested keys are joined by dots."""
    found: dict[str, np.ndarray] = {}
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, Mapping):
            found |= numeric_entries(value, f"{prefix}{key}.")
        elif key != "action_mask" and isinstance(value, int | float | list | tuple | np.generic | np.ndarray):
            with suppress(ValueError):  # rows of several lengths
                if (array := np.asarray(value)).dtype.kind in "biuf" and array.size:
                    found[f"{prefix}{key}"] = array.astype(float)
    return found

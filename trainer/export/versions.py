"""Where versions of Unity's package, com.unity.ml-agents, need different files."""

import re

from brains.errors import UserError
from brains.specs import Sensor

_VERSION = re.compile(r"v?(\d{1,2})(\.(\d+|x)){0,2}([-+][\w.-]+)?")


def check_version(version: str) -> None:
    """Raises unless a package of this version can load our models."""
    if not (match := _VERSION.fullmatch(version)) or not 2 <= int(match[1]) < 10:  # releases count from 1 to over 20
        raise UserError(
            f"--ml-agents {version} is no version that can load the model. Give the version of ML Agents in Unity's "
            "Package Manager, 2.0 or later, such as 2.0.1 or 4.0.0. The Python package and the releases are "
            "numbered differently."
        )


def uses_barracuda(version: str | None) -> bool:
    """Sentis took its place in 3.0. An unknown version counts as a later one."""
    match = _VERSION.match(version or "")
    return match is not None and int(match[1]) < 3


def depends_on_engine(sensor: Sensor) -> bool:
    """Whether Barracuda and Sentis lay it out differently, as they do a buffer sensor's rows and columns."""
    return len(sensor.shape) == 2 and min(sensor.shape) > 1

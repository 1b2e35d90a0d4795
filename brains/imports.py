"""Finds the user's own code by its MODULE:NAME."""

import importlib.util
import pkgutil
import sys
from pathlib import Path
from typing import Any

from brains.errors import UserError


def import_object(reference: str, place: str, base: type | None = None) -> Any:
    """The object at `reference`, which must be a subclass of `base` if given. `place` is the key or flag to blame."""
    # A console script does not search the working folder. It goes last, so that it hides no installed package, and
    # only when it is needed, or a library's optional import could find a file there that came with a checkpoint.
    top = reference.partition(":")[0].partition(".")[0]
    is_missing = top.isidentifier() and top not in sys.modules and importlib.util.find_spec(top) is None
    if is_missing and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = _resolve(reference)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise UserError(
            f"{place}: cannot import {reference!r} ({error}). "
            "Write it as MODULE:NAME, with the module installed or in the working folder."
        ) from error
    if base is not None and not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{place}: {reference!r} must be a subclass of {base.__name__}.")
    return found


def _resolve(reference: str) -> Any:
    try:
        return pkgutil.resolve_name(reference)
    except AttributeError:
        if ":" in reference:
            raise
    # Without a colon, resolve_name takes a module that fails to import for a missing attribute, and hides the cause.
    return importlib.import_module(reference)


def reference_to(cls: type) -> str:
    """The MODULE:NAME under which `import_object` finds `cls` again."""
    return f"{cls.__module__}:{cls.__qualname__}"

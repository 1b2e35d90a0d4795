"""The errors whose message is meant for the user, and helpers that word them."""

import difflib
import os
import shlex
import subprocess
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake that the user can fix. The message names the cause and the cure."""


class EnvError(RuntimeError):
    """A running environment crashed or hung. Starting it again may help."""


class EditorStopped(EnvError):
    """The Unity Editor has left Play mode. That is no crash: its user will press Play again."""


def pasteable(words: Iterable[str]) -> str:
    """The words as this system's shell reads them. Windows' cmd knows no single quotes."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def suggest(name: object, known: Iterable[object]) -> str:
    """The sentences that follow "unknown X": the nearest known name, and what exists."""
    names = sorted(str(option) for option in known)
    by_lower = {option.lower(): option for option in names}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    hint = f"Did you mean {by_lower[nearest[0]]!r}? " if nearest else ""
    return f"{hint}Known: {', '.join(names) or 'none'}."

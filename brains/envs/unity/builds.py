"""From the path that a user typed to the program to start."""

import os
import shlex
import sys
from pathlib import Path

from brains.errors import UserError, suggest

SYSTEM = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, "Linux")

_SUFFIXES = {".x86_64": "Linux", ".x86": "Linux", ".exe": "Windows", ".app": "macOS"}
_MAGIC = {b"\x7fELF": "Linux", b"MZ": "Windows", b"\xcf\xfa\xed\xfe": "macOS", b"\xca\xfe\xba\xbe": "macOS"}
_USE_THE_EDITOR = "Open it in Unity, and use --env editor."
_OTHER_FORMS = "--env also takes editor, builtin:NAME, gym:ID, pettingzoo:MODULE and python:MODULE:FACTORY."


def find_program(build: Path) -> Path:
    """The executable of a build that is named by its file (with or without suffix), its folder or its .app."""
    try:
        program = _locate(build.expanduser().absolute())
        with program.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise UserError(f"Cannot read the Unity build at {build}: {error}. Check the path and its rights.") from error
    system = next((system for magic, system in _MAGIC.items() if start.startswith(magic)), None)
    is_script = program.suffix.lower() in (".bat", ".cmd") if SYSTEM == "Windows" else start.startswith(b"#!")
    if system is None and not is_script:
        raise UserError(
            f"{program} is not a program. Name a build's .x86_64, .exe, .app or folder, unpacked. {_OTHER_FORMS}"
        )
    if system not in (None, SYSTEM):
        raise UserError(f"{program} is a build for {system}, and this is {SYSTEM}. Build the game for {SYSTEM}.")
    if not os.access(program, os.X_OK):
        cure = shlex.join(["chmod", "+x", str(program)])
        raise UserError(f"{program} is not executable, as is usual after unzipping. Run: {cure}")
    return program


def is_unity_player(program: Path) -> bool:
    """Whether it has a name or a data folder that only Unity gives."""
    folders = program.with_name(f"{program.stem}_Data"), program.parent.parent / "Resources" / "Data"
    return _SUFFIXES.get(program.suffix) == "Linux" or any(folder.is_dir() for folder in folders)


def _locate(path: Path) -> Path:
    if path.suffix == ".unity":
        raise UserError(f"{path} is a scene, and no build. {_USE_THE_EDITOR}")
    if path.is_file():
        return path
    if (bundle := path / "Contents" / "MacOS").is_dir():
        found = [file for file in sorted(bundle.iterdir()) if file.suffix != ".dylib" and file.name[0] != "."]
    else:
        beside = [other for other in _builds_in(path.parent) if other.stem == path.name and other != path]
        found = _best(beside + _builds_in(path))
    if len(found) > 1:
        raise UserError(f"{path} stands for several builds. Name one of: {', '.join(map(str, found))}.")
    if not found and (path / "ProjectSettings").is_dir():
        raise UserError(f"{path} is a Unity project, and no build. {_USE_THE_EDITOR}")
    if not found:
        place = "in" if path.is_dir() else "at"
        raise UserError(f"There is no Unity build {place} {path}. {_hint(path)}{_OTHER_FORMS}")
    return _locate(found[0])


def _hint(path: Path) -> str:
    """What may have been meant: another kind of environment without its prefix, or a build nearby."""
    import gymnasium

    from brains.envs.scenes import SCENES

    for form in ("editor", *(f"builtin:{name}" for name in SCENES), *(f"gym:{name}" for name in gymnasium.registry)):
        if path.parent == Path.cwd() and path.name.lower() == form.rpartition(":")[2].lower():
            return f"Did you mean {form!r}? "
    nearby = {other.name if path.suffix else other.stem for other in _builds_in(path.parent)}
    nearby |= {data.parent.name for data in path.parent.glob("*/*_Data")} - {path.name}
    return f"{suggest(path.name, nearby)} " if nearby else ""


def _builds_in(folder: Path) -> list[Path]:
    return [
        path
        for path in (sorted(folder.iterdir()) if folder.is_dir() else [])
        if (path.suffix in _SUFFIXES or (path.is_file() and (folder / f"{path.name}_Data").is_dir()))
        and not path.name.startswith(("UnityCrashHandler", "."))
    ]


def _best(builds: list[Path]) -> list[Path]:
    """The builds for this system, if there are any. A 64-bit build is preferred to a 32-bit one."""
    builds = [path for path in builds if _SUFFIXES.get(path.suffix, "Linux") == SYSTEM] or builds
    return [path for path in builds if path.suffix != ".x86" or path.with_suffix(".x86_64") not in builds]

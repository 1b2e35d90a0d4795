"""The checkpoint file: an uncompressed zip of one JSON tree and its arrays. Nothing in it is pickled."""

import errno
import functools
import gc
import json
import os
import stat
import struct
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from agents.serialization import Unstorable, decode, encode
from brains.errors import UserError

FORMAT_VERSION = 3
TREE = "checkpoint.json"
WINDOWS = os.name == "nt"
READER_SECONDS = 60  # that a save waits for another program to let go of the old file
_ZIP_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the two fields between it and a member's bytes


class SaveError(UserError):
    """A file could not be written."""


class DamagedError(UserError):
    """A file is no whole checkpoint."""


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    partial = _partial(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            rename(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def check_writable(path: Path) -> None:
    """Makes the folder of `path`, or raises the OSError that writing there would.

    On Windows, tempfile would try two billion names in a folder that the user may not write to.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _partial(path).touch()
    _partial(path).unlink()


def _partial(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


def rename(partial: Path, path: Path) -> None:
    """Windows refuses while the old file, or one in a renamed folder, is open to a reader or a virus scanner."""
    deadline = time.monotonic() + READER_SECONDS
    while WINDOWS and time.monotonic() < deadline:
        with suppress(PermissionError):
            partial.replace(path)
            return
        if path.is_dir() or (path.exists() and not path.stat().st_mode & stat.S_IWRITE):
            break  # the same refusal, but no wait cures it
        gc.collect()  # a checkpoint that this process refused may still be mapped
        time.sleep(0.1)
    partial.replace(path)


def cannot_write(path: Path, error: OSError) -> SaveError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    cure = "Free some disk space" if is_full else "Check that path and its rights"
    return SaveError(f"Cannot write {path}: {error.strerror or error}. What was saved before is unharmed. {cure}.")


def check_storable(tree: Mapping[str, Any]) -> dict[str, Any]:
    """The encoded tree. Raises if `write_checkpoint` could not write it."""
    try:
        return encode(tree, "checkpoint")
    except Unstorable as error:
        kind, place = error.args
        raise SaveError(
            f"{place} is a {kind}, which a checkpoint cannot hold. "
            "An agent's state_dict() may return dicts, lists, tuples, numbers, text, arrays and tensors."
        ) from error


def write_checkpoint(path: Path, tree: Mapping[str, Any]) -> None:
    arrays: list[np.ndarray] = []

    def store(array: np.ndarray | torch.Tensor) -> dict[str, int]:
        arrays.append(array if isinstance(array, np.ndarray) else array.numpy())
        return {"$array" if isinstance(array, np.ndarray) else "$tensor": len(arrays) - 1}

    text = json.dumps(check_storable(tree) | {"format_version": FORMAT_VERSION}, default=store)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(TREE, text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)  # in chunks, so with no second copy


def read_checkpoint(path: Path, replay: bool = True) -> dict[str, Any]:
    """Read the tree. Stored steps stay in the file until they are used. Without `replay`, they are never read."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it is compressed")
            tree = json.loads(archive.read(TREE))
            if tree["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format {tree['format_version']}, and this trainer reads {FORMAT_VERSION}. "
                    "Upgrade multibrain-trainer."
                )
            if not replay:
                tree = without_replay(tree)
            return {
                key: decode(tree[key], load=functools.partial(_load, archive))
                for key in ("format_version", "config", "brains", "run")
            }
    except UserError:
        raise
    except Exception as error:  # damage shows as almost any error of zipfile, json or numpy
        raise DamagedError(
            f"{path} is damaged, or is no checkpoint ({error}). "
            "Use another file from the run's checkpoints folder, such as best.ckpt."
        ) from error


def without_replay(tree: Mapping[str, Any]) -> dict[str, Any]:
    def lighten(agent: dict[str, Any]) -> dict[str, Any]:
        return agent | {"state": agent["state"] | {"replay": None}} if agent["has_replay"] else agent

    brains = [brain | {"agents": [lighten(agent) for agent in brain["agents"]]} for brain in tree["brains"]]
    return {**tree, "brains": brains}


def _load(archive: zipfile.ZipFile, value: dict[str, Any]) -> Any:
    """The array that `value` stands for, or None."""
    match value:
        case {"$array": number}:
            with archive.open(f"{number}.npy") as member:  # reading to the end checks its checksum
                array = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):
                    raise ValueError(f"array {number} is longer than its header says")
                return array
        case {"frames": {"$array": number}, "is_item": _, "max_priority": _}:  # a replay
            rest = decode(value | {"frames": None}, load=functools.partial(_load, archive))
            return rest | {"frames": _map_frames(archive, f"{number}.npy")}
        case {"$tensor": number}:
            return torch.from_numpy(_load(archive, {"$array": number}))
    return None


def _map_frames(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """uint8 [frames, bytes] as a view of the file, so that a buffer that fills the memory can still be loaded."""
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        (count, width), _, _ = np.lib.format.read_array_header_1_0(member)
        header = member.tell()
        while member.read(2**16):  # for its checksum
            pass
        if member.tell() != header + count * width:
            raise ValueError(f"{name} does not have the size that its header says")
    file, start = archive.fp, archive.getinfo(name).header_offset
    assert file
    file.seek(start)
    start += _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
    return np.memmap(file, np.uint8, "r", start + header, (count, width)) if count else np.zeros((0, width), np.uint8)

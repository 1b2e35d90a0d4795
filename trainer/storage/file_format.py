"""The checkpoint file: an uncompressed zip of one JSON tree and its arrays. Nothing in it is pickled."""

import json
import os
import struct
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from brains.errors import UserError

FORMAT_VERSION = 1
TREE = "checkpoint.json"
WINDOWS = os.name == "nt"
READER_SECONDS = 60  # that a save waits for another program to let go of the old file
_ZIP_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the two fields between it and a member's bytes


class SaveError(UserError):
    """A file could not be written."""


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(path.name + ".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _rename(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def _rename(partial: Path, path: Path) -> None:
    """Windows refuses while the old file is open, as it is to an evaluation or a virus scanner."""
    for _ in range(READER_SECONDS * 10 if WINDOWS else 0):
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(0.1)
    partial.replace(path)


def cannot_write(path: Path, error: OSError) -> SaveError:
    return SaveError(
        f"Cannot write {path}: {error.strerror or error}. What was saved before is unharmed. "
        "Free some disk space or choose another folder; --resume then carries on."
    )


def check_storable(tree: Mapping[str, Any]) -> None:
    """Raises if `write_checkpoint` could not write this."""
    _encode(tree, [], "checkpoint")


def write_checkpoint(path: Path, tree: Mapping[str, Any]) -> None:
    arrays: list[np.ndarray] = []
    text = json.dumps({"format_version": FORMAT_VERSION, **_encode(tree, arrays, "checkpoint")})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(TREE, text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)  # in chunks, so with no second copy


def read_checkpoint(path: Path, replay: bool = True) -> dict[str, Any]:
    """The tree. A replay's frames stay in the file until they are used. Without `replay`, none of it is read."""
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
            return {key: _decode(tree[key], archive) for key in ("config", "brains", "run")}
    except UserError:
        raise
    except Exception as error:  # damage shows as almost any error of zipfile, json or numpy
        raise UserError(
            f"{path} is damaged, or is no checkpoint ({error}). "
            "Use another file from the run's checkpoints folder, such as best.ckpt."
        ) from error


def without_replay(tree: Mapping[str, Any]) -> dict[str, Any]:
    def lighten(agent: dict[str, Any]) -> dict[str, Any]:
        return agent | {"state": agent["state"] | {"replay": None}} if agent["has_replay"] else agent

    brains = [brain | {"agents": [lighten(agent) for agent in brain["agents"]]} for brain in tree["brains"]]
    return {**tree, "brains": brains}


def _encode(value: Any, arrays: list[np.ndarray], place: str) -> Any:
    """JSON-ready data. What JSON lacks becomes {"$kind": ...}."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and not value.dtype.hasobject):
        arrays.append(value if isinstance(value, np.ndarray) else value.detach().cpu().numpy())
        return {"$array" if isinstance(value, np.ndarray) else "$tensor": len(arrays) - 1}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, place) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, arrays, f"{place}.{key}") for key, item in value.items()}
        return {"$dict": [_encode(list(pair), arrays, place) for pair in value.items()]}
    raise SaveError(
        f"{place} is a {type(value).__name__}, which a checkpoint cannot hold. "
        "An agent's state_dict() may return dicts, lists, tuples, numbers, text, arrays and tensors."
    )


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case {"$array": number}:
            with archive.open(f"{number}.npy") as member:  # reading to the end checks its checksum
                array = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):
                    raise ValueError(f"array {number} is longer than its header says")
                return array
        case {"frames": {"$array": number}, "is_item": _, "max_priority": _}:  # a replay
            return _decode(value | {"frames": None}, archive) | {"frames": _map_frames(archive, f"{number}.npy")}
        case {"$tensor": number}:
            return torch.from_numpy(_decode({"$array": number}, archive))
        case {"$tuple": items}:
            return tuple(_decode(items, archive))
        case {"$dict": pairs}:
            return dict(_decode(pairs, archive))
        case dict():
            return {key: _decode(item, archive) for key, item in value.items()}
        case list():
            return [_decode(item, archive) for item in value]
    return value


def _map_frames(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """uint8 [frames, bytes] as a view of the file, so that a replay that fills the memory can still be loaded."""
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

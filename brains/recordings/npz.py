"""Reads the files of `trainer evaluate --record`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from brains.errors import UserError
from brains.recordings.base import EmptyRecording, Recording, Trajectory, check_fits_in_memory, check_size
from brains.specs import BrainSpec, Sensor

FORMAT_VERSION = 1
A_THIRD = 85  # of a byte


def read_npz(path: Path) -> list[Recording]:
    with path.open("rb") as stream, np.load(stream, allow_pickle=False) as file:
        check_fits_in_memory(sum(member.file_size for member in file.zip.infolist()))
        if not {"format_version", "specs"} <= set(file):
            raise UserError("it is an archive, but none that `trainer evaluate --record` wrote.")
        if (version := file["format_version"].item()) != FORMAT_VERSION:
            raise UserError(f"it has format {version}, and this trainer reads {FORMAT_VERSION}. Upgrade the trainer.")
        specs = TypeAdapter(list[BrainSpec]).validate_json(file["specs"].item())
        if not specs:
            raise EmptyRecording("it holds no step. Record again.")
        unique = {spec.name: spec for spec in specs}.values()
        return [_recording(path, spec, _episodes(file, spec)) for spec in unique]


def _recording(path: Path, spec: BrainSpec, episodes: list[Trajectory]) -> Recording:
    sensors = tuple(
        replace(sensor, gain=1 / 3) if _is_dimmed(sensor, [episode.sensors[index] for episode in episodes]) else sensor
        for index, sensor in enumerate(spec.sensors)
    )
    return Recording(path, replace(spec, sensors=sensors), episodes, "a file of `evaluate --record`")


def _is_dimmed(sensor: Sensor, images: list[np.ndarray]) -> bool:
    """Up to 1.1, Unity's grid with one tag was read, and so recorded, at a third. It holds only 0 and 1."""
    if sensor.dtype != np.uint8 or max(each.max() for each in images) != A_THIRD:
        return False
    from brains.envs.unity.images import has_one_tag  # which imports Unity's library

    return has_one_tag(sensor.name, sensor.shape[0])


def _episodes(file: Mapping[str, np.ndarray], spec: BrainSpec) -> list[Trajectory]:
    """The rows of several episodes interleave, and what each episode saw last is kept apart."""

    def read(key: str, dtype: Any, *shape: int) -> np.ndarray:
        array = file[f"{spec.name}/{key}"]
        if array.dtype.kind not in "biuf" or array.shape != (shape or (array.size,)) or not len(array):
            raise ValueError(f"{key} is {array.dtype} {array.shape}")
        with np.errstate(all="ignore"):  # what is not finite is named later
            return array.astype(dtype, copy=False)

    episode = read("life", np.int64)
    steps, counts = len(episode), np.unique(episode, return_counts=True)[1]
    check_size(spec, steps + len(counts))
    rows = np.split(np.argsort(episode, kind="stable"), counts.cumsum()[:-1])

    def seen(key: str, dtype: Any, *shape: int) -> list[np.ndarray]:
        each, last = read(key, dtype, steps, *shape), read(f"last/{key}", dtype, len(rows), *shape)
        return [np.concatenate([each[own], last[index, None]]) for index, own in enumerate(rows)]

    sensors = [seen(f"observations/{sensor.name}", sensor.dtype, *sensor.shape) for sensor in spec.sensors]
    masks: list[Any] = seen("masks", bool, sum(spec.actions.branches)) if spec.actions.masked else [None] * len(rows)
    actions, rewards = read("actions", np.float32, steps, spec.actions.width), read("rewards", np.float32, steps)
    terminated = read("terminated", bool, steps)
    return [
        Trajectory(tuple(observed), allowed, actions[own], rewards[own], bool(terminated[own[-1]]))
        for own, allowed, *observed in zip(rows, masks, *sensors, strict=True)
    ]

"""The range of each observation, and those that never change."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from trainer.findings.common import numbered
from trainer.findings.views import View


class Ranges:
    """What one sensor has shown so far."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.steps = 0
        self.low, self.high = np.full(view.size, np.inf), np.full(view.size, -np.inf)  # [size]
        self.is_whole = np.ones(view.size, bool)  # the entry was always a whole number
        self._ray_sums = np.zeros((view.rays, view.tags + 2))

    def add(self, values: np.ndarray) -> None:  # [N, *sensor.shape]
        frames = self.view.newest(values)
        self.steps += len(frames)
        self.low, self.high = np.fmin(self.low, frames.min(axis=0)), np.fmax(self.high, frames.max(axis=0))
        if self.view.rays:
            self._ray_sums += self.view.by_ray(frames.sum(axis=0))
        elif self.view.sensor.kind == "vector" and self.is_whole.any():
            self.is_whole &= (frames == frames.round()).all(axis=0)

    @property
    def is_constant(self) -> np.ndarray:  # [size]
        return self.low == self.high

    @property
    def hits(self) -> np.ndarray:  # [rays]
        return self.steps - self._ray_sums[:, -2]

    @property
    def sightings(self) -> np.ndarray:  # [tags]
        return self._ray_sums[:, :-2].sum(axis=0)

    def to_dict(self) -> dict[str, Any]:
        sensor, seen = self.view.sensor, self.low <= self.high
        low, high = (np.where(seen & np.isfinite(ends), ends, 0) for ends in (self.low, self.high))
        if sensor.kind == "camera":
            low, high = low / sensor.white, high / sensor.white
        data = {"name": sensor.name, "low": float(low.min()), "high": float(high.max())}
        data |= {"entries": self.view.size, "constant_entries": int(self.is_constant.sum())}
        if self.view.rays:
            data["ray_hits"] = (self.hits / self.steps).tolist()
            data["tag_hits"] = (self.sightings / (self.steps * self.view.rays)).tolist()
        if sensor.kind == "vector":
            data["ranges"] = np.stack([low, high], axis=1).tolist()
        return data


def blind_sensors(sensors: Sequence[Ranges]) -> Iterator[str]:
    """Ray sensors that never hit, and cameras and buffers that never change. These need no variety of episodes."""
    for each in sensors:
        sensor, steps = each.view.sensor, f"{each.steps:,} steps"
        if each.view.rays and not each.hits.any():
            yield (
                f"The rays of {sensor.name!r} never hit anything in {steps}, so the agent sees nothing by them. In "
                "its Ray Perception Sensor, check Ray Length, Ray Layer Mask and the vertical offsets, and that the "
                "objects have colliders of the sensor's kind, 2D or 3D."
            )
        elif not each.is_constant.all():
            continue
        elif each.view.rays:
            yield (
                f"The rays of {sensor.name!r} always hit at the same distance, in all {steps}. They probably hit the "
                "agent's own collider or the floor. Take those out of the Ray Layer Mask, or lower Sphere Cast Radius."
            )
        elif sensor.kind == "camera":
            cause = "Check that its Camera is set and sees the scene, or for a Grid Sensor its tags and Collider Mask."
            cause = "Cameras render nothing with --no-graphics, so leave that out." if sensor.blind else cause
            yield f"The sensor {sensor.name!r} gave the same image in all {steps}. {cause}"
        elif sensor.kind == "buffer" and not each.high.any():
            yield (
                f"The buffer sensor {sensor.name!r} was empty in all {steps}. Unless its objects appear only later in "
                "the game, check that CollectObservations calls its AppendObservation."
            )


def constant_parts(sensors: Sequence[Ranges]) -> Iterator[str]:
    """Single rays, tags and entries. Some change only from one episode to the next, so several must have begun."""
    for each in sensors:
        sensor = each.view.sensor
        if each.view.rays:
            yield from _idle_rays(each, sensors) if not each.is_constant.all() else ()
        elif sensor.kind in ("vector", "one_hot") and not sensor.goal:  # a lesson may keep to one goal
            yield from _constant_entries(each)


def _idle_rays(own: Ranges, sensors: Sequence[Ranges]) -> Iterator[str]:
    view, name = own.view, own.view.sensor.name
    if len(idle := np.flatnonzero(view.by_ray(own.is_constant).all(axis=1))):
        entries = (idle[:, None] * (view.tags + 2) + np.arange(view.tags + 2)).ravel()
        what = "always gave the same reading" if own.hits[idle].any() else "never hit anything"
        yield (
            f"In {name!r}, {numbered('ray', 'rays', idle)} of {view.rays} ({numbered('entry', 'entries', entries)}) "
            f"{what} in {own.steps:,} steps. If there is something to see that way, check Max Ray Degrees, Ray Length "
            "and Ray Layer Mask, and that no part of the agent is in the way."
        )
    # A sensor that looks over low objects never sees their tags, and is sound. A missing tag shows as hits without one.
    alike = [each for each in sensors if each.view.rays and each.view.tags == view.tags]
    unseen = np.flatnonzero(sum(each.sightings for each in alike) == 0)
    untagged = [each for each in alike if each.hits.sum() > each.sightings.sum()]
    if len(unseen) and untagged[:1] == [own]:
        excuse = "" if len(unseen) == view.tags else "Unless the agent has yet to come near such an object, "
        yield (
            f"The rays of {name!r} never saw {numbered('element', 'elements', unseen)} of their Detectable Tags in "
            f"{own.steps:,} steps, but did hit objects with none of those tags. {excuse}{'c' if excuse else 'C'}heck "
            "the spelling, and that the tag is on the very GameObject that has the collider."
        )


def _constant_entries(own: Ranges) -> Iterator[str]:
    sensor, constant = own.view.sensor, own.is_constant
    if constant.all():
        yield (
            f"The sensor {sensor.name!r} gave the same values in all {own.steps:,} steps, so it tells the agent "
            "nothing. Check that CollectObservations adds values that the game updates, and that Space Size is right."
        )
    elif sensor.kind == "vector" and len(sensor.shape) == 1:
        entries = np.flatnonzero(constant & ~_is_code(own) & ~_is_root_pose(own))
        if not len(entries):
            return
        values = np.unique(own.low[entries])
        what = f"stayed at {values[0] + 0:g}" if len(values) == 1 else "never changed"
        is_padding = entries[-1] == len(constant) - 1 and not own.low[entries[-1]]
        yield (
            f"In the sensor {sensor.name!r}, {numbered('entry', 'entries', entries)} {what} in {own.steps:,} steps "
            "(counted from 0, and a Vector3 takes three). That is harmless for a frozen axis, or for something that "
            "has yet to happen. Otherwise check that CollectObservations reads a value that the game updates"
            f"{', and that Space Size is no larger than what it adds' * bool(is_padding)}."
        )


def _is_code(own: Ranges) -> np.ndarray:
    """[size] The entries of one-hot codes and boards: runs of whole numbers in which several change.

    Play seldom reaches every value of a code, so an entry that stays as it is says nothing.
    """
    runs = [list(run) for _, run in groupby(range(own.view.size), own.is_whole.__getitem__)]
    is_code = [own.is_whole[run[0]] and (~own.is_constant[run]).sum() > 1 for run in runs]
    return np.repeat(is_code, [len(run) for run in runs])


def _is_root_pose(own: Ranges) -> np.ndarray:
    """[size] Unity's sensors of rigid and articulated bodies start with the root's pose, measured against itself."""
    pose = np.array([0, 0, 0, 0, 0, 0, 1])
    has_it = all(len(ends) > len(pose) and np.allclose(ends[: len(pose)], pose) for ends in (own.low, own.high))
    return np.arange(own.view.size) < len(pose) * has_it

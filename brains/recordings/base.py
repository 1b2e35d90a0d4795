"""Episodes that someone has played, whichever file they came from."""

import math
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from brains.changes import SpecChange
from brains.errors import UserError
from brains.ram import check_memory
from brains.specs import BrainSpec

MAX_SIZE = 4096  # of a brain's choices, its continuous actions, and each side of a camera
ROUNDING = 0.01  # of a continuous action's range, by which it may leave that range without a note


class EmptyRecording(UserError):
    """A take that holds nothing to learn from. Unity leaves one each time Play is pressed and soon stopped."""


class Trajectory(NamedTuple):
    """One episode of T steps. Action t answers observation t, and earns reward t."""

    sensors: tuple[np.ndarray, ...]  # [T + 1, *shape] each
    masks: np.ndarray | None  # [T + 1, sum(branches)], True = allowed
    actions: np.ndarray  # [T, width]
    rewards: np.ndarray  # [T]
    terminated: bool  # otherwise it was cut short

    def part(self, start: int, stop: int) -> "Trajectory":
        """These steps, as an episode of their own."""
        steps, seen = slice(start, stop), slice(start, stop + 1)
        sensors, masks = tuple(each[seen] for each in self.sensors), None if self.masks is None else self.masks[seen]
        ends = self.terminated and stop >= len(self.rewards)
        return Trajectory(sensors, masks, self.actions[steps], self.rewards[steps], ends)


@dataclass(frozen=True)
class Recording:
    """What one file holds of one brain."""

    path: Path
    spec: BrainSpec
    episodes: list[Trajectory]
    kind: str  # in words
    note: str = ""  # on how it was read
    lacks_actions: bool = False  # they are mere placeholders

    @property
    def actions(self) -> np.ndarray:
        """[steps, width], of all episodes."""
        return np.concatenate([episode.actions for episode in self.episodes])

    def played_ranges(self) -> list[tuple[float, float]]:
        """The lowest and highest value of each continuous action."""
        columns = self.actions.T[len(self.spec.actions.branches) :]
        return [(float(column.min()), float(column.max())) for column in columns]

    def notes(self) -> list[str]:
        """What a user should know before learning from it."""
        notes, actions = [self.note] * bool(self.note), self.actions
        if self.lacks_actions:
            notes.append(
                "Its actions never vary from 0, so it is left out. Unity records only what Heuristic() or a model "
                "writes into the action buffers."
            )
        elif len(actions) > 1 and (actions == actions[0]).all():
            notes.append("Its actions never vary, so it teaches to play that one action whatever happens.")
        for index, ((low, high), played) in enumerate(zip(self.spec.actions.ranges, self.played_ranges(), strict=True)):
            if max(low - played[0], played[1] - high) > ROUNDING * (high - low):
                notes.append(
                    f"Continuous action {index} runs from {played[0]:.3g} to {played[1]:.3g}, and a model plays only "
                    f"{low:g} to {high:g}, so it is clipped to that. Unless the game clips it too, scale it down in "
                    "Heuristic() and up in OnActionReceived(), and record again."
                )
        return notes

    def episodes_for(self, spec: BrainSpec) -> list[Trajectory]:
        """The episodes for a brain of this spec, with images in its type and continuous actions in its range."""
        actions, pairs = spec.actions, list(zip(spec.sensors, self.spec.sensors, strict=True))
        lows, highs = np.array([*((0, size - 1) for size in actions.branches), *actions.ranges], np.float32).T
        return [
            episode._replace(
                sensors=tuple(to.convert(episode.sensors[index], source) for index, (to, source) in enumerate(pairs)),
                actions=episode.actions.clip(lows, highs),
            )
            for episode in self.episodes
        ]

    def to_dict(self) -> dict[str, Any]:
        """A summary of the recording, as plain data."""
        actions, scores = self.actions, [episode.rewards for episode in self.episodes]
        branches = zip(actions.T.astype(int), self.spec.actions.branches, strict=False)
        return {
            "path": str(self.path),
            "kind": self.kind,
            "note": " ".join(self.notes()),
            "spec": self.spec.to_dict(),
            "lives": len(self.episodes),
            "terminated": sum(episode.terminated for episode in self.episodes),
            "steps": len(actions),
            "mean_score": float(np.mean([rewards.sum(dtype=float) for rewards in scores])),
            "choices": [np.bincount(column, minlength=size).tolist() for column, size in branches],
            "ranges": self.played_ranges(),
        }

    def check(self) -> None:
        """Raises unless all of its numbers can be learned from."""
        labels = [f"sensor {sensor}" for sensor in self.spec.sensors] + ["the actions", "the rewards"]
        for episode in self.episodes:
            for label, values in zip(labels, (*episode.sensors, episode.actions, episode.rewards), strict=True):
                if not np.isfinite(values).all():
                    raise UserError(f"it has NaN or an infinite value in {label}. Fix the game, and record again.")
            for branch, size in enumerate(self.spec.actions.branches):
                for choice in set(episode.actions[:, branch].tolist()) - set(range(size)):
                    raise UserError(f"it plays {choice:g} in branch {branch}, whose choices are 0 to {size - 1}.")

    def check_fits(self, spec: BrainSpec) -> None:
        """Raises unless it has the sensors and actions of `spec`. Their names matter only if they show a swap."""
        theirs, ours = _parts(self.spec), _parts(spec)
        for kind in ours:
            for index, (recorded, wanted) in enumerate(zip_longest(theirs[kind], ours[kind], fillvalue=("missing",))):
                if recorded[1:] != wanted[1:]:
                    raise UserError(
                        f"{self.path} does not fit {spec.name!r}: {kind} {index} is {recorded[0]} in the recording, "
                        f"and {wanted[0]} in the behaviour. Record again with the game as it is now. "
                        "Note that env_wrappers are not applied to recordings."
                    )
        if SpecChange(self.spec, spec).mix_up:
            recorded_names, names = (", ".join(repr(s.name) for s in each.sensors) for each in (self.spec, spec))
            raise UserError(
                f"{self.path} does not fit {spec.name!r}: it has the sensors {recorded_names}, where the game has "
                f"{names} in their places. Unity orders sensors by name. Restore the names, or record again."
            )


def _parts(spec: BrainSpec) -> dict[str, list[tuple]]:
    """Each part in words, and then what must match."""
    return {
        "sensor": [(str(sensor), sensor.shape, sensor.kind == "camera") for sensor in spec.sensors],
        "branch": [(f"of {size} choices", size) for size in spec.actions.branches],
        "continuous action": [(f"from {low:g} to {high:g}", low, high) for low, high in spec.actions.ranges],
    }


def check_size(spec: BrainSpec, frames: int) -> None:
    """Check the sizes before anything is allocated, as a file may claim any size."""
    actions, cameras = spec.actions, [sensor.shape for sensor in spec.sensors if sensor.kind == "camera"]
    sizes = [*actions.branches, sum(actions.branches) or 1, actions.width, *(n for shape in cameras for n in shape)]
    if not spec.sensors or not all(0 < size <= MAX_SIZE for size in sizes):
        raise UserError(f"it has {spec!s:.300}. It needs both, with 1 to {MAX_SIZE:,} choices, or pixels a side.")
    if not all(-math.inf < low <= high < math.inf for low, high in actions.ranges):
        raise ValueError("a continuous action has no range")
    if any(n < 0 for sensor in spec.sensors for n in sensor.shape):
        raise ValueError("a sensor's size is negative")
    frame = sum(sensor.size * np.dtype(sensor.dtype).itemsize for sensor in spec.sensors) + sum(actions.branches)
    check_fits_in_memory(frames * frame)


def check_fits_in_memory(size: int) -> None:
    """What is read is held twice: as episodes, and in a replay buffer."""
    check_memory(2 * size, "it", "Use a shorter recording.")

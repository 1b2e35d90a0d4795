"""How a behaviour's sensors and actions differ between two versions of a game, and which of them are the same."""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from brains.errors import UserError
from brains.specs import BrainSpec, Sensor, is_named_rays, stack_size, unstacked_name

_VECTOR = re.compile(r"VectorSensor_size\d+")  # Unity's name for what CollectObservations writes
_UNNAMED = re.compile(r"obs_\d+")


class GameChanged(UserError):
    """A new Play in the Editor has other sensors or actions. `specs` are those of the behaviours that changed."""

    def __init__(self, message: str, specs: Sequence[BrainSpec] = ()) -> None:
        super().__init__(message)
        self.specs = specs


class Frames(NamedTuple):
    """A sensor's entries as stacked frames, oldest first.

    An entry is a vector's number, an image's channel, or a feature of a buffer sensor's entities.
    """

    frames: int
    width: int

    def places_in(self, other: "Frames", nearest: bool = False) -> np.ndarray:
        """For each entry, its index among the other's, or -1. With `nearest`, its oldest frame stands in for older."""
        frames = np.arange(other.frames - self.frames, other.frames)[:, None]  # the newest frames correspond
        frames, entries = frames.clip(0) if nearest else frames, np.arange(self.width)
        return np.where((frames >= 0) & (entries < other.width), frames * other.width + entries, -1).flatten()


@dataclass(frozen=True)
class Match:
    """A sensor that both games have: its index and its frames in each."""

    old: int
    new: int
    before: Frames
    after: Frames


class SpecChange:
    """Sensors are matched by name, and the rest by shape. Entries, choices and branches come and go at the end.

    `rigid` are the indices of old sensors that can be kept only with the shape that they had.
    """

    def __init__(self, old: BrainSpec, new: BrainSpec, rigid: Collection[int] = ()) -> None:
        self.old, self.new = old, new
        self.pairs = _pair(old.sensors, new.sensors)  # old index -> new index
        self.matches: list[Match] = []  # those pairs whose entries still mean the same
        for before, after in self.pairs.items():
            first, second = old.sensors[before], new.sensors[after]
            frames = _frames(first, second, in_unity=bool(old.ml_agents or new.ml_agents))
            if frames and (before not in rigid or first.shape == second.shape):
                self.matches.append(Match(before, after, *frames))

    @property
    def keeps_order(self) -> bool:
        """Whether each sensor that both have stays in its place among the others, with as many frames."""
        same_frames = all(each.before.frames == each.after.frames for each in self.matches)
        return same_frames and all(before == after for before, after in self.pairs.items())

    @property
    def keeps_sensors(self) -> bool:
        return replace(self.old, actions=self.new.actions).fits(self.new) and self.keeps_order

    @property
    def is_none(self) -> bool:
        """Whether a network that was made for the old game serves the new one as it is."""
        return self.keeps_sensors and self.old.actions == self.new.actions

    @property
    def keeps_steps(self) -> bool:
        """Whether the old game's steps are surely steps of the new one.

        A sensor with a new name may be another sensor of the same size. Weights can adapt to that, but stored steps
        would go on teaching the old meaning.
        """
        pairs = [(self.old.sensors[before], self.new.sensors[after]) for before, after in self.pairs.items()]
        return self.is_none and not any(_is_renamed(*pair) for pair in pairs)

    @property
    def keeps_a_sensor(self) -> bool:
        return any(each.before.width and each.after.width for each in self.matches)

    @property
    def adds_actions(self) -> bool:
        old, new = self.old.actions, self.new.actions
        more_choices = any(after > before for before, after in zip(old.branches, new.branches, strict=False))
        return more_choices or len(new.branches) > len(old.branches) or len(new.ranges) > len(old.ranges)

    # An old policy in the new game.

    def old_sensors(self, sensors: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """The new game's observations [N, *shape] as the old game's. What is gone is 0."""
        count = len(sensors[0])
        seen: list[np.ndarray] = [np.zeros((count, *sensor.shape), sensor.dtype) for sensor in self.old.sensors]
        for match in self.matches:
            sensor, places = self.old.sensors[match.old], match.before.places_in(match.after, nearest=True)
            source, target = sensor.convert(sensors[match.new], self.new.sensors[match.new]), seen[match.old]
            if sensor.kind == "buffer":
                source = source[:, : sensor.shape[0]]
                source, target = source.swapaxes(1, 2), target[:, : source.shape[1]].swapaxes(1, 2)
            elif sensor.kind != "camera":
                source, target = source.reshape(count, -1), target.reshape(count, -1)
            target[:, places >= 0] = source[:, places[places >= 0]]
        return tuple(seen)

    def old_masks(self, masks: np.ndarray | None) -> np.ndarray | None:
        """The new game's masks [N, choices] as the old game's. A choice that is gone is forbidden."""
        old, new = self.old.actions, self.new.actions
        if masks is None or not old.branches:
            return None
        allowed = np.ones((len(masks), sum(old.branches)), bool)
        for before, after in zip(old.spans, new.spans, strict=False):
            branch, shared = allowed[:, before], masks[:, after][:, : before.stop - before.start]
            branch[:] = False
            branch[:, : shared.shape[1]] = shared
            branch[~branch.any(axis=1)] = True  # only new choices are allowed, and `new_actions` takes one
        return allowed

    def new_actions(self, actions: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """The old game's actions [N, width] as the new game's, whose `masks` they obey. New ones are neutral."""
        old, new = self.old.actions, self.new.actions
        played: np.ndarray = np.zeros((len(actions), new.width), new.dtype)
        for branch, span in enumerate(new.spans):
            wanted = actions[:, branch, None] if branch < len(old.branches) else np.zeros((len(actions), 1))
            scores = 1 + (np.arange(new.branches[branch]) == wanted)
            played[:, branch] = (scores if masks is None else scores * masks[:, span]).argmax(axis=1)
        continuous = played[:, len(new.branches) :]
        continuous[:] = [sum(bounds) / 2 for bounds in new.ranges]
        for index, (before, after) in enumerate(zip(old.ranges, new.ranges, strict=False)):
            continuous[:, index] = np.interp(actions[:, len(old.branches) + index], before, after)
        return played

    # In the user's words.

    def describe(self, only_changes: bool = False) -> list[str]:
        """A line for each sensor and action."""
        lines = self._sensor_lines() + self._branch_lines() + self._continuous_lines()
        return [f"{what}: {fate}" for what, fate in lines if not (only_changes and fate == "kept")]

    def __str__(self) -> str:
        return "; ".join(self.describe(only_changes=True))

    @property
    def mix_up(self) -> str | None:
        """How a network would misread sensors that still have its sizes, as after a rename that changed their order."""
        if self.keeps_order or [each.shape for each in self.old.sensors] != [each.shape for each in self.new.sensors]:
            return None
        old, new = (", ".join(repr(each.name) for each in spec.sensors) for spec in (self.old, self.new))
        return f"reads the sensors {old}, where the game has {new} in their places"

    def _sensor_lines(self) -> list[tuple[str, str]]:
        sources = {after: self.old.sensors[before] for before, after in self.pairs.items()}
        matches, lines = {each.new: each for each in self.matches}, []
        for index, sensor in enumerate(self.new.sensors):
            old = sources.get(index)
            if old is None:
                fate = f"new, with {_size(sensor)}"
            elif index in matches:
                fate = _kept(old, sensor, matches[index])
            else:
                fate = f"starts afresh, as it had {_size(old)} and has {_size(sensor)}, which cannot be matched"
            formerly = f" (was {old.name!r})" if old and old.name != sensor.name else ""
            if sensor.size or (old and old.size):
                lines.append((f"sensor {sensor.name!r}{formerly}", fate))
        gone = [sensor for index, sensor in enumerate(self.old.sensors) if index not in self.pairs and sensor.size]
        return lines + [(f"sensor {sensor.name!r}", "removed") for sensor in gone]

    def _branch_lines(self) -> list[tuple[str, str]]:
        old, new = self.old.actions.branches, self.new.actions.branches
        fates = [
            _resized(before, after, "choice", "choices") or "kept" for before, after in zip(old, new, strict=False)
        ]
        fates += [f"new, with {size} choices, and starts at choice 0" for size in new[len(old) :]]
        fates += ["removed"] * len(old[len(new) :])
        return [(f"discrete branch {branch}", fate) for branch, fate in enumerate(fates)]

    def _continuous_lines(self) -> list[tuple[str, str]]:
        old, new = self.old.actions.ranges, self.new.actions.ranges
        fates = [
            "kept" if before == after else f"kept, and stretched from {list(before)} to {list(after)}"
            for before, after in zip(old, new, strict=False)
        ]
        fates += [f"new, and starts at {sum(span) / 2:g}" for span in new[len(old) :]]
        fates += ["removed"] * len(old[len(new) :])
        return [(f"continuous action {index}", fate) for index, fate in enumerate(fates)]


def check_play(known: Mapping[str, BrainSpec], specs: Mapping[str, BrainSpec]) -> None:
    """Raises `GameChanged` if a new Play's behaviours are not the `known` ones."""
    changes = [SpecChange(known[name], spec) for name, spec in specs.items() if name in known]
    if changes := [change for change in changes if not change.keeps_steps]:
        causes = " ".join(f"Behaviour {each.new.name!r} has changed in this Play: {each}." for each in changes)
        raise GameChanged(f"{causes} Only training can follow such a change.", [each.new for each in changes])


def _is_renamed(old: Sensor, new: Sensor) -> bool:
    """The agents of a behaviour may name a sensor differently, and any of them may be the first to report."""
    has_names = not (_UNNAMED.fullmatch(old.name) or _UNNAMED.fullmatch(new.name))
    may_differ = has_names and bool(new.size) and old.name not in new.aliases
    return may_differ and _lasting_name(old) != _lasting_name(new)


def _lasting_name(sensor: Sensor) -> str:
    return _VECTOR.sub("VectorSensor", unstacked_name(sensor.name))


def _pair(old: Sequence[Sensor], new: Sequence[Sensor]) -> dict[int, int]:
    """Old sensor index to new. The surest likeness counts first. A name such as obs_0 says less than the shape."""
    likenesses: list[Callable[[Sensor], Hashable]] = [
        lambda sensor: None if _UNNAMED.fullmatch(sensor.name) else sensor.name,
        lambda sensor: None if _UNNAMED.fullmatch(sensor.name) else _lasting_name(sensor),
        lambda sensor: (sensor.kind, sensor.shape),
        lambda sensor: sensor.name,
    ]
    pairs: dict[int, int] = {}
    for likeness in likenesses:
        for before, sensor in enumerate(old):
            free = [after for after in range(len(new)) if after not in pairs.values()]
            free = [after for after in free if bool(new[after].size) == bool(sensor.size)]  # an empty one is none
            alike = [after for after in free if likeness(new[after]) == likeness(sensor)]
            if alike and before not in pairs and likeness(sensor) is not None:
                pairs[before] = alike[0]
    return dict(sorted(pairs.items()))


def _frames(old: Sensor, new: Sensor, in_unity: bool) -> tuple[Frames, Frames] | None:
    """The entries of both, unless they cannot be matched."""
    if old.kind != new.kind:
        return None
    if old.kind == "buffer":
        return Frames(1, old.shape[1]), Frames(1, new.shape[1])
    before, after = _own_frames(old), _own_frames(new)
    is_restacked = _lasting_name(old) == _lasting_name(new) and stack_size(old.name) != stack_size(new.name)
    if old.shape == new.shape and not is_restacked:
        return before, before
    if old.kind == "camera":
        has_tags = "grid" in new.name.lower() or new.white == 1  # a camera's grey is none of its colours
        return (before, after) if old.shape[1:] == new.shape[1:] and (before.width == after.width or has_tags) else None
    if len(old.shape) == len(new.shape) == 1:
        is_matched = before.width == after.width or not _may_be_rays(new, before.width, after.width, in_unity)
        return (before, after) if is_matched else None
    # A wrapper stacks frames along a first axis.
    for first, second in ((old.shape, new.shape), ((1, *old.shape), new.shape), (old.shape, (1, *new.shape))):
        if old.size and new.size and (first[1:] == second[1:] or len(first) == len(second) == 2):
            return Frames(first[0], old.size // first[0]), Frames(second[0], new.size // second[0])
    return None


def _own_frames(sensor: Sensor) -> Frames:
    entries = sensor.shape[0] if sensor.kind == "camera" else sensor.size
    frames = stack_size(sensor.name) * sensor.stack
    return Frames(1, entries) if entries % frames else Frames(frames, entries // frames)


def _may_be_rays(sensor: Sensor, before: int, after: int, in_unity: bool) -> bool:
    """Unity sends neither a sensor's class nor the angles of rays, so the name and the two sizes have to tell.

    A ray sensor has an odd number of rays, each with two entries and one for each tag. One edit changes one of these.
    """
    if is_named_rays(sensor.name):
        return True
    if not in_unity or sensor.goal or _VECTOR.search(sensor.name):
        return False
    old, new = (
        [(rays, size // rays) for rays in range(3, size // 2 + 1, 2) if size % rays == 0] for size in (before, after)
    )
    return any(first[0] == second[0] or first[1] == second[1] for first in old for second in new)


def _size(sensor: Sensor) -> str:
    if sensor.kind == "camera":
        return "{1}x{2} pixels in {0} channels".format(*sensor.shape)
    if sensor.kind == "buffer":
        return "up to {} entities of {} entries".format(*sensor.shape)
    return f"{'x'.join(map(str, sensor.shape))} {'entry' if sensor.size == 1 else 'entries'}"


def _kept(old: Sensor, new: Sensor, match: Match) -> str:
    before, after = match.before, match.after
    words = ("channel", "channels") if new.kind == "camera" else ("entry", "entries")
    parts = [_resized(before.width, after.width, *words) or "kept"]
    if _is_renamed(old, new):
        parts.append("it is taken for the old sensor under a new name")
    if before.frames != after.frames:
        fate = "the older frames are new" if after.frames > before.frames else "the older frames are removed"
        parts.append(f"it stacked {before.frames} and stacks {after.frames}, so {fate}")
    if new.kind == "buffer" and old.shape[0] != new.shape[0]:
        parts.append(f"it held {old.shape[0]} entities and holds {new.shape[0]}")
    if old.floats != new.floats:
        parts.append(f"it is now stored as {'floats' if new.floats else 'bytes'}")
    return ", and ".join(parts)


def _resized(before: int, after: int, one: str, many: str) -> str:
    if before == after:
        return ""
    kept, changed = min(before, after), abs(after - before)
    last = "the last is" if changed == 1 else f"the last {changed} are"
    fate = "new" if after > before else "taken to be removed"
    return f"had {before} {one if before == 1 else many} and has {after}; {kept} kept, {last} {fate}"

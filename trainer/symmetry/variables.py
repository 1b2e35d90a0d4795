"""The numbers that describe a step, and how a mirror moves them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from agents.replay.mirror import Reflection
from agents.settings import Mirror
from brains.specs import BrainSpec, Sensor

ONE, REWARD, ENDING = 0, 1, 2  # the variables that no mirror moves
PATCHES, SHIFTS = 7, 45  # both odd, so that they read the same from either end
LARGEST_GRID, LARGEST_VECTOR = 256, 2000  # entries; larger sensors are averaged in patches


class Permutation(NamedTuple):
    """mirrored[i] = signs[i] * plain[order[i]]. A sign of 0 leaves a variable out."""

    order: np.ndarray
    signs: np.ndarray

    @classmethod
    def identity(cls, size: int) -> "Permutation":
        return cls(np.arange(size), np.ones(size, np.float32))

    def __call__(self, values: np.ndarray) -> np.ndarray:  # [..., size]
        return values.take(self.order, axis=-1) * self.signs

    def differs(self, other: "Permutation") -> np.ndarray:  # [size] bool
        return (self.order != other.order) | (self.signs != other.signs)

    def moved(self) -> np.ndarray:  # [size] bool
        return self.differs(self.identity(len(self.order)))

    def overlaid(self, other: "Permutation", where: np.ndarray) -> "Permutation":
        return Permutation(np.where(where, other.order, self.order), np.where(where, other.signs, self.signs))

    def among(self, variables: np.ndarray) -> "Permutation":
        """This permutation as it acts on a table of these sorted variables, which must include each other's images."""
        return Permutation(np.searchsorted(variables, self.order[variables]), self.signs[variables])

    def pooled(self, cells: np.ndarray) -> "Permutation":
        """This permutation as it acts on sums, where entry i counts towards `cells[i]`.

        A cell that it tears apart is left out.
        """
        first = np.unique(cells, return_index=True)[1]
        order, signs = cells[self.order[first]], self.signs[first]
        torn = cells[(order[cells] != cells[self.order]) | (signs[cells] != self.signs)]
        order[torn], signs[torn] = torn, 0
        return Permutation(order, signs)


class SensorView:
    """A sensor as a few `cells`, and as how far its image shifts along each long axis."""

    def __init__(self, sensor: Sensor, start: int) -> None:
        self.sensor, shape = sensor, sensor.shape
        large = sensor.size > (LARGEST_GRID if len(shape) > 1 else LARGEST_VECTOR)
        spatial = [axis for axis, size in enumerate(shape) if size >= 10 and (axis or sensor.kind != "camera")]
        self.patches = dict.fromkeys(spatial, PATCHES) if large else {}
        if sensor.kind == "buffer":  # the order of its entities means nothing
            self.patches, spatial = {0: 1}, []
        profiles = {axis: {other: 1 for other in spatial if other != axis} for axis in spatial if shape[axis] >= 40}
        self.profiles = {
            axis: patches
            for axis, patches in profiles.items()
            if sensor.kind != "one_hot" and sensor.size <= 12 * math.prod(shape[each] for each in spatial)
        }
        self.cell_of = self._cell_of(self.patches)  # [*shape]
        self.cells = start + np.unique(self.cell_of)  # its variables

    def _cell_of(self, patches: dict[int, int]) -> np.ndarray:
        counts = [patches.get(axis, size) for axis, size in enumerate(self.sensor.shape)]
        cells = np.arange(math.prod(counts)).reshape(counts)
        return cells[np.ix_(*map(_patch_of, self.sensor.shape, counts))]

    def pool(self, frames: np.ndarray, patches: dict[int, int]) -> np.ndarray:  # [N, *shape] to [N, *fewer]
        for axis, count in patches.items():
            _, starts, sizes = np.unique(_patch_of(self.sensor.shape[axis], count), True, return_counts=True)
            frames = np.add.reduceat(frames, starts, axis + 1, np.float32)
            frames /= sizes.reshape(-1, *[1] * (frames.ndim - axis - 2))
        return frames

    def lines(self, frames: np.ndarray, axis: int) -> np.ndarray:  # [N, *shape] to [N, channels, positions]
        lines = np.moveaxis(self.pool(frames, self.profiles[axis]), axis + 1, -1)
        return lines.reshape(len(frames), -1, lines.shape[-1]).astype(np.float32)

    def shift_map(self, entries: Permutation, axis: int) -> Permutation:
        """How the mirror of its `entries` acts on [channels, channels, SHIFTS]."""
        cell_of, length = self._cell_of(self.profiles[axis]), self.sensor.shape[axis]
        shape = [self.profiles[axis].get(each, size) for each, size in enumerate(self.sensor.shape)]
        ranks = np.argsort(np.moveaxis(np.arange(math.prod(shape)).reshape(shape), axis, -1), axis=None)
        order, signs = entries.pooled(ranks[cell_of].ravel())
        channels, positions = np.divmod(order.reshape(-1, length), length)
        shifts = np.arange(len(channels) ** 2 * SHIFTS).reshape(len(channels), len(channels), SHIFTS)
        for way in (1, -1):
            if (positions == np.arange(length)[::way]).all() and (channels[:, 0] == channels.T).all():
                moved = shifts[channels[:, 0]][:, channels[:, 0], ::way].ravel()
                return Permutation(moved, np.full(shifts.size, (signs == 1).all(), np.float32))
        return Permutation(shifts.ravel(), np.zeros(shifts.size, np.float32))


def _patch_of(size: int, patches: int) -> np.ndarray:  # [size]
    return (2 * np.arange(size) + 1) * patches // (2 * size)


class Variables:
    """In order: 1, the reward, the ending, the actions (one-hot by branch), each sensor's cells, and the shifts."""

    def __init__(self, spec: BrainSpec) -> None:
        self.spec, actions = spec, spec.actions
        self.names = ["", "reward", "end of episode"]
        self.groups: list[np.ndarray] = []  # within which variables trade places: branches, continuous actions, sensors
        for branch, size in enumerate(actions.branches):
            self._add([f"action branch {branch}"] * size)
        self._add([f"continuous action {index}" for index in range(len(actions.ranges))])
        self.actions = np.concatenate(self.groups)
        self.choices = self.actions[: sum(actions.branches)]
        self.views = []
        for sensor in spec.sensors:
            self.views.append(view := SensorView(sensor, len(self.names)))
            flat = len(sensor.shape) == 1 and not view.patches
            self._add([f"{sensor.name}[{cell}]" if flat else sensor.name for cell in range(len(view.cells))])
        self.cells = np.arange(3 + len(self.actions), len(self.names))
        for view in self.views:
            for axis in view.profiles:
                channels = view.lines(np.zeros((1, *view.sensor.shape)), axis).shape[1]
                self.names += [view.sensor.name] * (channels**2 * SHIFTS)
        self.shifts = np.arange(3 + len(self.actions) + len(self.cells), len(self.names))

    def _add(self, names: list[str]) -> None:
        self.groups.append(len(self.names) + np.arange(len(names)))
        self.names += names

    def named(self, variables: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.names[variable] for variable in variables if variable != ONE))

    def permutation(self, mirror: Mirror) -> Permutation:
        reflection = Reflection(mirror, self.spec)

        def signed(moves: object, size: int) -> Permutation:
            order, signs = Permutation.identity(size)
            given = getattr(moves, "signs", None)
            return Permutation(getattr(moves, "order", order), signs if given is None else given)

        entries = [signed(reflection.sensor_maps.get(index), view.sensor.size) for index, view in enumerate(self.views)]
        maps = [
            Permutation.identity(3),
            *(Permutation(order, np.ones(len(order), np.float32)) for order in reflection.branch_orders),
            signed(reflection.continuous, len(self.spec.actions.ranges)),
            *(its.pooled(view.cell_of.ravel()) for view, its in zip(self.views, entries, strict=True)),
            *(
                view.shift_map(its, axis)
                for view, its in zip(self.views, entries, strict=True)
                for axis in view.profiles
            ),
        ]
        starts = np.cumsum([0] + [len(each.order) for each in maps])
        orders = [each.order + start for each, start in zip(maps, starts, strict=False)]
        return Permutation(np.concatenate(orders), np.concatenate([each.signs for each in maps]))

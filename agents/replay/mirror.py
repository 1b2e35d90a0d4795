"""A game's left-right symmetry: a `Mirror` declares it, and `Reflection` applies it to one brain's data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from agents.compile.nests import Array, copied_to
from agents.settings import Mirror, Swaps
from brains.errors import UserError, suggest
from brains.specs import BrainSpec


@dataclass(frozen=True, eq=False)
class SignedPermutation:
    """mirrored[i] = signs[i] * plain[order[i]]"""

    order: np.ndarray  # [size]
    signs: np.ndarray | None  # [size] float32; None where all are positive

    def __call__(self, values: Array) -> Array:  # [..., size]
        if isinstance(values, np.ndarray):
            moved, signs = values.take(self.order, axis=-1), self.signs
        else:  # from a replay buffer on a GPU
            order, signs = _kept_on(values.device, self)
            moved = values.index_select(-1, order)
        return moved if signs is None else moved * signs


@lru_cache(64)
def _kept_on(device: torch.device, permutation: SignedPermutation) -> Any:
    return copied_to(device, (permutation.order, permutation.signs))


class Reflection:
    """A `Mirror` that is known to fit a spec and to be its own inverse."""

    def __init__(self, mirror: Mirror, spec: BrainSpec) -> None:
        self.spec = spec
        place = f"The mirror of {spec.name!r}"
        self.sensor_maps: dict[int, SignedPermutation] = {}
        for key, rule in mirror.observations.items():
            index = spec.sensor_index(key, place)
            sensor = spec.sensors[index]
            if index in self.sensor_maps:
                raise UserError(f"{place} names sensor {sensor.name!r} twice. Join the two rules.")
            if rule.negate and sensor.kind == "camera":
                raise UserError(f"{place}, sensor {sensor.name!r}: a camera's pixels cannot be negated.")
            self.sensor_maps[index] = _compile(rule, sensor.shape, f"{place}, sensor {sensor.name!r}")

        branches = spec.actions.branches
        for branch in mirror.discrete_actions.keys() - range(len(branches)):
            raise UserError(f"{place} names branch {branch}, which it lacks. {suggest(branch, range(len(branches)))}")
        self.branch_orders = [
            _compile(mirror.discrete_actions.get(branch, Swaps()), (size,), f"{place}, branch {branch}").order
            for branch, size in enumerate(branches)
        ]

        ranges = np.reshape(spec.actions.ranges, (-1, 2))  # [continuous, (low, high)]
        self.continuous = _compile(mirror.continuous_actions, (len(ranges),), f"{place}, continuous actions")
        for action in np.flatnonzero(~np.isclose(np.sort(self.continuous(ranges.T).T), ranges).all(axis=1)):
            raise UserError(f"{place} takes continuous action {action} out of its range {spec.actions.ranges[action]}.")

        maps = [*self.sensor_maps.values(), self.continuous, *(SignedPermutation(o, None) for o in self.branch_orders)]
        if not any(each.signs is not None or (np.diff(each.order) != 1).any() for each in maps):
            raise UserError(f"{place} changes nothing. Name the sensors and actions that trade sides, or remove it.")

    def sensors(self, sensors: Sequence[Array]) -> tuple[Array, ...]:
        """The mirrored view of one array [..., *shape] per sensor."""
        mirrored = list(sensors)
        for index, permute in self.sensor_maps.items():
            array = sensors[index]
            leading = array.shape[: array.ndim - len(self.spec.sensors[index].shape)]
            mirrored[index] = permute(array.reshape(*leading, len(permute.order))).reshape(array.shape)
        return tuple(mirrored)

    def with_mirrored(self, sensors: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """For arrays [N, *shape], [2 N, *shape] with the mirrored views after the plain ones."""
        return tuple(map(np.concatenate, zip(sensors, self.sensors(sensors), strict=True)))

    def actions(self, actions: np.ndarray) -> np.ndarray:  # [..., width]
        mirrored, branches = actions.copy(), len(self.branch_orders)
        for branch, order in enumerate(self.branch_orders):
            mirrored[..., branch] = order[actions[..., branch].astype(np.int64)]
        mirrored[..., branches:] = self.continuous(actions[..., branches:])
        return mirrored

    def columns(self) -> np.ndarray:
        """The mirrored column for each of a mask's."""
        spans = zip(self.branch_orders, self.spec.actions.spans, strict=True)
        return np.array([span.start + choice for order, span in spans for choice in order], int)


def _compile(rule: Swaps, shape: tuple[int, ...], place: str) -> SignedPermutation:
    axes, negate = getattr(rule, "flip_axes", []), getattr(rule, "negate", [])
    for axis in set(axes) - set(range(len(shape))):
        raise UserError(f"{place}: a frame of shape {list(shape)} has no axis {axis}.")
    entries = np.arange(np.prod(shape, dtype=int))
    block = getattr(rule, "block_size", 1)
    if len(entries) % block:
        raise UserError(f"{place}: its {len(entries)} entries do not make blocks of {block}.")
    pairs = [(left * block + i, right * block + i) for left, right in rule.swap for i in range(block)]
    swapped = [entry for pair in pairs for entry in pair]
    for entry in swapped + negate:
        if not 0 <= entry < len(entries):
            raise UserError(f"{place}: there is no entry {entry}. It has {len(entries)}, counted from 0.")
    for name, listed in {"flip_axes": axes, "swap": swapped, "negate": negate}.items():
        if len(set(listed)) < len(listed):
            raise UserError(f"{place}: `{name}` lists a number twice. To be its own inverse, it may name each once.")

    order = np.flip(entries.reshape(shape), tuple(axes)).flatten()
    for left, right in pairs:
        order[[left, right]] = order[[right, left]]
    signs = np.ones(len(order), np.float32)
    signs[negate] = -1
    for entry in np.flatnonzero((order[order] != entries) | (signs[order] != signs)):
        raise UserError(
            f"{place}: it is not its own inverse, as mirroring twice changes entry {entry}. "
            "Entries that trade places must be negated both or neither, and swaps must agree with the flips."
        )
    return SignedPermutation(order, signs if negate else None)

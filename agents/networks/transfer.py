"""Carries weights from a network for one game into a network for a changed one, by the axes that both declare."""

import copy
import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from agents.networks.axes import NO_BRANCH, Axis, Entries, Entry, Reads, Writes
from agents.networks.base import Network, get_weights
from agents.networks.context import Context
from brains.changes import SpecChange
from brains.specs import ActionSpec

SPREAD = 2.0  # a new choice trails the old ones' mean by this times the most that the weights of one differ from it

Weights = dict[str, np.ndarray]
_OF_A_SENSOR = re.compile(r"(normalizers|encoder\.parts)\.(\d+)\.(.*)")


class Mismatch(Exception):
    """The two networks differ in more than their games."""


class Transfer:
    """After a pure addition, the new network gives the old outputs, and prefers no new choice."""

    def __init__(self, old: Network, new: Network, change: SpecChange) -> None:
        self._change = change
        self._matches = {match.old: match for match in change.matches}
        self._places = {match.old: match.before.places_in(match.after) for match in change.matches}
        self._sources = {match.new: match.after.places_in(match.before) for match in change.matches}
        stored = get_weights(old)
        self._old_names = {new_name: name for name in stored if (new_name := self._renamed(name))}
        self._old_axes = _declared(old)

        new = _with_encoders_of(old, new, change)
        form = {name: stored[old_name] for name, old_name in self._old_names.items()}
        added = self._added(new, has_means=old.settings_of(stored).get("subtract_mean_image", True))
        network = new.adopt(added | form)
        self._fresh, self._new_axes = get_weights(network) | added, _declared(network)
        lost = [old_name for name, old_name in self._old_names.items() if name not in self._fresh]
        lacking = [name for name in self._fresh if name not in form and name not in added and not self._is_added(name)]
        if lacking or not all(name.startswith(tuple(_optional_layers(old))) for name in lost):
            raise Mismatch
        self(stored)  # so that a mismatch shows now

    def __call__(self, weights: Mapping[str, np.ndarray]) -> Weights:
        """The new network's weights, from any of the old one's: those that play, a target's, or a snapshot's."""
        weights = {"draw_temperature": 0.0, **weights}  # type: ignore[dict-item]
        moved = {name: np.array(weights[old]) for name, old in self._old_names.items() if name in self._fresh}
        self._move_inputs(moved)
        for name, old, new in self._axes(Writes):
            bias = self._bias_of(new)
            columns = self._outputs(np.vstack([moved[name], moved[bias]]), old, new)
            moved[name], moved[bias] = columns[:-1], columns[-1]
        missed = self._move_statistics(moved)
        if any(array.shape != self._fresh[name].shape for name, array in moved.items() if name not in missed):
            raise Mismatch
        return self._fresh | moved | missed

    def of_moments(self, moments: Mapping[str, np.ndarray]) -> Weights:
        """Like a call, but for what an optimiser holds of each weight, with NaN where a weight is new."""
        moved = {name: moments[old] for name, old in self._old_names.items() if name in self._fresh and old in moments}
        for name, old, new in self._axes(Reads) + self._axes(Writes):
            places = [(name, new.axis)] if isinstance(new, Reads) else [(name, 1), (self._bias_of(new), 0)]
            for each, axis in places:
                if each in moved:
                    moved[each] = _taken(moved[each], self._align(old.entries, new.entries), axis, np.nan)
        return moved

    # Which weight is which.

    def _renamed(self, name: str) -> str | None:
        """Its name in the new network, where its sensor may have another index. None if that sensor is gone."""
        if not (parts := _OF_A_SENSOR.fullmatch(name)):
            return name
        match = self._matches.get(int(parts[2]))
        return f"{parts[1]}.{match.new}.{parts[3]}" if match else None

    def _is_added(self, name: str) -> bool:
        parts = _OF_A_SENSOR.fullmatch(name)
        return parts is not None and int(parts[2]) not in self._sources

    def _added(self, new: Network, has_means: bool) -> Weights:
        """The first weights of new sensors, and zeros for the optional layers that only they feed, as a goal's gate."""
        fresh, cameras = get_weights(new), [each.kind == "camera" for each in new.encoder.sensors]
        barred = tuple(f"normalizers.{index}." for index, is_camera in enumerate(cameras) if is_camera > has_means)
        added = {name: array for name, array in fresh.items() if self._is_added(name) and not name.startswith(barred)}
        declared = _declared(new)
        for layer in _optional_layers(new):
            names = [name for name in fresh if name.startswith(layer) and name not in added | self._old_names]
            read = [entry for name in names for axis in declared.get(name, ()) for entry in axis.entries]
            if read and all(entry and self._is_new(entry) for entry in read):
                added |= {name: np.zeros_like(fresh[name]) for name in names}
        return added

    def _axes(self, kind: type) -> list[tuple]:
        """(name, old axis, new axis) for each one of this kind that a kept weight has."""
        found = []
        for name in self._old_names.keys() & self._fresh.keys():
            old = [axis for axis in self._old_axes.get(self._old_names[name], ()) if isinstance(axis, kind)]
            new = [axis for axis in self._new_axes.get(name, ()) if isinstance(axis, kind)]
            if len(old) != len(new):
                raise Mismatch
            found += [(name, *pair) for pair in zip(old, new, strict=True)]
        return found

    def _bias_of(self, axis: Writes) -> str:
        return self._new_axes.names[id(axis.bias)]

    # Which entry is which.

    def _in_new_game(self, entry: Entry) -> Entry | None:
        if entry.kind not in ("input", "feature"):
            return entry if _exists(entry, self._change.new.actions) else None
        if not (match := self._matches.get(entry.owner)):
            return None
        number = int(self._places[entry.owner][entry.number]) if entry.kind == "input" else entry.number
        return entry._replace(owner=match.new, number=number) if number >= 0 else None

    def _is_new(self, entry: Entry) -> bool:
        if entry.kind not in ("input", "feature"):
            return not _exists(entry, self._change.old.actions)
        sources = self._sources.get(entry.owner)
        return sources is None or (entry.kind == "input" and sources[entry.number] < 0)

    def _align(self, old: Entries, new: Entries) -> np.ndarray:
        """For each new entry, its place among the old ones, or -1. Any difference must come from the game."""
        unowned = [place for place, entry in enumerate(old) if entry is None][::-1]
        kept = {moved[:4]: place for place, entry in enumerate(old) if entry and (moved := self._in_new_game(entry))}
        try:
            places = [
                unowned.pop() if entry is None else -1 if self._is_new(entry) else kept.pop(entry[:4]) for entry in new
            ]
        except LookupError:
            raise Mismatch from None
        if unowned or kept:
            raise Mismatch
        return np.array(places, int)

    # What the new entries get.

    def _move_inputs(self, moved: Weights) -> None:
        for name, old, new in self._axes(Reads):
            places = self._align(old.entries, new.entries)
            gains = [
                old.entries[place].gain / entry.gain if entry and place >= 0 else 1.0
                for place, entry in zip(places, new.entries, strict=True)
            ]
            taken = _taken(moved[name], places, new.axis, 0.0).swapaxes(new.axis, -1)
            moved[name] = (taken * np.array(gains, taken.dtype)).swapaxes(new.axis, -1)

    def _outputs(self, columns: np.ndarray, old: Writes, new: Writes) -> np.ndarray:
        """The new last layer from the old [inputs + 1, outputs], bias last. A new continuous action gets zeros."""
        places = self._align(old.entries, new.entries)
        moved, old_groups = _taken(columns, places, 1, 0.0), _groups(old.entries)
        shifts = defaultdict(list)  # by part, how far the mean of each kept branch has moved
        for (kind, owner, part), group in _groups(new.entries).items():
            kept, added = group[places[group] >= 0], group[places[group] < 0]
            others = [columns[:, each] for key, each in old_groups.items() if key[2] == part]
            peers = moved[:, kept] if len(kept) else np.hstack(others or [np.zeros_like(columns[:, :1])])
            moved[:, added] = mean = peers.mean(axis=1, keepdims=True)
            trailing = added if len(kept) else np.delete(added, len(added) // 2 if kind == "level" else 0)
            moved[-1, trailing] -= new.margin + SPREAD * np.linalg.norm(peers - mean, axis=0).max()
            if len(kept):
                shifts[part].append(moved[:, group].mean(axis=1) - columns[:, old_groups[kind, owner, part]].mean(1))
        for place, entry in enumerate(new.entries):
            if entry and entry.kind == "baseline" and shifts[entry.part]:  # Q = V + gain (A - mean(A)) stays as it was
                moved[:, place] += entry.gain * np.mean(shifts[entry.part], axis=0)
        return moved

    def _move_statistics(self, moved: Weights) -> Weights:
        """Move the normalisers' statistics.

        A new frame of a stack takes the nearest frame's. Returns how many observations each new entry has missed.
        """
        missed = {}
        for match in self._change.matches:
            place, sensor = f"normalizers.{match.new}", self._change.new.sensors[match.new]
            if f"{place}.mean" not in moved:
                continue
            places = match.after.places_in(match.before, nearest=True)
            if sensor.kind == "camera":
                moved[f"{place}.mean"] = _taken(moved[f"{place}.mean"], places, 0, 0.0)
                continue
            if (places < 0).any():
                moved.setdefault(f"{place}.missed", np.zeros_like(moved[f"{place}.mean"]))
            for key, first in {"mean": 0.0, "variance": 1.0, "missed": float(moved[f"{place}.count"])}.items():
                if (name := f"{place}.{key}") in moved:
                    moved[name] = _taken(moved[name].flatten(), places, 0, first).reshape(sensor.shape)
            if f"{place}.missed" in moved:
                missed[f"{place}.missed"] = moved[f"{place}.missed"]
        return missed


class _Declared(dict[str, list[Axis]]):
    """A network's axes by the name of their weight. `names` has each weight's name by its id."""

    names: dict[int, str]


def _declared(network: Network) -> _Declared:
    declared = _Declared()
    declared.names = {id(tensor): name for name, tensor in network.state_dict(keep_vars=True).items()}
    axes = list(network.axes())
    for axis in axes:
        declared.setdefault(declared.names[id(axis.tensor)], []).append(axis)
    if not {entry for axis in axes for entry in axis.entries} >= set(network.encoder.entries()):
        raise Mismatch  # a user's network, which does not say where its features go
    return declared


def _with_encoders_of(old: Network, new: Network, change: SpecChange) -> Network:
    """A copy of the new network. If a large camera is kept, all have the old kind of encoder, as its weights need."""
    network = copy.deepcopy(new)
    encoder, attention = network.encoder, bool(old.encoder.attended)
    kept = [match.new for match in change.matches if match.old in old.encoder.large and match.new in encoder.large]
    if kept and attention != bool(encoder.attended):
        readers = [axis for axis in network.axes() if isinstance(axis, Reads)]
        readers, width = [axis for axis in readers if Entry("feature", kept[0]) in axis.entries], encoder.width
        encoder.set_attention(attention, next(network.parameters()).device)
        for tensor, axis, _ in readers:  # `Transfer` fills them
            shape = list(tensor.shape)
            shape[axis] += encoder.width - width
            tensor.data = tensor.new_zeros(shape)
    return network


def _optional_layers(network: Network) -> list[str]:
    """How the names of their weights start."""
    return [f"{place}.{key}." for place, each in network.named_modules() if isinstance(each, Context) for key in each]


def _exists(entry: Entry, actions: ActionSpec) -> bool:
    if entry == NO_BRANCH:
        return not actions.branches
    if entry.kind == "choice":
        return entry.owner < len(actions.branches) and entry.number < actions.branches[entry.owner]
    return entry.kind == "baseline" or entry.owner < len(actions.ranges)


def _groups(entries: Entries) -> dict[tuple[str, int, int], np.ndarray]:
    """By (kind, owner, part), the places of the outputs among which one is chosen."""
    groups = defaultdict(list)
    for place, entry in enumerate(entries):
        if entry and entry.kind in ("choice", "level"):
            groups[entry.kind, entry.owner, entry.part].append(place)
    return {key: np.array(places) for key, places in groups.items()}  # type: ignore[misc]


def _taken(array: np.ndarray, places: np.ndarray, axis: int, filler: float) -> np.ndarray:
    """Its slices at these places along an axis, and the filler for a place of -1."""
    padding = [(0, int(each == axis)) for each in range(array.ndim)]
    return np.pad(array, padding, constant_values=filler).take(places, axis)

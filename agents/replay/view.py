"""A replay buffer's frames as they were played, or as the mirrored episode would have left them."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from agents.compile.nests import Array
from agents.replay.frames import FrameLayout
from agents.replay.mirror import Reflection
from agents.replay.ring import Replay


@dataclass
class View:
    """Each method gives a copy [*rows.shape, ...] of what the frames in those rows hold."""

    replay: Replay
    layout: FrameLayout
    reflection: Reflection | None = None
    unpadded: Collection[int] = ()  # the buffer sensors that may come with fewer entities than their shape has

    def sensors(self, rows: np.ndarray) -> tuple[Array, ...]:
        sensors = tuple([self.replay.read_for_update(name, rows) for name in self.layout.sensor_fields])
        sensors = self.reflection.sensors(sensors) if self.reflection else sensors
        if not self.unpadded:
            return sensors
        return tuple(without_padding(each) if index in self.unpadded else each for index, each in enumerate(sensors))

    def masks(self, rows: np.ndarray) -> np.ndarray | None:
        if not self.layout.masked:
            return None
        masks = self.replay.read("mask", rows)
        return masks.take(self.reflection.columns(), axis=-1) if self.reflection else masks

    def actions(self, rows: np.ndarray) -> np.ndarray:
        actions = self.replay.read("action", rows)
        return self.reflection.actions(actions) if self.reflection else actions

    def memory(self, rows: np.ndarray) -> np.ndarray:
        return self.replay.frames["memory"][rows, 1 if self.reflection else 0]


def without_padding(entities: np.ndarray) -> np.ndarray:
    """[..., entities, features], up to the last entity that any row has: to a power of 2, so that shapes are few."""
    used = np.flatnonzero(entities.reshape(-1, *entities.shape[-2:]).any(axis=(0, 2)))
    return entities[..., : 1 << int(used.max(initial=0)).bit_length(), :]

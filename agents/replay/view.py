"""A replay's frames as they were played, or as the mirrored life would have left them."""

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

    def sensors(self, rows: np.ndarray) -> tuple[Array, ...]:
        sensors = tuple([self.replay.read_for_update(name, rows) for name in self.layout.sensor_fields])
        return self.reflection.sensors(sensors) if self.reflection else sensors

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

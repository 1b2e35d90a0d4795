"""What replay keeps of one decision."""

from collections.abc import Sequence

import numpy as np

from agents.grid import ActionGrid
from agents.mirror import Reflection
from brains.specs import BrainSpec

NO_ACTION = -1  # before a life's first decision


class FrameLayout:
    """A frame is a numpy record:

    - reward, action [D]: the step that led here, with the action as columns of the grid
    - explored: that action was not the actor's greedy one
    - terminal, truncated: the life ended here, for good or by a time limit
    - sensor0, sensor1, ...
    - mask [A], if the brain has masks
    - memory [views, M], if it is recurrent: the actor's state before this frame, and its twin for the mirrored view
    """

    def __init__(
        self, spec: BrainSpec, grid: ActionGrid, reflection: Reflection | None = None, memory_size: int = 0
    ) -> None:
        self.reflection = reflection
        self.sensor_fields = [f"sensor{index}" for index in range(len(spec.sensors))]
        self.masked = spec.actions.masked
        self.recurrent = memory_size > 0
        fields: list[tuple] = [("reward", np.float32), ("action", np.int32, (len(grid.sizes),))]
        fields += [("explored", bool), ("terminal", bool), ("truncated", bool)]
        fields += [(name, s.dtype, s.shape) for name, s in zip(self.sensor_fields, spec.sensors, strict=True)]
        if self.masked:
            fields.append(("mask", bool, (grid.width,)))
        if self.recurrent:
            fields.append(("memory", np.float32, (2 if reflection else 1, memory_size)))
        self.dtype = np.dtype(fields, align=True)
        if reflection:
            # [A + 1]; index -1 maps NO_ACTION to itself.
            self.mirrored_columns = np.append(reflection.columns(grid.sizes[-1]), NO_ACTION)

    def sensors(self, frames: np.ndarray) -> list[np.ndarray]:
        return [frames[name] for name in self.sensor_fields]

    def masks(self, frames: np.ndarray) -> np.ndarray | None:
        return frames["mask"] if self.masked else None

    def set_sensors(self, frames: np.ndarray, sensors: Sequence) -> None:
        for name, values in zip(self.sensor_fields, sensors, strict=True):
            frames[name] = values

    def mirrored(self, frames: np.ndarray) -> np.ndarray:
        """The frames that the mirrored life would have left."""
        assert self.reflection
        mirrored = frames.copy()
        self.set_sensors(mirrored, self.reflection.sensors(self.sensors(frames)))
        # Sorting puts swapped continuous actions back in the order of their branches.
        mirrored["action"] = np.sort(self.mirrored_columns[frames["action"]], axis=-1)
        if self.masked:
            mirrored["mask"] = frames["mask"].take(self.mirrored_columns[:-1], axis=-1)
        if self.recurrent:
            mirrored["memory"] = frames["memory"][..., ::-1, :]
        return mirrored

"""What the replay buffer keeps of one decision. That record is called a frame."""

from collections.abc import Sequence

import numpy as np

from brains.specs import BrainSpec


class FrameLayout:
    """A frame is a numpy record:

    - reward, action [width]: the step that led here, with the action as it was played
    - explored: that action was not the policy's own choice
    - first: no step led here, as the episode starts
    - terminal, truncated: the episode terminated here, or met a time limit
    - sensor0, sensor1, ...
    - mask [sum(branches)], if the brain has masks
    - memory [views, M], if it is recurrent: the actor's state before this frame, and its twin for the mirrored view
    """

    def __init__(self, spec: BrainSpec, memory_size: int = 0, mirrored: bool = False) -> None:
        self.sensor_fields = [f"sensor{index}" for index in range(len(spec.sensors))]
        self.stacks = {name: s.stack for name, s in zip(self.sensor_fields, spec.sensors, strict=True) if s.stack > 1}
        self.masked = spec.actions.masked
        self.recurrent = memory_size > 0
        fields: list[tuple] = [("reward", np.float32), ("action", np.float32, (spec.actions.width,))]
        fields += [(flag, bool) for flag in ("explored", "terminal", "truncated", "first")]
        fields += [(name, s.dtype, s.shape) for name, s in zip(self.sensor_fields, spec.sensors, strict=True)]
        if self.masked:
            fields.append(("mask", bool, (sum(spec.actions.branches),)))
        if self.recurrent:
            fields.append(("memory", np.float32, (2 if mirrored else 1, memory_size)))
        self.dtype = np.dtype(fields, align=True)

    def sensors(self, frames: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple([frames[name] for name in self.sensor_fields])

    def set_sensors(self, frames: np.ndarray, sensors: Sequence) -> None:
        for name, values in zip(self.sensor_fields, sensors, strict=True):
            frames[name] = values

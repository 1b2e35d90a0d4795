"""One behaviour in today's protocol: its spec from its first agent, and its agents' messages as arrays."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from brains.envs.base import DECIDES, TERMINATED, TRUNCATED, Rows
from brains.envs.unity.images import decode_pngs
from brains.errors import UserError
from brains.specs import ActionSpec, BrainSpec, Sensor

log = logging.getLogger(__name__)

# Dimension properties.
_CHANNELS_FIRST = [1, 2, 2]
_VARIABLE_SIZE = 4

_LAST_MISLAID = (4, 0, 0)  # the last package to write floats channels-last whatever it declares


def read_spec(name: str, parameters: Any, agent: Any) -> BrainSpec:
    given = [observation.name for observation in agent.observations]
    sensors = []
    for index, observation in enumerate(agent.observations):
        label = observation.name
        if not label or given.count(label) > 1 or (label.startswith("obs_") and label[4:].isdecimal()):
            label = f"obs_{index}"
        shape, properties = tuple(observation.shape), list(observation.dimension_properties)
        if len(shape) == 3 and all(shape):
            sensors.append(Sensor(label, shape if properties == _CHANNELS_FIRST else (shape[2], *shape[:2]), "camera"))
        elif len(shape) == 2 and properties[:1] == [_VARIABLE_SIZE]:
            sensors.append(Sensor(label, shape, "buffer"))
        else:
            sensors.append(Sensor(label, shape))

    branches, continuous = parameters.action_spec.discrete_branch_sizes, parameters.action_spec.num_continuous_actions
    if not branches and not continuous:  # before protocol 1.3
        sizes = parameters.vector_action_size_deprecated
        branches, continuous = ((), sum(sizes)) if parameters.vector_action_space_type_deprecated else (sizes, 0)
    return BrainSpec(name, tuple(sensors), ActionSpec(tuple(branches), ((-1.0, 1.0),) * continuous, bool(branches)))


class Behaviour:
    """Decodes the agents of one behaviour."""

    def __init__(self, spec: BrainSpec, package_version: str = "") -> None:
        self.spec = spec
        self._package = tuple(int(number) for number in re.findall(r"\d+", package_version)[:3])
        self._sizes = [sensor.size for sensor in spec.sensors]
        self._all_allowed = [False] * sum(spec.actions.branches)
        self._warned: set[tuple[str, str]] = set()

    def rows(self, agents: Sequence[Any], teams: list[int]) -> Rows:
        observations = [agent.observations for agent in agents]
        if any(len(own) != len(self._sizes) for own in observations):
            raise self._mismatch("the number of sensors")
        sensors = []
        for index, (sensor, size) in enumerate(zip(self.spec.sensors, self._sizes, strict=True)):
            column = [own[index] for own in observations]
            if sensor.kind == "camera":
                sensors.append(np.stack([self._frame(sensor, *pair) for pair in zip(column, agents, strict=True)]))
            else:
                sensors.append(self._floats(sensor, size, column).reshape(len(agents), *sensor.shape))
        shares = [agent.group_reward for agent in agents]
        return Rows(
            ids=[agent.id for agent in agents],
            status=[(TRUNCATED if a.max_step_reached else TERMINATED) if a.done else DECIDES for a in agents],
            sensors=tuple(sensors),
            rewards=[agent.reward + share for agent, share in zip(agents, shares, strict=True)],
            masks=self._masks(agents) if self._all_allowed else None,
            teams=teams,
            groups=[agent.group_id for agent in agents],
            group_rewards=shares if any(shares) else None,
        )

    def _floats(self, sensor: Sensor, size: int, observations: Sequence[Any]) -> np.ndarray:
        """float32 [N, size]. A serialized list of floats ends in their raw bytes, which spares a Python float each."""
        lists = [observation.float_data for observation in observations]
        if any(len(floats.data) != size for floats in lists):
            raise self._mismatch(f"the size of sensor {sensor}")
        raw = bytearray().join([floats.SerializeToString()[-4 * size :] for floats in lists] if size else [])
        return np.frombuffer(raw, np.float32)

    def _masks(self, agents: Sequence[Any]) -> np.ndarray:
        """bool [N, sum(branches)], True = allowed. Unity sends True = forbidden, or nothing."""
        width = len(self._all_allowed)
        masks = [agent.action_mask[:] if not agent.done else () for agent in agents]
        return ~np.array([mask if len(mask) == width else self._all_allowed for mask in masks], dtype=bool)

    def _frame(self, sensor: Sensor, observation: Any, agent: Any) -> np.ndarray:
        """uint8 [C, H, W]."""
        channels, height, width = sensor.shape
        if observation.compression_type:
            frame = decode_pngs(observation.compressed_data, channels, observation.compressed_channel_mapping)
            if frame.shape != sensor.shape:
                raise self._mismatch(f"the size of sensor {sensor}")
            return frame

        pixels = self._floats(sensor, sensor.size, [observation])
        low, high = pixels.min(), pixels.max()
        if not np.isfinite([low, high]).all():
            raise UserError(
                f"Behaviour {self.spec.name!r}, agent {agent.id}, sent NaN or an infinite value in sensor "
                f"{sensor.name!r}. Nothing was learned from it. Look for a division by zero in the code that fills it."
            )
        if low < 0 or high > 1:
            self._warn(sensor, "has values outside 0..1, which are clipped: images are kept as bytes. Scale them.")
            pixels = pixels.clip(0, 1)
        frame = np.rint(pixels * 255).astype(np.uint8)
        if channels > 1 and observation.dimension_properties[:] == _CHANNELS_FIRST:
            if self._package > _LAST_MISLAID:
                return frame.reshape(sensor.shape)
            if self._package == _LAST_MISLAID:
                self._warn(
                    sensor,
                    "is uncompressed and declared channels-first. It is read channels-last, as package 4.0.0 writes "
                    "it; a later git checkout with that version differs. Set its compression to PNG to be safe.",
                )
        return frame.reshape(height, width, channels).transpose(2, 0, 1)

    def _warn(self, sensor: Sensor, problem: str) -> None:
        if (sensor.name, problem) not in self._warned:
            self._warned.add((sensor.name, problem))
            log.warning("Sensor %r of behaviour %r %s", sensor.name, self.spec.name, problem)

    def _mismatch(self, what: str) -> UserError:
        return UserError(
            f"Agents of behaviour {self.spec.name!r} differ in {what}. "
            "Give them the same sensors, or different Behavior Names."
        )

"""One behaviour in today's protocol: its spec from its first agent, and its agents' messages as arrays."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from brains.envs.base import DECIDES, TERMINATED, TRUNCATED, Rows
from brains.envs.unity import images
from brains.errors import UserError
from brains.specs import ActionSpec, BrainSpec, Sensor, stack_size

log = logging.getLogger(__name__)

# Dimension properties.
_CHANNELS_FIRST = [1, 2, 2]
_VARIABLE_SIZE = 4

_GOAL_SIGNAL = 1
_LAST_MISLAID = (4, 0, 0)  # the last package to write floats channels-last whatever it declares


def read_spec(name: str, parameters: Any, agent: Any, legacy_images: bool = False) -> BrainSpec:
    """With `legacy_images`, every image is bytes, and red, green and blue are always averaged, as up to 1.1."""
    given = [observation.name for observation in agent.observations]
    sensors = []
    for index, observation in enumerate(agent.observations):
        label = observation.name
        if not label or given.count(label) > 1 or (label.startswith("obs_") and label[4:].isdecimal()):
            label = f"obs_{index}"
        shape, properties = tuple(observation.shape), list(observation.dimension_properties)
        if len(shape) == 3 and all(shape):
            image = Sensor(label, shape if properties == _CHANNELS_FIRST else (shape[2], *shape[:2]), "camera")
            sensors.append(_image_sensor(image, observation, legacy_images))
        elif len(shape) == 2 and properties[:1] == [_VARIABLE_SIZE]:
            sensors.append(Sensor(label, shape, "buffer"))
        else:
            sensors.append(Sensor(label, shape, goal=observation.observation_type == _GOAL_SIGNAL))

    branches, continuous = parameters.action_spec.discrete_branch_sizes, parameters.action_spec.num_continuous_actions
    if not branches and not continuous:  # before protocol 1.3
        sizes = parameters.vector_action_size_deprecated
        branches, continuous = ((), sum(sizes)) if parameters.vector_action_space_type_deprecated else (sizes, 0)
    return BrainSpec(name, tuple(sensors), ActionSpec(tuple(branches), ((-1.0, 1.0),) * continuous, bool(branches)))


def with_aliases(spec: BrainSpec, agents: Sequence[Any]) -> BrainSpec:
    """The spec with the names that these agents give to each of its sensors."""
    sensors = []
    for index, sensor in enumerate(spec.sensors):
        names = {agent.observations[index].name for agent in agents if index < len(agent.observations)}
        sensors.append(replace(sensor, aliases=tuple(sorted(names - {sensor.name}))))
    return replace(spec, sensors=tuple(sensors))


def _image_sensor(image: Sensor, observation: Any, legacy: bool) -> Sensor:
    if legacy:
        is_dimmed = observation.compression_type and images.has_one_tag(observation.name, image.shape[0])
        return replace(image, gain=1 / 3) if is_dimmed else image
    if observation.compression_type or images.fits_in_bytes(observation.name):
        return image
    return replace(image, floats=True, white=1.0)


class Behaviour:
    """Decodes the agents of one behaviour."""

    def __init__(self, spec: BrainSpec, package_version: str = "", legacy_images: bool = False) -> None:
        self.spec = spec
        self._package = tuple(int(number) for number in re.findall(r"\d+", package_version)[:3])
        self._legacy_images = legacy_images
        self._decoders: dict[str, images.PngDecoder] = {}  # by sensor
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
                sensors.append(np.array([self._frame(sensor, *pair) for pair in zip(column, agents, strict=True)]))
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

    def without_rendering(self, agents: Sequence[Any]) -> BrainSpec:
        """Its spec with the cameras marked as blind, from the first message of a game that does not render."""
        sensors, seen = list(self.spec.sensors), self.rows(agents, [0] * len(agents)).sensors
        for index, sensor in enumerate(sensors):
            if sensor.kind == "camera" and images.needs_renderer(agents[0].observations[index].name, seen[index]):
                sensors[index] = replace(sensor, blind=True)
        return replace(self.spec, sensors=tuple(sensors))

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
        """[C, H, W], of the sensor's type."""
        if observation.compression_type:
            frame = self._from_pngs(sensor, observation)
            return frame / np.float32(255) if sensor.floats else frame

        pixels = self._floats(sensor, sensor.size, [observation])
        low, high = pixels.min(), pixels.max()
        if not np.isfinite([low, high]).all():
            raise UserError(
                f"Behaviour {self.spec.name!r}, agent {agent.id}, sent NaN or an infinite value in sensor "
                f"{sensor.name!r}. Nothing was learned from it. Look for a division by zero in the code that fills it."
            )
        if not sensor.floats:
            if low < 0 or high > 1:
                self._check_clipping(sensor)
            pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
        return self._channels_first(pixels, sensor, observation)

    def _check_clipping(self, sensor: Sensor) -> None:
        if not self._legacy_images:
            raise UserError(
                f"Sensor {sensor.name!r} of behaviour {self.spec.name!r} has values outside 0..1, but is kept as "
                "bytes, as it is named like one of Unity's own or was first sent as PNG. Give it a name of its own, "
                "and turn its compression off in every agent."
            )
        self._warn(sensor, "has values outside 0..1, which this run of an earlier release clips. A new run keeps them.")

    def _from_pngs(self, sensor: Sensor, observation: Any) -> np.ndarray:
        if sensor.name not in self._decoders:
            averages = self._legacy_images or images.is_named_camera(observation.name)
            stack = stack_size(observation.name)
            self._decoders[sensor.name] = images.PngDecoder(sensor.shape[0], averages, stack)
        try:
            frame = self._decoders[sensor.name].decode(
                observation.compressed_data, observation.compressed_channel_mapping
            )
        except ValueError as error:
            raise UserError(
                f"Sensor {sensor.name!r} of behaviour {self.spec.name!r} cannot be read: {error}. "
                "Check its GetCompressedObservation, or set its compression to None."
            ) from error
        if frame.shape != sensor.shape:
            raise UserError(
                f"Sensor {sensor} of behaviour {self.spec.name!r} sent an image of {frame.shape[1]}x{frame.shape[2]}. "
                "Give it the same size in every agent. A grid sensor must be square, as Unity swaps its two sides."
            )
        return frame

    def _channels_first(self, pixels: np.ndarray, sensor: Sensor, observation: Any) -> np.ndarray:
        channels, height, width = sensor.shape
        if channels > 1 and observation.dimension_properties[:] == _CHANNELS_FIRST:
            if self._package > _LAST_MISLAID:
                return pixels.reshape(sensor.shape)
            if self._package == _LAST_MISLAID:
                self._warn(
                    sensor,
                    "is uncompressed and declared channels-first. It is read channels-last, as package 4.0.0 writes "
                    "it; a later git checkout with that version differs. Set its compression to PNG to be safe.",
                )
        return pixels.reshape(height, width, channels).transpose(2, 0, 1)

    def _warn(self, sensor: Sensor, problem: str) -> None:
        if (sensor.name, problem) not in self._warned:
            self._warned.add((sensor.name, problem))
            log.warning("Sensor %r of behaviour %r %s", sensor.name, self.spec.name, problem)

    def _mismatch(self, what: str) -> UserError:
        return UserError(
            f"Agents of behaviour {self.spec.name!r} differ in {what}. "
            "Give them the same sensors, or different Behavior Names."
        )

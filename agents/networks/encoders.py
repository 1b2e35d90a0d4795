"""Turns a body's sensors into one row of features."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.compile import is_traceable
from brains.errors import UserError
from brains.imports import import_object, reference_to
from brains.specs import BrainSpec, Sensor

_claimed: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


def camera_encoder(shape: tuple[int, ...]) -> nn.Module:
    """Convolutions that suit the picture's size."""
    channels, side = shape[0], min(shape[1:])
    if side >= 36:
        plan = [(16, 8, 4), (32, 4, 2)]  # (channels, kernel, stride)
    elif side >= 16:
        plan = [(16, 4, 2), (32, 3, 2)]
    else:
        plan = [(16, min(side, 3), 1)]
    layers: list[nn.Module] = []
    for outputs, kernel, stride in plan:
        layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.ReLU(inplace=True)]
        channels = outputs
    return nn.Sequential(*layers)


class EntityEncoder(nn.Module):
    """A buffer sensor's entities, pooled so that neither their order nor the padding matters."""

    captures = True

    def __init__(self, shape: tuple[int, ...], width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(shape[1], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self._sizes = (*shape, width)

    def forward(self, entities: Tensor) -> Tensor:  # [N, entities, features] -> [N, 2 width]
        present = (entities.abs().amax(dim=2, keepdim=True) > 0).float()  # [N, entities, 1]
        # Barracuda's CPU backend mixes agents up in a product of rank 3, so the layers get a row for each entity.
        count, features, width = self._sizes
        embedded = self.layers(entities.reshape(-1, features)).reshape(-1, count, width) * present
        return torch.cat([embedded.amax(dim=1), embedded.mean(dim=1)], dim=1)


class Encoder(nn.Module):
    """An encoder for each sensor, side by side. Vectors pass as they are.

    `custom` gives, by sensor name or index, a module, or a class or MODULE:CLASS that makes one from the shape.
    """

    captures = True

    def __init__(self, spec: BrainSpec, custom: Mapping[str | int, Any]) -> None:
        super().__init__()
        self.sensors = spec.sensors
        chosen = {spec.sensor_index(key, "network_settings.encoders"): value for key, value in custom.items()}
        self.parts = nn.ModuleList(_encoder(sensor, chosen.get(index)) for index, sensor in enumerate(spec.sensors))
        self.custom = set(chosen)  # indices of sensors
        self.is_plain = all(is_traceable(self.parts[index]) for index in chosen)  # so it takes any memory layout
        self.eval()
        if not any(sensor.size for sensor in spec.sensors):
            raise UserError(f"Behaviour {spec.name!r} observes nothing. Use --agent {spec.name}=random.")
        with torch.no_grad():
            try:
                self.width = self([torch.zeros(2, *sensor.shape) for sensor in spec.sensors]).shape[1]
            except (RuntimeError, TypeError) as error:
                raise UserError(f"An encoder does not fit {spec.name!r}, with {spec}: {error}") from error

    def forward(self, sensors: Sequence[Tensor]) -> Tensor:
        """[N, width] from float [N, *shape] each, with cameras in 0..1."""
        rows = []
        for part, sensor, values in zip(self.parts, self.sensors, sensors, strict=True):
            if sensor.size:
                # A user's encoder may work in place, on tensors that other passes still need.
                encoded = part(values.clone() if self.custom and sensor.dtype != np.uint8 else values)
                # Barracuda takes a Flatten of pictures for a change of layout, and drops it.
                rows.append(encoded if encoded.dim() == 2 else encoded.reshape(-1, int(encoded.shape[1:].numel())))
        return torch.cat(rows, dim=1) if len(rows) > 1 else rows[0]


def by_sensor(spec: BrainSpec, encoder: Any) -> Mapping[str | int, Any]:
    """An agent's `encoder` keyword as a dict."""
    if encoder is None or isinstance(encoder, Mapping):
        return encoder or {}
    if len(spec.sensors) > 1:
        raise UserError(f"{spec.name!r} has several sensors, so name the one: encoder={{SENSOR: module}}.")
    return {0: encoder}


def references_to(encoders: Mapping[str | int, Any]) -> dict[str, str]:
    """Each as the MODULE:CLASS that a config would give."""
    return {
        str(key): made if isinstance(made, str) else reference_to(made if isinstance(made, type) else type(made))
        for key, made in encoders.items()
    }


def _encoder(sensor: Sensor, custom: Any) -> nn.Module:
    if custom is None:
        if sensor.kind == "camera" and sensor.size:
            return camera_encoder(sensor.shape)
        return EntityEncoder(sensor.shape) if sensor.kind == "buffer" and sensor.size else nn.Identity()
    place = f"network_settings.encoders.{sensor.name}"
    if isinstance(custom, str):
        custom = import_object(custom, place, nn.Module)
    if not isinstance(custom, nn.Module):
        try:
            custom = custom(sensor.shape)
        except TypeError as error:
            raise UserError(f"{place}: it must be made from one argument, the sensor's shape ({error}).") from error
    if custom in _claimed:
        raise UserError(f"{place}: another agent trains this module already. Give each agent its own.")
    _claimed.add(custom)
    return nn.Sequential(custom)

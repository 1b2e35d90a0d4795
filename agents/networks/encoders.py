"""Turns an agent's sensors into one row of features."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.compile import is_traceable
from agents.networks.attention import SpatialAttention
from agents.networks.axes import Entries, Entry, Reads, inputs_of
from agents.networks.context import Context
from brains.errors import UserError
from brains.imports import import_object, reference_to
from brains.specs import BrainSpec, Sensor

_claimed: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


def is_large(camera: Sensor) -> bool:
    """In a smaller image, such as a board, each pixel has a meaning of its own."""
    return min(camera.shape[1:]) >= 36


def convolutions(camera: Sensor) -> nn.Module:
    """The convolutional layers that suit the image's size."""
    channels, side = camera.shape[0], min(camera.shape[1:])
    if is_large(camera):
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
    """A buffer sensor's entities, pooled so that neither their order nor the padding matters.

    Before that, each is compared with the agent's `own` vectors, which scale and shift its first layer (FiLM), and with
    the other entities, whose strongest features enter its second.
    """

    captures = True

    def __init__(self, shape: tuple[int, ...], own: int, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(shape[1], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.context = Context({"others": nn.Linear(width, width)})
        if own:
            self.context.update({"scale": nn.Linear(own, width), "shift": nn.Linear(own, width)})
        self._sizes = (*shape, width)

    def reads(self, features: Entries, own: Entries) -> Iterator[Reads]:
        yield Reads(self.get_parameter("layers.0.weight"), 1, features)
        for name in filter(self.context.__contains__, ("scale", "shift")):
            yield Reads(self.context.get_parameter(f"{name}.weight"), 1, own)

    def gains(self) -> list[float]:
        """The factor that each output carries: a mean counts the padding too."""
        count, _, width = self._sizes
        return [1.0] * width + [1 / count] * width

    def forward(self, entities: Tensor, own: Tensor | None) -> Tensor:  # [N, entities, features], [N, own]
        (most, features, width), count = self._sizes, int(entities.shape[1])  # a batch may leave padding out
        present = (entities.abs().amax(dim=2, keepdim=True) > 0).float()  # [N, entities, 1]

        def for_all(name: str, values: Tensor | None) -> Tensor:  # [N, 1, width]
            return self.context[name](values).reshape(-1, 1, width)

        # Barracuda's CPU backend mixes agents up in a product of rank 3, so the layers get a row for each entity.
        first = self.layers[0](entities.reshape(-1, features)).reshape(-1, count, width)
        if "scale" in self.context:
            first = first * (for_all("scale", own) + 1) + for_all("shift", own)
        first = first.relu() * present
        second = self.layers[2](first.reshape(-1, width)).reshape(-1, count, width)
        if "others" in self.context:
            second = second + for_all("others", first.amax(dim=1))
        second = second.relu() * present
        return torch.cat([second.amax(dim=1), second.mean(dim=1) * (count / most)], dim=1)  # [N, 2 width]


class Encoder(nn.Module):
    """An encoder for each sensor, side by side. Vectors pass as they are.

    `custom` gives, by sensor name or index, a module, or a class or MODULE:CLASS that makes one from the shape.
    With `attention`, large cameras get `SpatialAttention` in place of convolutions.
    """

    captures = True

    def __init__(self, spec: BrainSpec, custom: Mapping[str | int, Any], attention: bool = False) -> None:
        super().__init__()
        self.sensors = spec.sensors
        chosen = {spec.sensor_index(key, "network_settings.encoders"): value for key, value in custom.items()}
        self._vectors = [index for index, s in enumerate(spec.sensors) if s.kind in ("vector", "one_hot") and s.size]
        own = sum(spec.sensors[index].size for index in self._vectors)
        cameras = {index: s for index, s in enumerate(spec.sensors) if s.kind == "camera" and s.size}
        self.large = [index for index, s in cameras.items() if is_large(s) and index not in chosen]
        self.parts = nn.ModuleList(
            SpatialAttention(s.shape) if attention and index in self.large else _encoder(s, chosen.get(index), own)
            for index, s in enumerate(spec.sensors)
        )
        self.custom = set(chosen)  # indices of sensors
        self.is_plain = all(is_traceable(self.parts[index]) for index in chosen)  # so it takes any memory layout
        self.eval()
        if not any(sensor.size for sensor in spec.sensors):
            raise UserError(f"Behaviour {spec.name!r} observes nothing. Use --agent {spec.name}=random.")
        self.goals: list[slice] = []  # their columns. Goal gates hold this very list
        try:
            self._measure()
        except (RuntimeError, TypeError) as error:
            raise UserError(f"An encoder does not fit {spec.name!r}, with {spec}: {error}") from error

    @torch.no_grad()
    def _measure(self, device: torch.device | None = None) -> None:
        rows = self._rows([torch.zeros(2, *sensor.shape, device=device) for sensor in self.sensors])
        self._widths = [row.shape[1] for row in rows]
        edges = list(accumulate(self._widths, initial=0))
        spans = zip([sensor for sensor in self.sensors if sensor.size], pairwise(edges), strict=True)
        self.width, self.goals[:] = edges[-1], [slice(*span) for sensor, span in spans if sensor.goal]

    @property
    def attended(self) -> list[int]:
        """The indices of the sensors that have `SpatialAttention`."""
        return [index for index in self.large if isinstance(self.parts[index], SpatialAttention)]

    @property
    def pooled(self) -> list[int]:
        """The indices of the buffer sensors whose padding makes no difference."""
        return [index for index, part in enumerate(self.parts) if isinstance(part, EntityEncoder)]

    def set_attention(self, attention: bool, device: torch.device) -> None:
        """Give the large cameras new encoders of that kind. The `width` changes."""
        for index in self.large:
            camera = self.sensors[index]
            self.parts[index] = (SpatialAttention(camera.shape) if attention else convolutions(camera)).to(device)
        self.eval()._measure(device)

    def entries(self) -> list[Entry]:
        """What each of its `width` columns stands for."""
        entries, present = [], [index for index, sensor in enumerate(self.sensors) if sensor.size]
        for index, width in zip(present, self._widths, strict=True):
            part = self.parts[index]
            kind: Any = "input" if isinstance(part, nn.Identity) else "feature"
            gains = part.gains() if isinstance(part, EntityEncoder) else [1.0] * width
            entries += [Entry(kind, index, number, gain=gain) for number, gain in enumerate(gains)]
        return entries

    def axes(self) -> Iterator[Reads]:
        own = [entry for index in self._vectors for entry in inputs_of(self.sensors[index], index)]
        for index, (part, sensor) in enumerate(zip(self.parts, self.sensors, strict=True)):
            if isinstance(part, EntityEncoder):
                yield from part.reads(inputs_of(sensor, index), own)
            elif sensor.kind == "camera" and sensor.size and index not in self.custom:
                first = next(layer for layer in part.modules() if isinstance(layer, nn.Conv2d))
                yield Reads(first.weight, 1, inputs_of(sensor, index))

    def forward(self, sensors: Sequence[Tensor]) -> Tensor:
        """[N, width] from float [N, *shape] each, with cameras in 0..1."""
        return _side_by_side(self._rows(sensors))

    def _rows(self, sensors: Sequence[Tensor]) -> list[Tensor]:
        rows = []
        for part, sensor, values in zip(self.parts, self.sensors, sensors, strict=True):
            if isinstance(part, EntityEncoder):
                own = [sensors[index].reshape(-1, self.sensors[index].size) for index in self._vectors]
                rows.append(part(values, _side_by_side(own) if own else None))
            elif sensor.size:
                # A user's encoder may work in place, on tensors that other passes still need.
                encoded = part(values.clone() if self.custom and sensor.dtype != np.uint8 else values)
                # Barracuda takes a Flatten of images for a change of layout, and drops it.
                rows.append(encoded if encoded.dim() == 2 else encoded.reshape(-1, int(encoded.shape[1:].numel())))
        return rows


def _side_by_side(rows: list[Tensor]) -> Tensor:
    return torch.cat(rows, dim=1) if len(rows) > 1 else rows[0]


def by_sensor(spec: BrainSpec, encoder: Any) -> Mapping[str | int, Any]:
    """An agent's `encoder` keyword as a dict."""
    if encoder is None or isinstance(encoder, Mapping):
        return encoder or {}
    if len(spec.sensors) > 1:
        raise UserError(f"{spec.name!r} has several sensors, so name the one: encoder={{SENSOR: module}}.")
    return {0: encoder}


def references_to(encoders: Mapping[str | int, Any]) -> dict[str, str]:
    """Each encoder as the MODULE:CLASS that a config would give."""
    return {
        str(key): made if isinstance(made, str) else reference_to(made if isinstance(made, type) else type(made))
        for key, made in encoders.items()
    }


def _encoder(sensor: Sensor, custom: Any, own: int) -> nn.Module:
    if custom is None:
        if sensor.kind == "camera" and sensor.size:
            return convolutions(sensor)
        return EntityEncoder(sensor.shape, own) if sensor.kind == "buffer" and sensor.size else nn.Identity()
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

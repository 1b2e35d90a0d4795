"""Wrappers that leave out sensors, and that shrink cameras."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from brains.envs.wrappers.base import Wrapper, checked_count
from brains.errors import UserError
from brains.specs import BrainSpec, Sensor

Names = Sequence[str | int] | str | int | None  # of sensors, by name or index
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # of red, green and blue, by ITU-R BT.601


class SelectSensors(Wrapper):
    """Shows only the sensors in `keep`, or all but those in `drop`. They stay in their order."""

    key = "select_sensors"

    def __init__(self, keep: Names = None, drop: Names = None, brains: Sequence[str] | None = None) -> None:
        super().__init__(brains)
        if (keep is None) == (drop is None):
            raise UserError("Give either keep or drop, with a list of sensors.")
        self.keep, self.drop = keep, drop

    def spec(self, spec: BrainSpec) -> BrainSpec:
        named = _indices(self.drop if self.keep is None else self.keep, spec, self.key)
        self.kept = [index for index in range(len(spec.sensors)) if (index in named) == (self.drop is None)]
        if not self.kept:
            raise UserError(f"env_wrappers: {self.key} leaves {spec.name!r} no sensor. Keep at least one.")
        return replace(spec, sensors=tuple(spec.sensors[index] for index in self.kept))

    def observations(self, sensors: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        return tuple(sensors[index] for index in self.kept)

    def mirror(self, mirror: Mapping[str, Any], spec: BrainSpec) -> Mapping[str, Any] | None:
        place = f"The mirror of {spec.name!r}"
        rules = {spec.sensor_index(key, place): rule for key, rule in mirror.get("observations", {}).items()}
        return {**mirror, "observations": {spec.sensors[at].name: rules[at] for at in self.kept if at in rules}}


class CameraWrapper(Wrapper):
    """Changes the cameras that `sensors` names, or else all that it suits."""

    def __init__(self, sensors: Names = None, brains: Sequence[str] | None = None) -> None:
        super().__init__(brains)
        self.sensors = sensors

    def suits(self, sensor: Sensor) -> bool:
        return sensor.kind == "camera"

    def change(self, images: np.ndarray, sensor: Sensor) -> np.ndarray:  # [N, channels, height, width]
        raise NotImplementedError

    def spec(self, spec: BrainSpec) -> BrainSpec:
        suited = {index for index, sensor in enumerate(spec.sensors) if self.suits(sensor)}
        chosen = suited if self.sensors is None else _indices(self.sensors, spec, self.key)
        if not chosen or chosen - suited:
            raise UserError(
                f"env_wrappers: {self.key} does not suit {spec.name!r}, which has {spec}. "
                "Name cameras under `sensors` (grey needs colours), or limit the wrapper with `brains`."
            )
        self.chosen = {index: spec.sensors[index] for index in chosen}
        blanks = self.observations(tuple(np.zeros((1, *sensor.shape), sensor.dtype) for sensor in spec.sensors))
        pairs = zip(spec.sensors, blanks, strict=True)
        return replace(spec, sensors=tuple(replace(sensor, shape=blank.shape[1:]) for sensor, blank in pairs))

    def observations(self, sensors: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        return tuple(self.change(a, self.chosen[at]) if at in self.chosen else a for at, a in enumerate(sensors))


class Resize(CameraWrapper):
    """Scales cameras to `height` x `width`. Pixels are averaged; the codes of a grid are picked."""

    key = "resize"

    def __init__(
        self, height: int = 84, width: int = 84, sensors: Names = None, brains: Sequence[str] | None = None
    ) -> None:
        super().__init__(sensors, brains)
        self.height, self.width = checked_count("height", height, 4096), checked_count("width", width, 4096)

    def change(self, images: np.ndarray, sensor: Sensor) -> np.ndarray:
        method = Image.Resampling.NEAREST if sensor.white == 1 and not sensor.floats else Image.Resampling.BOX
        planes = images.reshape(-1, *images.shape[2:])
        resized = [np.asarray(Image.fromarray(plane).resize((self.width, self.height), method)) for plane in planes]
        return np.array(resized, sensor.dtype).reshape(*images.shape[:2], self.height, self.width)


class Grey(CameraWrapper):
    """Turns each red, green and blue channel of a camera into one of brightness."""

    key = "grey"

    def suits(self, sensor: Sensor) -> bool:
        return super().suits(sensor) and sensor.shape[0] % 3 == 0

    def change(self, images: np.ndarray, sensor: Sensor) -> np.ndarray:
        count, channels, height, width = images.shape
        brightness = LUMA @ images.reshape(count, channels // 3, 3, height * width)
        brightness = brightness if sensor.floats else np.rint(brightness).astype(np.uint8)
        return brightness.reshape(count, channels // 3, height, width)


def _indices(names: Names, spec: BrainSpec, wrapper: str) -> set[int]:
    listed: Any = names if isinstance(names, list | tuple) else [names]
    return {spec.sensor_index(name, f"env_wrappers: {wrapper} of {spec.name!r}") for name in listed}

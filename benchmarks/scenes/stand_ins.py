"""Scenes with only the sizes of larger games. They are for timing: they cost next to nothing, and teach nothing."""

import numpy as np

from benchmarks.scenes.scene import Scene, Sense

FRAMES = 64  # of each sensor, which the agents see in turn


class StandIn(Scene):
    """An episode ends after about 200 decisions, on any tick."""

    period, max_ticks = 5, 5000

    def build(self) -> None:
        self._frames = [self._draw(sensor.frame) for sensor in self.sensors]

    def _draw(self, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) < 3:
            return self.rng.standard_normal((FRAMES, *shape), np.float32)
        coarse = self.rng.integers(256, size=(FRAMES, shape[0], shape[1] // 4, shape[2] // 4), dtype=np.uint8)
        return coarse.repeat(4, axis=2).repeat(4, axis=3)

    def begin(self, arena: int) -> None: ...

    def tick(self, actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        rewards += 0.01 * actions.sum(axis=1)  # each counts, as a search for dead actions would take its time
        return self.rng.random(self.arenas) < 1 / (200 * self.period)

    def sense(self, arenas: np.ndarray) -> list[np.ndarray]:
        return [frames[self.rng.integers(FRAMES, size=len(arenas))] for frames in self._frames]


class Crawler(StandIn):
    behaviour, arenas, continuous, config = "Crawler", 10, 20, "ppo_Crawler.yaml"
    sensors = (Sense("PhysicsBodySensor", (126,)), Sense("VectorSensor_size32", (32,)))


class Humanoid(StandIn):
    """The sizes of Unity's Walker, whose config has Crawler's network."""

    behaviour, arenas, continuous, config = "Crawler", 10, 39, "ppo_Crawler.yaml"
    sensors = (Sense("VectorSensor_size243", (243,)),)


class Camera(StandIn):
    behaviour, arenas, branches = "Camera", 8, (5,)
    sensors = (Sense("CameraSensor", (3, 84, 84)),)


class Grid(StandIn):
    """The sizes of Unity's GridFoodCollector."""

    behaviour, arenas, branches, continuous = "Grid", 20, (2,), 3
    sensors = (Sense("GridSensor-OneHot", (5, 40, 40)),)

    def _draw(self, shape: tuple[int, ...]) -> np.ndarray:
        return (self.rng.random((FRAMES, *shape)) < 0.01).astype(np.uint8) * 255


STAND_INS: dict[str, type[Scene]] = {kind.__name__: kind for kind in (Crawler, Humanoid, Camera, Grid)}

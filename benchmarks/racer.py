"""A racing game with continuous steering and throttle, as `--env python:benchmarks.racer:Racer`."""

from collections.abc import Mapping

import numpy as np

from brains.envs.scenes.scene import Scene, View, endings
from brains.specs import ActionSpec, BrainSpec, Sensor

DECISIONS = 200  # in an episode
RAYS = np.array([-1.2, -0.5, -0.2, 0.0, 0.2, 0.5, 1.2])  # their angles from the car's heading
REACH = np.linspace(0.0, 8.0, 33)  # the distances at which a ray looks for the edge of the road
HALF_WIDTH = 1.5


def middle(x: np.ndarray) -> np.ndarray:
    """Where the road's middle lies across it, at each distance along it."""
    return 2.0 * np.sin(x / 5) + 0.8 * np.sin(x / 2.3)


class Racer(Scene):
    """A car sees the edges of a winding road by rays. It gets the distance that it gains, and -1 as it leaves."""

    def __init__(self, seed: int = 0, arenas: int = 4) -> None:
        super().__init__(seed, arenas)
        sensors = Sensor("rays", (len(RAYS),)), Sensor("speed", (1,))
        self.specs = {"Car": BrainSpec("Car", sensors, ActionSpec(ranges=((-1.0, 1.0),) * 2))}  # steering, throttle
        self.x, self.y, self.headings, self.speeds = np.zeros((4, self.arenas))

    def restart(self, arenas: np.ndarray) -> None:
        self.x[arenas] = x = self.rng.uniform(0, 1000, len(arenas))
        self.y[arenas], self.speeds[arenas] = middle(x), 0
        self.headings[arenas] = np.arctan(middle(x + 0.5) - middle(x - 0.5))

    def advance(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        steering, throttle = actions["Car"].T
        self.speeds = (0.95 * self.speeds + 0.08 * throttle).clip(0, 0.7)
        self.headings += 0.6 * self.speeds * steering
        gained = self.speeds * np.cos(self.headings)
        self.x, self.y = self.x + gained, self.y + self.speeds * np.sin(self.headings)
        has_left = abs(self.y - middle(self.x)) > HALF_WIDTH
        return {"Car": 0.1 * gained - has_left}, endings(has_left, self.ages >= DECISIONS)

    def observe(self, name: str) -> View:
        angles = (self.headings[:, None] + RAYS)[..., None]  # [arenas, rays, 1]
        x, y = self.x[:, None, None] + REACH * np.cos(angles), self.y[:, None, None] + REACH * np.sin(angles)
        is_free = np.logical_and.accumulate(abs(y - middle(x)) <= HALF_WIDTH, axis=2)  # [arenas, rays, distances]
        return (is_free.mean(axis=2, dtype=np.float32), self.speeds[:, None].astype(np.float32)), None

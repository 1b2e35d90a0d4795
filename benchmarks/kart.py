"""A small racing game whose rewards can be edited, as `--env python:benchmarks.kart:Kart --env-args limit=0.5`."""

from collections.abc import Mapping

import numpy as np

from brains.envs.scenes.scene import Scene, View, endings
from brains.specs import ActionSpec, BrainSpec, Sensor

DECISIONS = 100  # in an episode
GATE = 4.0  # the distance from one to the next


class Kart(Scene):
    """A kart gets a tenth of its speed at each decision, `bonus` at each gate, and -1 as it leaves the winding road.

    Above the speed `limit` it loses 0.3 at each decision. All rewards get normal `noise`, and the factor `scale`.
    """

    tunable = {"limit": (0, 1), "bends": (0, 1)}  # noqa: RUF012

    def __init__(
        self,
        seed: int = 0,
        arenas: int = 4,
        scale: float = 1.0,
        limit: float = 1.0,
        bonus: float = 0.5,
        noise: float = 0.0,
        bends: float = 0.1,
    ) -> None:
        self.scale, self.limit, self.bonus, self.noise, self.bends = scale, float(limit), bonus, noise, bends
        super().__init__(seed, arenas)
        # road: the offset from its middle, the speed, the bend, the way to the next gate. Actions: pedal, wheel.
        self.specs = {"Kart": BrainSpec("Kart", (Sensor("road", (4,)),), ActionSpec((3, 3)))}
        self.budgets = {"Kart": 16_000}
        self.offsets, self.speeds, self.places = np.zeros((3, self.arenas))

    def restart(self, arenas: np.ndarray) -> None:
        self.offsets[arenas], self.speeds[arenas] = self.rng.uniform(-0.5, 0.5, len(arenas)), 0
        self.places[arenas] = self.rng.uniform(0, 100, len(arenas))

    def advance(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        pedal, wheel = actions["Kart"].T - 1
        self.speeds = (0.95 * self.speeds + 0.1 * pedal).clip(0, 1)
        self.offsets += self.speeds * (0.2 * wheel + self.bends * np.sin(self.places / 3))
        passed = (self.places + self.speeds) // GATE > self.places // GATE
        self.places += self.speeds
        crashed = abs(self.offsets) > 1
        rewards = 0.1 * self.speeds + self.bonus * passed - crashed - 0.3 * (self.speeds > self.limit)
        rewards += self.noise * self.rng.standard_normal(self.arenas)
        return {"Kart": self.scale * rewards}, endings(crashed, self.ages >= DECISIONS)

    def observe(self, name: str) -> View:
        road = [self.offsets, self.speeds, np.sin(self.places / 3), 1 - self.places % GATE / GATE]
        return (np.stack(road, axis=1, dtype=np.float32),), None

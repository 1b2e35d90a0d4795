"""builtin:reach: continuous control with a mirror."""

from collections.abc import Mapping

import numpy as np

from brains.envs.scenes.canvas import CORAL, CREAM, GOLD, SLATE, Canvas
from brains.envs.scenes.scene import Scene, View, endings
from brains.specs import ActionSpec, BrainSpec, Sensor

DISTANCE, TOP_SPEED, EPISODE_STEPS = 0.8, 0.2, 20


class Reach(Scene):
    """A hand starts in the middle of a table that spans -1 to 1, and a target lies 0.8 away in any direction.

    An action is the hand's velocity. Each decision gives a reward of 1 on the target, 0 as far from it as the start,
    and less beyond. Going straight there takes four decisions, so the best score is 0.25 + 0.5 + 0.75 + 17 = 18.5.
    """

    def __init__(self, seed: int = 0, arenas: int = 8) -> None:
        super().__init__(seed, arenas)
        # target: its x and y from the hand. hand: its x and y on the table.
        sensors = (Sensor("target", (2,)), Sensor("hand", (2,)))
        self.specs = {"Hand": BrainSpec("Hand", sensors, ActionSpec(ranges=((-1.0, 1.0),) * 2))}
        across = {"negate": [0]}
        self.mirrors = {"Hand": {"observations": {"target": across, "hand": across}, "continuous_actions": across}}
        self.budgets = {"Hand": 10_000}
        self.hands, self.targets = np.zeros((2, self.arenas), complex)

    def restart(self, arenas: np.ndarray) -> None:
        self.hands[arenas] = 0
        self.targets[arenas] = DISTANCE * np.exp(2j * np.pi * self.rng.random(len(arenas)))

    def advance(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        velocities = actions["Hand"] @ [1, 1j]
        hands = self.hands + TOP_SPEED * velocities / np.maximum(abs(velocities), 1)
        self.hands = hands.real.clip(-1, 1) + 1j * hands.imag.clip(-1, 1)
        return {"Hand": 1 - abs(self.targets - self.hands) / DISTANCE}, endings(False, self.ages >= EPISODE_STEPS)

    def observe(self, name: str) -> View:
        points = (self.targets - self.hands, self.hands)
        return tuple(np.stack([each.real, each.imag], axis=1, dtype=np.float32) for each in points), None

    def render(self) -> np.ndarray:
        canvas = Canvas(256, 256, reach=1.15)
        canvas.box(0, 1.08, 1.08, SLATE)
        canvas.disc(0, 0.02, CREAM + "60")
        canvas.disc(self.targets[0], 0.11, GOLD)
        canvas.disc(self.hands[0], 0.07, CORAL)
        return canvas.to_array()

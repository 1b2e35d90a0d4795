"""builtin:memory: a cue, a delay, a choice."""

from collections.abc import Mapping

import numpy as np

from brains.envs.scenes.canvas import CREAM, GOLD, SLATE, TEAL, Canvas
from brains.envs.scenes.scene import Scene, View, endings
from brains.specs import ActionSpec, BrainSpec, Sensor


class CueRecall(Scene):
    """One of two lamps is lit for one decision. After `delay` dark ones, naming that lamp gives a reward of 1.

    Earlier actions change nothing, so the scene cannot hold the cue for an agent without memory.
    """

    tunable = {"delay": (0, 1000)}  # noqa: RUF012

    def __init__(self, seed: int = 0, arenas: int = 16, delay: int = 8) -> None:
        self.delay = delay
        super().__init__(seed, arenas)
        # lamps: left, right, "choose now". Actions: left, right.
        self.specs = {"Recaller": BrainSpec("Recaller", (Sensor("lamps", (3,)),), ActionSpec((2,)))}
        self.mirrors = {
            "Recaller": {"observations": {"lamps": {"swap": [[0, 1]]}}, "discrete_actions": {0: {"swap": [[0, 1]]}}}
        }
        self.budgets = {"Recaller": 5000 * max(int(delay), 8)}
        self.cues = np.zeros(self.arenas, int)

    def restart(self, arenas: np.ndarray) -> None:
        self.cues[arenas] = self.rng.integers(2, size=len(arenas))

    def advance(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        chose = self.ages > round(self.delay) + 1
        return {"Recaller": 1.0 * (chose & (actions["Recaller"][:, 0] == self.cues))}, endings(chose)

    def observe(self, name: str) -> View:
        lamps = np.zeros((self.arenas, 3), np.float32)
        lamps[np.arange(self.arenas), self.cues] = self.ages == 0
        lamps[:, 2] = self.ages == round(self.delay) + 1
        return (lamps,), None

    def render(self) -> np.ndarray:
        canvas = Canvas(320, 160, reach=1)
        left, right, choose = self.observe("Recaller")[0][0][0]
        canvas.disc(-0.55 + 0.1j, 0.22, GOLD if left else SLATE)
        canvas.disc(0.55 + 0.1j, 0.22, GOLD if right else SLATE)
        canvas.disc(0.1j, 0.1, TEAL if choose else SLATE)
        canvas.box(-0.35j, 0.8, 0.01, SLATE)
        canvas.disc(1.6 * self.ages[0] / (round(self.delay) + 1) - 0.8 - 0.35j, 0.04, CREAM)
        return canvas.to_array()

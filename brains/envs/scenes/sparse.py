"""builtin:sparse: a winding corridor that gives almost no reward before its far end."""

from collections.abc import Mapping

import numpy as np

from brains.envs.scenes.canvas import CORAL, GOLD, SLATE, Canvas
from brains.envs.scenes.scene import Scene, View, checked, endings
from brains.specs import ActionSpec, BrainSpec, Sensor

MOVES = np.array([1, 1j, -1, -1j])  # by action: right, up, left, down
WINDING = [0, 0, 1, 1, 1, 0, 0, 3, 3, 3]  # the way forward, repeated. It turns, so no one action leads there.
PATIENCE = 4  # decisions in an episode for each step of the way: enough to arrive while still exploring
CRUMB = 0.0005  # for being at the start. Without it, noise in the values alone leads far down the corridor.


class Sparse(Scene):
    """The goal is `length` steps away and an episode is four times as long. Walking into a wall wastes a decision."""

    def __init__(self, seed: int = 0, arenas: int = 8, length: int = 26) -> None:
        super().__init__(seed, arenas)
        self.length = int(checked("length", length, 1, 1000, whole=True))
        sensors = (Sensor("cell", (self.length + 1,), "one_hot"),)
        self.specs = {"Explorer": BrainSpec("Explorer", sensors, ActionSpec((4,)))}
        self.budgets = {"Explorer": 50_000}
        self.path = np.cumsum([0, *MOVES[np.resize(WINDING, self.length)]])  # [length + 1] each cell's place
        self.cells = np.zeros(self.arenas, int)

    def restart(self, arenas: np.ndarray) -> None:
        self.cells[arenas] = 0

    def advance(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        aims = self.path[self.cells] + MOVES[actions["Explorer"][:, 0]]
        forward, back = aims == self.path[self.cells + 1], aims == self.path[np.maximum(self.cells - 1, 0)]
        self.cells = self.cells + forward - back
        arrived = self.cells == self.length
        return {"Explorer": arrived + CRUMB * (self.cells == 0)}, endings(arrived, self.ages >= PATIENCE * self.length)

    def observe(self, name: str) -> View:
        return ((self.cells[:, None] == np.arange(self.length + 1)).astype(np.float32),), None

    def render(self) -> np.ndarray:
        middle = self.path[-1].real / 2 + 1.5j
        canvas = Canvas(320, 160, reach=max(middle.real + 1.5, 5))
        for place in self.path:
            canvas.box(place - middle, 0.47, 0.47, SLATE)
        canvas.disc(self.path[-1] - middle, 0.3, GOLD)
        canvas.disc(self.path[self.cells[0]] - middle, 0.36, CORAL)
        return canvas.to_array()

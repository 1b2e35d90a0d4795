"""builtin:sides: symmetric rules, but food on one side only."""

from collections.abc import Mapping

import numpy as np

from brains.envs.scenes.canvas import CORAL, GOLD, SLATE, Canvas
from brains.envs.scenes.scene import Scene, View, endings
from brains.errors import UserError, suggest
from brains.specs import ActionSpec, BrainSpec, Sensor

DIRECTIONS = {"left": [-1], "right": [1], "both": [-1, 1]}
MOVES = np.array([0, -1, 1])  # by action: stay, left, right
NEAREST, FARTHEST, EPISODE_STEPS = 2, 4, 8


class Sides(Scene):
    """Food lies two to four steps away on one `side` of a line. Reaching it within eight decisions gives a reward of 1.

    A pit lies one step to the other side. So the side that is never seen is not just unknown but feared, and a
    network does not go there by luck.
    """

    def __init__(self, seed: int = 0, arenas: int = 16, side: str = "left") -> None:
        super().__init__(seed, arenas)
        if str(side) not in DIRECTIONS:
            raise UserError(f"The scene has no side {side!r}. {suggest(side, DIRECTIONS)}")
        self.side = side
        # eyes: the food's nearness on the left and on the right. body: the last move.
        self.specs = {"Forager": BrainSpec("Forager", (Sensor("eyes", (2,)), Sensor("body", (1,))), ActionSpec((3,)))}
        self.mirrors = {
            "Forager": {
                "observations": {"eyes": {"flip_axes": [0]}, "body": {"negate": [0]}},
                "discrete_actions": {0: {"swap": [[1, 2]]}},
            }
        }
        self.budgets = {"Forager": 12_000}
        self.places, self.food, self.moves = np.zeros((3, self.arenas), int)

    def restart(self, arenas: np.ndarray) -> None:
        self.places[arenas] = self.moves[arenas] = 0
        distances = self.rng.integers(NEAREST, FARTHEST + 1, len(arenas))
        self.food[arenas] = distances * self.rng.choice(DIRECTIONS[self.side], len(arenas))

    def advance(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        self.moves = MOVES[actions["Forager"][:, 0]]
        self.places += self.moves
        fed = self.places == self.food
        return {"Forager": 1.0 * fed}, endings(fed | (self.places * self.food < 0), self.ages >= EPISODE_STEPS)

    def observe(self, name: str) -> View:
        offsets = (self.food - self.places)[:, None]
        eyes = (offsets * [-1, 1] > 0) / np.maximum(abs(offsets), 1)
        return (eyes.astype(np.float32), self.moves[:, None].astype(np.float32)), None

    def render(self) -> np.ndarray:
        canvas = Canvas(320, 80, reach=EPISODE_STEPS + 1)
        for place in range(-EPISODE_STEPS, EPISODE_STEPS + 1):
            if place != -np.sign(self.food[0]):  # the pit
                canvas.box(place, 0.45, 0.45, SLATE)
        canvas.disc(self.food[0], 0.25, GOLD)
        canvas.disc(self.places[0], 0.38, CORAL)
        return canvas.to_array()

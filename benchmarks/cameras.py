"""Three kinds of camera game, with the default `camera_attention` and with plain convolutions.

python -m benchmarks.cameras [Catch] [Forage] [Chase] runs only those.
"""

import sys
from itertools import product

import gymnasium
import numpy as np

from benchmarks.harness import need

SEEDS = (101,)
SIDE, BALL, PADDLE = 84, 4, 12  # pixels
SKY, GROUND = np.uint8([[150, 190, 235], [170, 165, 150]])
RED, GREEN, BLUE = np.uint8([[230, 60, 50], [60, 200, 70], [40, 60, 200]])


class Catch(gymnasium.Env):
    """A ball falls for about ten steps, and gives 1 if it meets the paddle, or else -1. Random play has about -0.7."""

    observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y = self.np_random.integers([SIDE - BALL, 8]).tolist()
        self.paddle = (SIDE - PADDLE) // 2
        return self.image(), {}

    def step(self, action):
        self.paddle, self.y = min(max(self.paddle + 6 * (action - 1), 0), SIDE - PADDLE), self.y + 8
        landed, caught = self.y >= SIDE - 10, -BALL < self.x - self.paddle < PADDLE
        return self.image(), landed * (1.0 if caught else -1.0), landed, False, {}

    def image(self) -> np.ndarray:
        image = np.empty((SIDE, SIDE, 3), np.uint8)
        image[: SIDE // 2], image[SIDE // 2 :] = SKY, GROUND
        image[self.y : self.y + BALL, self.x : self.x + BALL] = RED
        image[-3:, self.paddle : self.paddle + PADDLE] = BLUE
        return image


class Forage(gymnasium.Env):
    """A grid sensor with the agent in its middle. Of many things round it, a green one gives 1, and a red one -1."""

    observation_space = gymnasium.spaces.Box(0, 255, (40, 40, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.things, self.age = self.np_random.choice(3, (40, 40), p=[0.98, 0.01, 0.01]), 0
        return self.image(), {}

    def step(self, action):
        self.things, self.age = np.roll(self.things, (2, -2)[action % 2], action // 2), self.age + 1
        near = self.things[17:23, 17:23]
        reward = float((near == 1).sum() - (near == 2).sum())
        near[:] = 0
        return self.image(), reward, False, self.age >= 50, {}

    def image(self) -> np.ndarray:
        return np.uint8([[0, 0, 0], [0, 255, 0], [255, 0, 0]])[self.things]


class Chase(gymnasium.Env):
    """Seen through the agent's eyes: a green pillar gives 1, and each of two red ones -1. It turns or walks ahead."""

    observation_space = gymnasium.spaces.Box(0, 255, (48, 64, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.pillars, self.age = rng.uniform(3, 7, 3) * np.exp(2j * np.pi * rng.random(3)), 0  # ahead + i right
        return self.image(), {}

    def step(self, action):
        self.pillars, self.age = self.pillars * np.exp(0.3j * (action - 1)) - (action == 1), self.age + 1
        touched = abs(self.pillars) < 1.2
        return self.image(), float(touched @ [1, -1, -1]), bool(touched.any()), self.age >= 50, {}

    def image(self) -> np.ndarray:
        image = np.empty((48, 64, 3), np.uint8)
        image[:24], image[24:] = SKY, GROUND
        for index in np.argsort(-self.pillars.real):
            if (depth := self.pillars[index].real) > 0.5:
                middle, half = 32 + 32 * self.pillars[index].imag / depth, 16 / depth
                columns = slice(max(round(middle - half), 0), max(round(middle + half), 0))
                image[max(round(24 - 2 * half), 0) : round(24 + 2 * half), columns] = RED if index else GREEN
        return image


STEPS = {"Catch": 4000, "Forage": 12_000, "Chase": 12_000}


def untuned(game: str, attention: bool, seed: int) -> dict:
    from benchmarks.ours import learn, sets

    control = sets({} if attention else {"network_settings.camera_attention": False})
    return learn(["--env", f"python:benchmarks.cameras:{game}", "--steps", STEPS[game], *control], seed, 100)


def main(games: tuple[str, ...] = tuple(STEPS)) -> None:
    for game, seed, attention in product(games, SEEDS, (True, False)):
        need("cameras", "cameras:untuned", game=game, attention=attention, seed=seed)


if __name__ == "__main__":
    main(tuple(sys.argv[1:] or STEPS))

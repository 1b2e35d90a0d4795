"""Whether a small thing on a large camera is seen: the defaults, with the mean image subtracted and without.

python -m benchmarks.cameras [catch] [pong] runs only those.
"""

import sys
from itertools import product

import gymnasium
import numpy as np

from benchmarks.harness import ROOT, need

SEEDS = {"dqn": 3, "apex": 3, "sac": 3, "r2d2": 12}
SIDE, BALL, PADDLE = 84, 4, 12  # pixels
SKY, GROUND, RED, BLUE = np.uint8([[150, 190, 235], [170, 165, 150], [230, 60, 50], [40, 60, 200]])


class Catch(gymnasium.Env):
    """A ball falls for about ten steps, and pays 1 if it meets the paddle, or else -1. Random play has about -0.7."""

    observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y = self.np_random.integers([SIDE - BALL, 8]).tolist()
        self.paddle = (SIDE - PADDLE) // 2
        return self.picture(), {}

    def step(self, action):
        self.paddle, self.y = min(max(self.paddle + 6 * (action - 1), 0), SIDE - PADDLE), self.y + 8
        landed, caught = self.y >= SIDE - 10, -BALL < self.x - self.paddle < PADDLE
        return self.picture(), landed * (1.0 if caught else -1.0), landed, False, {}

    def picture(self) -> np.ndarray:
        picture = np.empty((SIDE, SIDE, 3), np.uint8)
        picture[: SIDE // 2], picture[SIDE // 2 :] = SKY, GROUND
        picture[self.y : self.y + BALL, self.x : self.x + BALL] = RED
        picture[-3:, self.paddle : self.paddle + PADDLE] = BLUE
        return picture


def catch(agent: str, subtracts: bool, seed: int) -> dict:
    from benchmarks.ours import learn, sets

    gymnasium.register("Catch-v0", Catch)
    control = {} if subtracts else {"network_settings.subtract_mean_image": False}
    return learn(["--env", "gym:Catch-v0", "--steps", 8000, "--agent", agent, *sets(control)], seed, 200)


def pong(seed: int) -> dict:
    from benchmarks.ours import learn

    return learn([ROOT / "examples" / "pong.yaml", "--steps", 300_000], seed, 5)


def main(tasks: tuple[str, ...] = ("catch", "pong")) -> None:
    for agent, seeds in SEEDS.items() if "catch" in tasks else ():
        for seed, subtracts in product(range(seeds), (True, False)):
            need("cameras", "cameras:catch", agent=agent, subtracts=subtracts, seed=seed)
    if "pong" in tasks:
        need("cameras", "cameras:pong", seed=0)


if __name__ == "__main__":
    main(tuple(sys.argv[1:] or ("catch", "pong")))

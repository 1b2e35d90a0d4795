"""Whether a small thing on a large camera is seen: the defaults, with the mean image subtracted and without.

python -m benchmarks.cameras [WORD ...] runs only the rows whose names hold one of the words.
"""

import sys

import gymnasium
import numpy as np

from benchmarks.harness import ROOT, need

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


def door_key() -> gymnasium.Env:
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    return ImgObsWrapper(RGBImgPartialObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0")))


CATCH = ["--env", "gym:Catch-v0", "--steps", 8000]
ROWS = {  # the flags, episodes and seeds
    **{f"catch, {agent}": ([*CATCH, "--agent", agent], 200, 3) for agent in ("dqn", "apex", "r2d2", "sac")},
    "door and key, dqn": (["--env", "gym:DoorKeyPicture-v0", "--steps", 30_000], 100, 3),
    "pong, dqn": ([ROOT / "examples" / "pong.yaml", "--steps", 300_000], 5, 1),
}


def row(name: str, subtracts: bool, seed: int) -> dict:
    from benchmarks.ours import learn, sets

    gymnasium.register("Catch-v0", Catch)
    gymnasium.register("DoorKeyPicture-v0", door_key)
    flags, episodes, _ = ROWS[name]
    return learn([*flags, *sets({} if subtracts else {"network_settings.subtract_mean_image": False})], seed, episodes)


def main(words: list[str] | None = None) -> None:
    for name, (_, _, seeds) in ROWS.items():
        if not words or any(word in name for word in words):
            for seed in range(seeds):
                for subtracts in (True, False):
                    need("cameras", "cameras:row", name=name, subtracts=subtracts, seed=seed)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Turn-based games learned with the defaults, then played against opponents that they never met.

UNITY_KITS names the folder with Unity's runtime. `python -m benchmarks.turns "Connect Four"` runs one claim.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from agents import Agent
from benchmarks.harness import need
from benchmarks.ours import command
from brains import Action, Brain, BrainSet, Experience, States
from trainer import Trainer

GAMES = 1000  # on each side
UNITY = "tictactoe"  # a scene of the runtime
CLAIMS = {  # the game, the steps and the number of seeds
    "tic-tac-toe": ("pettingzoo:classic/tictactoe-v3", 60_000, 2),
    "tic-tac-toe in Unity": (UNITY, 100_000, 1),
    "Connect Four": ("pettingzoo:classic/connect_four-v3", 160_000, 2),
}


class WinOrBlock(Agent):
    """Plays Connect Four: a winning move if there is one, else one that blocks the other's, else any."""

    def get_action(self, state: States) -> Action:
        actions = self.get_random_action(state).value
        for row, (own, other) in enumerate(state.sensors[0] > 0):  # [6, 7] each, with the top row first
            free = (~(own | other)).sum(axis=0)  # [7] cells in each column
            for discs in (other, own):
                for column in np.flatnonzero(free):
                    if makes_four(discs, free[column] - 1, column):
                        actions[row] = column
        return Action(actions)

    def step(self, experience: Experience) -> None:
        pass


def makes_four(discs: np.ndarray, row: int, column: int) -> bool:
    def run(down: int, across: int) -> int:
        y, x = row + down, column + across
        length = 0
        while 0 <= y < 6 and 0 <= x < 7 and discs[y, x]:
            length, y, x = length + 1, y + down, x + across
        return length

    return any(run(down, across) + run(-down, -across) >= 3 for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)))


def claim(game: str, steps: int, seed: int) -> dict:
    source = ["--env", game]
    if game == UNITY:
        source = ["--env", Path(os.environ["UNITY_KITS"]) / "runtime" / "game.sh", "--num-areas", 16]
    with tempfile.TemporaryDirectory() as folder:
        run, cpu = Path(folder) / "run", time.process_time()
        os.environ |= {"SCENE": UNITY, "TALLY": str(Path(folder) / "tally")}
        command("train", *source, "--steps", steps, "--seed", seed, "--results-dir", folder, "--run-id", "run")
        result = {"cpu": time.process_time() - cpu}
        flags = ["--checkpoint", run, "--episodes", GAMES, "--seed", 1000 + seed]
        if game == UNITY:
            flags = [*flags, *source, "--time-scale", 100]
        result["random"] = json.loads(command("evaluate", *flags, "--opponent", "random", "--json"))["sides"]
        if "connect_four" in game:
            with Trainer.load(run, learning=False, progress=False) as trainer:
                opponent = BrainSet([Brain("player", [WinOrBlock(trainer.specs["player"], seed=seed)])])
                trainer.evaluate(trainer.brain_set, GAMES, opponent=opponent)
                result["win or block"] = trainer.evaluation.to_dict()["sides"]
    return result


def main(names: tuple[str, ...] = tuple(CLAIMS)) -> None:
    for game, steps, seeds in map(CLAIMS.get, names):
        if game != UNITY or "UNITY_KITS" in os.environ:
            for seed in range(seeds):
                need("turns", "turns:claim", game=game, steps=steps, seed=seed)


if __name__ == "__main__":
    main(tuple(sys.argv[1:] or CLAIMS))

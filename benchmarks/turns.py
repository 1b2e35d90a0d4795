"""Turn-based games learned by self-play with the defaults, then played against opponents that they never met."""

import json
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
CLAIMS = {
    "tic-tac-toe": {"game": "tictactoe-v3", "steps": 100_000},
    "tic-tac-toe, untrained": {"game": "tictactoe-v3", "steps": 10},
    "Connect Four": {"game": "connect_four-v3", "steps": 500_000},
    "Connect Four, untrained": {"game": "connect_four-v3", "steps": 10},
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


def claim(name: str, seed: int) -> dict:
    game, steps = CLAIMS[name].values()
    with tempfile.TemporaryDirectory() as folder:
        run, cpu = Path(folder) / "run", time.process_time()
        flags = ["--env", f"pettingzoo:classic/{game}", "--steps", steps, "--seed", seed]
        command("train", *flags, "--results-dir", folder, "--run-id", "run")
        result = {"steps": steps, "cpu": time.process_time() - cpu}
        flags = ["--checkpoint", run, "--episodes", GAMES, "--seed", 1000 + seed]
        result["random"] = json.loads(command("evaluate", *flags, "--opponent", "random", "--json"))["sides"]
        if game.startswith("connect_four"):
            with Trainer.load(run, learning=False, progress=False) as trainer:
                opponent = BrainSet([Brain("player", [WinOrBlock(trainer.specs["player"], seed=seed)])])
                trainer.evaluate(trainer.brain_set, GAMES, opponent=opponent)
                result["win or block"] = trainer.evaluation.to_dict()["sides"]
    return result


def main() -> None:
    for seed in range(3):
        for name in CLAIMS:
            need("turns", "turns:claim", name=name, seed=seed)

"""python -m benchmarks.advice: whether a run's advice helps when it is followed, and another's does not.

It wants two cores to itself. Ray asks cloud metadata addresses, so each run gets a network of its own.
"""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import yaml

from benchmarks.harness import OFFLINE, ROOT, TRAINER, need
from benchmarks.scenes.player import write_build
from tests.support.player import make_build
from trainer.bottleneck import Shares, advice
from trainer.storage.metrics import read_rows

FEWER_UPDATES, MORE_INSTANCES = ["--set", "hyperparameters.steps_per_update=1000"], ["--num-envs", "4"]


class Slow(gymnasium.Wrapper):
    """CartPole at 5 ms a step."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


def slow_player(folder: Path, agents: int = 4) -> Path:
    """It sleeps for 10 ms in each frame, so its instances do not compete for the cores."""
    return make_build(folder, "continuous", name=f"Slow{agents}", bodies=agents, sleep=0.01)


# By name: what makes its --env, the steps of a run, its flags, and the cure for the other bottleneck.
CASES = {
    "A slow player": (slow_player, 2400, [], FEWER_UPDATES),
    "A fast player, with a camera": (lambda folder: write_build(folder, "Camera"), 4000, [], MORE_INSTANCES),
    "A slow game in the process": (lambda _: "python:benchmarks.advice:Slow", 3000, [], MORE_INSTANCES),
    "A fast game in the process": (lambda _: "gym:Pendulum-v1", 6000, [], None),
    "A slow player on one actor": (slow_player, 4000, ["--actors", "1"], None),
}


def train(folder: Path, env: object, steps: int, flags: list[str]) -> dict:
    """The speed, the shares and the advice of a run's second half."""
    words = ["train", "--env", env, "--steps", steps, "--results-dir", folder, "--run-id", "run", "--force"]
    words += ["--set", f"summary_freq={steps // 2}", "--set", "hyperparameters.buffer_init_steps=200", *flags]
    subprocess.run([*OFFLINE, *TRAINER, *map(str, words)], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    values = read_rows(folder / "run" / "metrics.jsonl")[-1]["values"]
    config = yaml.safe_load((folder / "run" / "configuration.yaml").read_text(encoding="utf-8"))
    shares = Shares.from_metrics(values)
    return {"speed": round(values["Speed/Steps Per Second"]), "shares": str(shares), "advice": advice(shares, config)}


def follow(case: str) -> dict:
    """The first run, and the steps a second of each change to it."""
    make, steps, flags, wrong = CASES[case]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = make(folder)
        row, changes = train(folder, env, steps, flags), {}
        text = row["advice"] or ""
        if advised := text.rpartition(": ")[2]:
            changes[advised] = train(folder, env, steps, [*flags, *shlex.split(advised)])["speed"]
        if "More training areas" in text and make is slow_player:
            changes["twice the areas"] = train(folder, slow_player(folder, 8), steps, flags)["speed"]
        if wrong:
            changes[f"{shlex.join(wrong)}, not advised"] = train(folder, env, steps, [*flags, *wrong])["speed"]
    return row | {"changes": changes}


def main(cases: tuple[str, ...] = tuple(CASES)) -> None:
    lines = ["| Run | Its time | Steps a second | Change | Times as many |", "|---" * 5 + "|"]
    for case in cases:
        row = need("advice", "advice:follow", case=case)
        for change, speed in row["changes"].items():
            lines.append(f"| {case} | {row['shares']} | {row['speed']:,} | {change} | {speed / row['speed']:.2f} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main(tuple(sys.argv[1:] or CASES))

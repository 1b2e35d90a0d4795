"""Team credit against `team_credit: false`, with the same settings on both sides.

The dungeon runs only where UNITY_KITS names a kit of Unity's runtime: see tests/unity/README.md.
"""

import json
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import need
from benchmarks.ours import learn, sets

SEEDS = 0, 1
EPISODES = 100
PARTICLES = {"reward_signals.extrinsic.gamma": 0.9}  # their matches last 25 decisions
STEPS = {"simple_spread_v4": 30_000, "simple_reference_v3": 20_000, "dungeon": 24_000}


def claim(task: str, agent: str, steps: int, team_credit: bool, seed: int) -> dict:
    flags = ["--agent", agent, "--steps", steps, *sets({"team_credit": team_credit})]
    if task != "dungeon":
        return learn([*flags, *sets(PARTICLES), "--env", f"pettingzoo:mpe2.{task}"], seed, EPISODES)
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"SCENE": "dungeon", "TALLY": str(Path(folder) / "tally")}
        flags += ["--env", Path(os.environ["UNITY_KITS"]) / "runtime" / "game.sh", "--num-areas", 8]
        result = learn([*flags, "--env-args", "--unpaid"], seed, EPISODES // 8, ["--time-scale", 100])
        tally = max(Path(folder).iterdir(), key=lambda path: path.stat().st_mtime)  # that of the evaluation
        endings = [line["match"] for line in map(json.loads, tally.read_text().splitlines()) if "match" in line]
    return result | {"score": endings.count("door") / len(endings), "matches": len(endings)}


def main() -> None:
    for task, steps in STEPS.items():
        if task == "dungeon" and "UNITY_KITS" not in os.environ:
            continue
        trial = partial(need, "teams", "teams:claim", task=task, agent="dqn", steps=steps)
        scores = np.array([[trial(team_credit=on, seed=seed)["score"] for on in (True, False)] for seed in SEEDS])
        print(task, "with team credit", scores[:, 0].round(2), "and without", scores[:, 1].round(2))


if __name__ == "__main__":
    main()

"""Tasks on which the defaults fall short, with them and with the config that examples/ has for each.

python -m benchmarks.tuning [WORD ...] runs only the tasks whose names hold one of the words.
"""

import sys

from benchmarks.harness import ROOT, need

TASKS = {  # the environment, the steps, the config, and the episodes that are scored
    "Humanoid-v5": ("gym:Humanoid-v5", 100_000, "locomotion.yaml", 20),
    "Ant-v5": ("gym:Ant-v5", 100_000, "locomotion.yaml", 20),
    "Hopper-v5": ("gym:Hopper-v5", 100_000, "runner.yaml", 20),
    "HalfCheetah-v5": ("gym:HalfCheetah-v5", 100_000, "runner.yaml", 20),
    "MountainCarContinuous-v0": ("gym:MountainCarContinuous-v0", 50_000, "mountaincar_continuous.yaml", 100),
    "simple_spread_v4": ("pettingzoo:mpe2.simple_spread_v4", 90_000, "simple_spread.yaml", 100),
}
SEEDS = 101, 102, 103


def score(task: str, tuned: bool, seed: int) -> dict:
    from benchmarks.ours import learn

    env, steps, config, episodes = TASKS[task]
    return learn([*[ROOT / "examples" / config] * tuned, "--env", env, "--steps", steps], seed, episodes)


def main(words: list[str] | None = None) -> None:
    for task in TASKS:
        if not words or any(word in task for word in words):
            for seed in SEEDS:
                for tuned in (False, True):
                    need("tuning", "tuning:score", task=task, tuned=tuned, seed=seed)


if __name__ == "__main__":
    main(sys.argv[1:])

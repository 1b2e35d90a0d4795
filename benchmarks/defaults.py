"""Our defaults on many tasks, with no setting but the step count. Each is held against random play and release 1.1.

python -m benchmarks.defaults [WORD ...] runs only the tasks whose names hold one of the words.
"""

import sys
from statistics import mean, median

from benchmarks.harness import ROOT, load, need

TASKS: dict[str, tuple[int, list]] = {
    "CartPole-v1": (50_000, []),
    "Acrobot-v1": (100_000, []),
    "LunarLander-v3": (100_000, []),
    "MountainCar-v0": (120_000, []),
    "Taxi-v4": (50_000, []),
    "simple_spread_v4": (90_000, ["--env", "pettingzoo:mpe2.simple_spread_v4"]),
    "Pendulum-v1": (20_000, []),
    "MountainCarContinuous-v0": (50_000, []),
    "MiniGrid-DoorKey-5x5-v0": (100_000, [ROOT / "examples" / "minigrid.yaml", "--env", "gym:MiniGrid-DoorKey-5x5-v0"]),
    "MinAtar/SpaceInvaders-v1": (100_000, []),
    "memory, delay 100": (200_000, ["--env", "builtin:memory", "--agent", "r2d2", "--env-args", "delay=100"]),
    "LunarLanderContinuous-v3": (100_000, []),
    "Hopper-v5": (100_000, []),
    "HalfCheetah-v5": (100_000, []),
    "MinAtar/Breakout-v1": (500_000, []),
    "BipedalWalker-v3": (300_000, []),
}
LONG = "Hopper-v5", "HalfCheetah-v5", "BipedalWalker-v3"  # whose episodes take 1,000 steps or more
EPISODES, LONG_EPISODES = 100, 20
SEEDS = 0, 1


def untuned(task: str, seed: int) -> dict:
    from benchmarks.ours import learn

    steps, flags = TASKS[task]
    episodes = LONG_EPISODES if task in LONG else EPISODES
    return learn(["--steps", steps, *(flags or ["--env", f"gym:{task}"])], seed, episodes)


def random_play(task: str) -> dict:
    from benchmarks.ours import learn

    flags = [word for word in TASKS[task][1] or ["--env", f"gym:{task}"] if word not in ("--agent", "r2d2")]
    return {"score": learn(["--steps", 1, "--agent", "random", *flags], 0, 30)["score"]}


def table() -> None:
    """Of the stored rows. A task's share is 0 at random play, and 1 at the median of release 1.1."""
    shares = []
    for task in TASKS:
        now, then, chance = (
            [row["score"] for row in load(name) if (row["trial"], row["task"]) == (f"defaults:{trial}", task)]
            for name, trial in [("defaults", "untuned"), ("defaults_1_1", "untuned"), ("defaults", "random_play")]
        )
        if now and chance:
            shares.append((mean(now) - chance[0]) / (median(then) - chance[0]))
            each = "; ".join(f"{score:,.4g}" for score in now)
            print(
                f"| {task} | {TASKS[task][0]:,} | {each} | {median(then):,.4g} | {chance[0]:,.3g} | {shares[-1]:.2f} |"
            )
    print(f"The mean share of {len(shares)} tasks is {mean(shares):.3f}.")


def main(words: list[str] | None = None) -> None:
    for seed in SEEDS:
        for task in TASKS:
            if not words or any(word in task for word in words):
                need("defaults", "defaults:random_play", task=task)
                need("defaults", "defaults:untuned", task=task, seed=seed)
    table()


if __name__ == "__main__":
    main(sys.argv[1:])

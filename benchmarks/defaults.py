"""Our defaults on many tasks, with no setting but the step count. And SAC against its peer, for five CPU minutes each.

python -m benchmarks.defaults [WORD ...] runs only the tasks whose names hold one of the words.
"""

import sys
import time
from statistics import median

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
RACES, RACE_SECONDS = ("Hopper-v5", "HalfCheetah-v5", "BipedalWalker-v3"), 300
# Defaults were changed after some seeds of these tasks had been seen to fall short, so they also run on unseen ones.
HELD_OUT = {"Acrobot-v1": range(10, 13), "simple_spread_v4": range(20, 29), "HalfCheetah-v5": range(10, 13)}
EPISODES, LONG_EPISODES = 100, 20  # the second for those three, whose lives take 1,000 steps or more


def untuned(task: str, seed: int) -> dict:
    from benchmarks.ours import learn

    steps, flags = TASKS[task]
    return learn(
        ["--steps", steps, *(flags or ["--env", f"gym:{task}"])], seed, LONG_EPISODES if task in RACES else EPISODES
    )


def our_sac(task: str, seed: int) -> dict:
    from trainer import Trainer

    often = {"default_settings": {"summary_freq": 100}}  # as it stops at a summary
    with Trainer(f"gym:{task}", seed, config=often, progress=False) as trainer:
        end = time.process_time() + RACE_SECONDS
        trainer.train(
            trainer.brain_set, None, None, None, steps=500_000, on_summary=lambda *_: time.process_time() > end
        )
        return {
            "score": trainer.evaluate(trainer.brain_set, LONG_EPISODES, None)[1],
            "cpu": time.process_time() - end + RACE_SECONDS,
        }


def their_sac(task: str, seed: int) -> dict:
    from stable_baselines3 import SAC
    from stable_baselines3.common.evaluation import evaluate_policy

    model, end = SAC("MlpPolicy", task, seed=seed), time.process_time() + RACE_SECONDS
    model.learn(10**9, lambda *_: time.process_time() < end)
    return {"score": float(evaluate_policy(model, model.get_env(), LONG_EPISODES)[0]), "steps": model.num_timesteps}


def main(words: list[str] | None = None) -> None:
    trials = [("untuned", task) for task in TASKS] + [
        (side, task) for task in RACES for side in ("our_sac", "their_sac")
    ]
    trials = [(kind, task) for kind, task in trials if not words or any(word in f"{kind} {task}" for word in words)]
    for seed in range(3):
        for kind, task in trials:
            need("defaults", f"defaults:{kind}", task=task, seed=seed)
    for kind, task in trials:
        scores = [row["score"] for row in load("defaults") if (row["trial"], row["task"]) == (f"defaults:{kind}", task)]
        print(f"| {task} | {kind} | {median(scores):.4g} ({min(scores):.4g} to {max(scores):.4g}) |")
        if kind == "untuned" and task in HELD_OUT:
            scores = [need("held_out", "defaults:untuned", task=task, seed=seed)["score"] for seed in HELD_OUT[task]]
            print(f"| {task} | held out | {median(scores):.4g} ({min(scores):.4g} to {max(scores):.4g}) |")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Final greedy scores on classic control: Stable-Baselines3 tuned, ours tuned, and our defaults. And MinAtar."""

from pathlib import Path

import yaml

from benchmarks.harness import ROOT, need

STEPS = {"CartPole-v1": 50_000, "Acrobot-v1": 100_000, "LunarLander-v3": 100_000, "MountainCar-v0": 120_000}


def config_of(task: str) -> Path:
    return ROOT / "examples" / f"{task.split('-')[0].lower()}.yaml"


def is_tuned(task: str) -> bool:
    """Whether its config changes a default. If not, one run serves as both."""
    return yaml.safe_load(config_of(task).read_text(encoding="utf-8"))["default_settings"].keys() != {"max_steps"}


def breakout(seed: int) -> dict:
    from benchmarks.ours import learn

    return learn([ROOT / "examples" / "breakout.yaml"], seed, episodes=100)


def main() -> None:
    for seed in range(5):
        for task, steps in STEPS.items():
            for function in ["zoo:tuned", "ours:classic_tuned"] + ["ours:classic_default"] * is_tuned(task):
                need("classic", function, task=task, steps=steps, seed=seed, episodes=100)
    for seed in range(3):
        need("classic", "classic:breakout", seed=seed)

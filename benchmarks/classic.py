"""What tuning for one task reaches: Stable-Baselines3 on classic control, and our tuned example."""

from benchmarks.defaults import TASKS
from benchmarks.harness import ROOT, need

CLASSIC = "CartPole-v1", "Acrobot-v1", "LunarLander-v3", "MountainCar-v0"


def example(name: str, seed: int) -> dict:
    from benchmarks.ours import learn

    return learn([ROOT / "examples" / f"{name}.yaml"], seed, episodes=100)


def main() -> None:
    for seed in range(5):
        for task in CLASSIC:
            need("classic", "zoo:tuned", task=task, steps=TASKS[task][0], seed=seed, episodes=100)
        need("classic", "classic:example", name="acrobot", seed=seed)

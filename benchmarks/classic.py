"""Final greedy scores on classic control: Stable-Baselines3 tuned, ours tuned, and our defaults. And MinAtar."""

from benchmarks.harness import ROOT, need

STEPS = {"CartPole-v1": 50_000, "Acrobot-v1": 100_000, "LunarLander-v3": 100_000, "MountainCar-v0": 120_000}


def breakout(seed: int) -> dict:
    from benchmarks.ours import learn

    return learn([ROOT / "examples" / "breakout.yaml"], seed, episodes=100)


def main() -> None:
    for seed in range(5):
        for task, steps in STEPS.items():
            for function in ("zoo:tuned", "ours:classic_tuned", "ours:classic_default"):
                need("classic", function, task=task, steps=steps, seed=seed, episodes=100)
    for seed in range(3):
        need("classic", "classic:breakout", seed=seed)

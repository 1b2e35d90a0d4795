"""Final greedy scores on classic control: Stable-Baselines3 tuned, ours tuned, and our defaults."""

from benchmarks.harness import save, trial

STEPS = {"CartPole-v1": 50_000, "Acrobot-v1": 100_000, "LunarLander-v3": 100_000, "MountainCar-v0": 120_000}


def main() -> None:
    rows = []
    for function in ("zoo:tuned", "ours:classic_tuned", "ours:classic_default"):
        for seed in range(5):
            for task, steps in STEPS.items():
                rows.append(trial(function, task=task, steps=steps, seed=seed, episodes=100))
                save("classic", rows)


if __name__ == "__main__":
    main()

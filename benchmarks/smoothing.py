"""`action_smoothing: 1` against none: the trained brain's score, and how much its actions change in play."""

import time
from functools import partial

import numpy as np

from benchmarks.harness import need

EPISODES = 3  # for each agent of the scene
# The task, the algorithm, its steps of training, and its seeds. The constants of the blend were chosen on 0 to 3.
RUNS = [
    ("racer", "sac", 10_000, [0, 1]),
    ("racer", "dqn", 16_000, [4, 5]),
    ("3DBall", "sac", 6000, [0, 1]),
    ("3DBall", "dqn", 16_000, [4, 5]),
    ("racer", "recurrent_sac", 10_000, [0]),
    ("racer", "r2d2", 16_000, [0]),
]


def claim(task: str, agent: str, steps: int, smoothing: float, seed: int) -> dict:
    from benchmarks.racer import Racer
    from benchmarks.scenes import make
    from trainer import Trainer

    env = Racer(seed) if task == "racer" else make(task, seed)
    config = {"default_settings": {"trainer_type": agent, "hyperparameters": {"action_smoothing": smoothing}}}
    summaries: list[dict] = []
    with Trainer(env, seed, config=config, progress=False) as trainer:
        started = time.process_time()
        trainer.train(trainer.brain_set, steps=steps, on_summary=lambda _, __, metrics: summaries.append(metrics))
        cpu = time.process_time() - started
        score = trainer.evaluate(trainer.brain_set, EPISODES)[1]
        assert trainer.evaluation
        (change,) = trainer.evaluation.action_changes.means().values()
    return {"score": score, "change": change, "logged_change": summaries[-1]["Policy/Action Change"], "cpu": cpu}


def main() -> None:
    for task, agent, steps, seeds in RUNS:
        trial = partial(need, "smoothing", "smoothing:claim", task=task, agent=agent, steps=steps)
        rows = [[trial(smoothing=smoothing, seed=seed) for seed in seeds] for smoothing in (0, 1)]
        for key in ("change", "score"):
            without, smoothed = (np.round([row[key] for row in side], 3) for side in rows)
            print(f"{task}, {agent}: {key} {without} without, and {smoothed} with action_smoothing")


if __name__ == "__main__":
    main()

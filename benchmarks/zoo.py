"""Stable-Baselines3's DQN with the settings that RL Baselines3 Zoo tuned for each task."""

import time

import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

KEYS = [
    "learning_rate",
    "batch_size",
    "buffer_size",
    "learning_starts",
    "gamma",
    "target_update_interval",
    "train_freq",
    "gradient_steps",
    "exploration_fraction",
    "exploration_final_eps",
]
TUNED = {
    "CartPole-v1": [2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04],
    "Acrobot-v1": [6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1],
    "LunarLander-v3": [6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1],
    "MountainCar-v0": [4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07],
}


def tuned(task: str, steps: int, seed: int, episodes: int) -> dict:
    wall, cpu = time.perf_counter(), time.process_time()
    settings = dict(zip(KEYS, TUNED[task], strict=True))
    model = DQN("MlpPolicy", task, seed=seed, policy_kwargs={"net_arch": [256, 256]}, **settings).learn(steps)
    times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    env = Monitor(gymnasium.make(task))
    env.reset(seed=1000 + seed)
    return {"score": float(evaluate_policy(model, env, episodes)[0]), **times}

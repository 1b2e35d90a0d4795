"""Where users wait: a camera's DQN and a wide SAC, each taking turns with its peer in one process.

They run on one CPU thread, and `benchmarks.gpu` runs them on a GPU.
"""

import time
from collections.abc import Callable
from statistics import median

import gymnasium
import numpy as np
from torch import nn

from benchmarks.harness import need

# As the peers have it.
PLAIN = {"layer_norm": False, "normalize": False, "averaged_updates": 1, "weight_decay": 0, "clip_targets": False}
PLAIN |= {"n_step": 1, "prioritized": False, "buffer_size": 5000, "buffer_init_steps": 100}
ROUNDS = 5


class Noise(gymnasium.Env):
    """Atari's shapes, at next to no cost."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.images, self.age = self.np_random.integers(256, size=(8, 4, 84, 84), dtype=np.uint8), 0
        return self.images[0], {}

    def step(self, action):
        self.age += 1
        return self.images[self.age % 8], float(action == self.age % 6), self.age == 500, False, {}


def ours(env: object, cls: type, **settings: object) -> Callable:
    from brains import Brain, BrainSet
    from trainer import Trainer

    trainer = Trainer(env, progress=False)
    brain_set = BrainSet([Brain(name, [cls(spec, **settings)]) for name, spec in trainer.specs.items()])
    return lambda steps: trainer.train(brain_set, steps=steps)


def theirs(model) -> Callable:
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def in_turns(sides: dict[str, Callable], steps: int, clock: Callable[[], float]) -> dict:
    """Each side's steps a second in each round."""
    rates: dict = {name: [] for name in sides}
    for train in sides.values():
        train(160)  # past the first updates, and any compilation
    for _ in range(ROUNDS):
        for name, train in sides.items():
            start = clock()
            train(steps)
            rates[name].append(round(steps / (clock() - start), 1))
    return {"rates": rates}


def race(sides: dict[str, Callable], device: str) -> dict:
    """A GPU's time is not the process's."""
    return in_turns(sides, 120, time.process_time) if device == "cpu" else in_turns(sides, 600, time.perf_counter)


def nature_encoder() -> nn.Module:
    convolutions = nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)
    return nn.Sequential(*(layer for each in convolutions for layer in (each, nn.ReLU(inplace=True))))


def nature_dqn(device: str) -> dict:
    """The network of Mnih et al. 2015, with batch 32 and an update for every 4 steps."""
    from stable_baselines3 import DQN

    from agents import DQNAgent

    own = {"hidden_units": 512, "num_layers": 1, "batch_size": 32, "double": False, "dueling": False}
    own |= {"learning_rate": 1e-4, "exploration_steps": 1, "exploration_final_eps": 0.05}
    peer = DQN("CnnPolicy", Noise(), buffer_size=5000, exploration_fraction=1e-9, device=device)
    sides = {
        "ours": ours(Noise(), DQNAgent, encoder=nature_encoder(), device=device, **PLAIN, **own),
        "Stable-Baselines3": theirs(peer),
    }
    return race(sides, device)


def wide_sac(device: str) -> dict:
    """256x256 and batch 256 on Pendulum, with an update of the critics and the actor on each step."""
    from stable_baselines3 import SAC

    from agents import SACAgent

    own = {"hidden_units": 256, "batch_size": 256, "steps_per_update": 1, "actor_update_period": 1}
    sides = {"ours": ours("gym:Pendulum-v1", SACAgent, device=device, **PLAIN, **own)}
    sides["Stable-Baselines3"] = theirs(SAC("MlpPolicy", "Pendulum-v1", device=device))
    return race(sides, device)


def two_cores() -> dict:
    """Our default DQN on the camera, by the wall clock, where torch has one thread and where it has two."""
    import torch

    from agents import DQNAgent

    def with_threads(count: int) -> Callable:
        train = ours(Noise(), DQNAgent, buffer_size=5000, buffer_init_steps=100, device="cpu")
        return lambda steps: (torch.set_num_threads(count), train(steps))

    return in_turns({"ours": with_threads(2), "ours on one core": with_threads(1)}, 120, time.perf_counter)


def show(work: str, rates: dict) -> None:
    for peer, its in rates.items():
        ratios = [own / other for own, other in zip(rates["ours"], its, strict=True)]
        print(f"| {work} | {peer} | {median(its)} | {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |")


def main() -> None:
    for work, arguments in {"nature_dqn": {"device": "cpu"}, "wide_sac": {"device": "cpu"}, "two_cores": {}}.items():
        show(work, need("large", f"large:{work}", **arguments)["rates"])

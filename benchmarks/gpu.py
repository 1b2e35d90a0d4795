"""A GPU: python -m benchmarks.gpu races our peers on one, and shows from which size it beats the CPU."""

import time
from statistics import median

import gymnasium
import numpy as np
import torch

from benchmarks.harness import need
from benchmarks.large import Noise, in_turns, ours, show

PAPER = {"hidden": 512, "width": 512, "batch": 64, "trace": 80, "burn_in": 40}
LESSONS = [("catch", agent, False) for agent in ("dqn", "apex", "r2d2", "sac")]
LESSONS += [("catch", "dqn", True), ("memory", "r2d2", False), ("memory", "dqn", True)]
LESSONS += [("hopper", "sac", False)]


class Rays(Noise):
    """37 floats, at next to no cost."""

    observation_space = gymnasium.spaces.Box(0, 1, (37,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.images = self.np_random.random((8, 37), np.float32)
        return self.images[0], {}


def against_the_cpu() -> dict:
    """Steps a second of whole training runs with the defaults, on the GPU and on one thread, by the size of update."""
    from agents import DQNAgent, R2D2Agent, SACAgent

    works = {
        "DQN": (Rays, DQNAgent, {}),
        "DQN, 256 wide": (Rays, DQNAgent, {"hidden_units": 256}),
        "DQN, 512 wide": (Rays, DQNAgent, {"hidden_units": 512}),
        "SAC": (Rays, SACAgent, {}),
        "SAC, 256 wide": (Rays, SACAgent, {"hidden_units": 256}),
        "R2D2": (Rays, R2D2Agent, {}),
        "DQN with a camera": (Noise, DQNAgent, {}),
    }
    rows = {}
    for name, (env, cls, settings) in works.items():
        settings |= {"buffer_size": 5000, "buffer_init_steps": 100}
        sides = {device: ours(env(), cls, device=device, **settings) for device in ("cuda", "cpu")}
        rows[name] = in_turns(sides, 100 if env is Noise else 500, time.perf_counter)["rates"]
    return {"card": torch.cuda.get_device_name(), "torch": torch.__version__, "works": rows}


def learns(task: str, agent: str, control: bool, seed: int) -> dict:
    """`trainer train --device cuda`. The control sees no ball without the mean image, and forgets without memory."""
    from benchmarks.cameras import Catch
    from benchmarks.ours import learn, sets

    gymnasium.register("Catch-v0", Catch)
    if task == "catch":
        flags = ["--env", "gym:Catch-v0", "--steps", 8000, *sets({"network_settings.subtract_mean_image": not control})]
    elif task == "hopper":
        flags = ["--env", "gym:Hopper-v5", "--steps", 100_000]
    else:
        flags = ["--env", "builtin:memory", "--steps", 40_000]
    return learn([*flags, "--agent", agent, "--device", "cuda"], seed, 20 if task == "hopper" else 200)


def main() -> None:
    for work in ("nature_dqn", "wide_sac"):
        show(work, need("gpu", f"large:{work}", device="cuda")["rates"])
    for camera in (False, True):
        row = need("gpu", "parts:r2d2", **PAPER, calls=20, device="cuda", camera=camera)
        print(f"| R2D2, camera {camera} | {row['ours']:.0f} | {row['torch']:.0f} | {row['ours'] / row['torch']:.2f} |")
    for name, rates in need("gpu", "gpu:against_the_cpu")["works"].items():
        print(f"| {name} | {median(rates['cuda'])} | {median(rates['cpu'])} |")
    for task, agent, control in LESSONS:
        rows = [need("gpu", "gpu:learns", task=task, agent=agent, control=control, seed=seed) for seed in range(3)]
        print(f"| {task} | {agent}{', the control' * control} | {'; '.join(str(row['score']) for row in rows)} |")


if __name__ == "__main__":
    main()

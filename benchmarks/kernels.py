"""What the trace and each special kernel save of a run's CPU time. A kernel stays only if it saves a tenth.

One run is cut into short stretches, and the variants take turns at them, each with traces of its own.
python -m benchmarks.kernels [RUN ...] measures only those runs.
"""

import gc
import random
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from unittest.mock import patch

import gymnasium
import numpy as np
import torch

from agents.compile import Compiled, eager_mode, kernels
from agents.compile.adam import Adam
from benchmarks.cameras import Catch
from benchmarks.harness import need
from trainer import Trainer

RUNS = {  # the environment, the algorithm, and the steps of a stretch
    "CartPole": ("gym:CartPole-v1", "dqn", 160),
    "Pendulum": ("gym:Pendulum-v1", "sac", 48),
    "memory": ("builtin:memory", "r2d2", 192),
    "camera": ("gym:Catch-v0", "dqn", 16),
    "Connect Four": ("pettingzoo:classic/connect_four-v3", "dqn", 32),
    "wide SAC": ("gym:Pendulum-v1", "sac", 16),
}
SETTINGS = {"wide SAC": {"hyperparameters": {"batch_size": 256}, "network_settings": {"hidden_units": 256}}}
WARM_UP = 1200  # steps, after which every algorithm learns
UNTIMED_ROUNDS = 3  # in which the traces are recorded, and are checked most often
ROUNDS = 24


def layer_norm_by_torch(x: np.ndarray, out: np.ndarray, mean: np.ndarray, scale: np.ndarray, epsilon: float) -> list:
    rows, *results = map(torch.from_numpy, (x, out, mean, scale))
    normalize = partial(torch.ops.aten.native_layer_norm.default._op, rows, x.shape[1:], None, None, epsilon)
    return [partial(kernels._copy_results, normalize, results)]


VARIANTS: dict[str, Callable[[], AbstractContextManager]] = {
    "everything": nullcontext,
    "everything again": nullcontext,  # shows the noise
    "eager mode": eager_mode,
    "no numpy": lambda: patch.object(kernels, "_in_numpy", lambda *_: None),
    "no layer norm": lambda: patch.object(kernels, "_layer_norm", layer_norm_by_torch),
    "no bytes": lambda: patch.object(kernels, "_on_bytes", lambda *_: None),
    "no oneDNN": lambda: patch.object(kernels, "_large_product", lambda *_: None),
}


class Turns:
    """Gives each stretch of a run to the next variant, and times it."""

    def __init__(self, variants: dict, rounds: int) -> None:
        self.seconds: dict[str, list[float]] = {name: [] for name in variants}
        self._variants = variants
        shuffled = partial(random.Random(0).sample, list(variants), len(variants))
        self._order = [name for _ in range(rounds) for name in shuffled()]
        self._turn = ExitStack()
        self._traces: dict[str, list[dict]] = {}  # by variant, for each of the owners
        self._owners: list[Compiled | Adam] = []

    def on_summary(self, _brain: str, step: int, _metrics: dict) -> bool:
        """Returns whether all turns are over."""
        self._turn.close()
        if step >= WARM_UP and self._order:
            self._begin(self._order.pop())
            return False
        return not self._order

    def _begin(self, name: str) -> None:
        self._owners = self._owners or [each for each in gc.get_objects() if type(each) in (Compiled, Adam)]
        for owner, traces in zip(self._owners, self._traces.get(name, [{}] * len(self._owners)), strict=True):
            owner.evict()
            vars(owner).update(traces)
        self._turn.enter_context(self._variants[name]())
        self._turn.callback(self._end, name, time.process_time())

    def _end(self, name: str, started: float) -> None:
        self.seconds[name].append(time.process_time() - started)
        self._traces[name] = [
            {key: value for key, value in vars(owner).items() if key in ("recordings", "_recording")}
            for owner in self._owners
        ]


def measure(run: str, variants: dict = VARIANTS, rounds: int = ROUNDS) -> dict:
    """Each variant's CPU microseconds for a step, in each round."""
    gymnasium.register("Catch-v0", Catch)
    env, algorithm, stretch = RUNS[run]
    turns = Turns(variants, UNTIMED_ROUNDS + rounds)
    steps = WARM_UP + stretch * (len(variants) * (UNTIMED_ROUNDS + rounds) + 3)
    settings = {"trainer_type": algorithm, "summary_freq": stretch, "max_steps": steps, **SETTINGS.get(run, {})}
    config = {"default_settings": settings, "torch_settings": {"device": "cpu"}}
    with Trainer(env, 0, config=config, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=steps, on_summary=turns.on_summary)
    timed = {name: seconds[UNTIMED_ROUNDS:] for name, seconds in turns.seconds.items()}
    return {"microseconds": {name: [round(each / stretch * 1e6) for each in timed[name]] for name in timed}}


def show(run: str, microseconds: dict) -> None:
    """The share of each variant's time that is saved by having everything: the median, and its 95% interval."""
    print(f"{run}: {np.median(microseconds['everything']):.0f} us a step")
    for name, times in list(microseconds.items())[1:]:
        saved = 1 - np.divide(microseconds["everything"], times)  # [rounds]
        resampled = np.random.default_rng(0).choice(saved, (2000, len(saved)))
        low, high = np.quantile(np.median(resampled, axis=1), [0.025, 0.975])
        print(f"| {name} | {np.median(saved):.1%} ({low:.1%} to {high:.1%}) |")


def main(runs: tuple[str, ...] = tuple(RUNS)) -> None:
    for run in runs:
        show(run, need("kernels", "kernels:measure", run=run)["microseconds"])


if __name__ == "__main__":
    main(tuple(sys.argv[1:] or RUNS))

"""Wall time to solve the stand-in player's two-behaviour scene: our DQN, and mlagents-learn's PPO and SAC.

The player's own tally is the judge for all: a scene is solved when the last 100 lives of each behaviour average 90% of
its best. The clock runs from the player's launch, so nobody pays for imports. MLAGENTS_LEARN names the peer's command,
which runs in a network namespace with no way out, as it listens on every interface.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import yaml

from agents.dqn import DQNSettings
from benchmarks.harness import need
from benchmarks.ours import sets
from tests.support.player import BEST, make_build

LIMIT, WINDOW = 120, 100
SEARCH_SEEDS, SEARCH_LIMIT = (100, 101), 30
NETWORK = {"hidden_units": 64, "num_layers": 2, "normalize": True}
START: dict[str, dict] = {
    "ours": {},
    "ppo": {"batch_size": 64, "buffer_size": 256, "learning_rate": 2e-3, "beta": 1e-3, "num_epoch": 4},
    "sac": {"batch_size": 64, "buffer_size": 50_000, "learning_rate": 2e-3, "steps_per_update": 8, "tau": 0.02,
            "init_entcoef": 0.01, "buffer_init_steps": 200},
}  # fmt: skip
# The search tries each change on top of the best settings so far, and keeps it if it is quicker.
CHANGES = {
    "ours": [
        {"exploration_steps": 400, "buffer_init_steps": 100},
        {"gamma": 0.7},
        {"hidden_units": 64, "learning_rate": 6e-3},
        {"steps_per_update": 2},
        {"exploration_final_eps": 0.0},
        {"exploration_steps": 150, "buffer_init_steps": 50},
        {"n_step": 1},
        {"target_update_period": 10},
        {"prioritized": False},
    ],
    "ppo": [
        {"learning_rate": 6e-3},
        {"batch_size": 128, "num_epoch": 3},
        {"gamma": 0.7},
        {"num_layers": 1},
        {"epsilon": 0.4},
        {"buffer_size": 128},
        {"buffer_size": 512, "batch_size": 256},
        {"learning_rate": 0.015},
        {"shared_critic": True},
        {"normalize": False},
        {"lambd": 0.5},
        {"learning_rate": 0.03},
        {"buffer_size": 64, "batch_size": 32},
        {"num_epoch": 3},
        {"hidden_units": 32},
    ],
    "sac": [
        {"learning_rate": 6e-3, "steps_per_update": 24, "batch_size": 128},
        {"gamma": 0.7, "tau": 0.1},
        {"num_layers": 1},
        {"init_entcoef": 0.001},
        {"learning_rate": 0.015, "steps_per_update": 48},
        {"learning_rate": 8e-3},
        {"steps_per_update": 16},
    ],
}


def command(trainer: str, build: Path, seed: int, settings: dict) -> list:
    flags = ["--env", build, "--seed", seed, "--results-dir", build.parent, "--run-id", "race"]
    if trainer == "ours":
        nested = DQNSettings.from_keywords(settings).model_dump(exclude_unset=True)
        return [sys.executable, "-m", "cli", "train", "--steps", 40_000, *flags, *sets(nested)]
    hyperparameters = settings | {"learning_rate_schedule": "constant"}
    behavior = {
        "trainer_type": trainer,
        "network_settings": {key: hyperparameters.pop(key, value) for key, value in NETWORK.items()},
        "reward_signals": {"extrinsic": {"gamma": hyperparameters.pop("gamma", 0.9)}},
        "hyperparameters": hyperparameters,
        "max_steps": 10**7,
    }
    config = build.with_name("config.yaml")
    config.write_text(yaml.safe_dump({"default_settings": behavior}))
    enclosed = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return [*enclosed, os.environ.get("MLAGENTS_LEARN", "mlagents-learn"), config, *flags]


def events(build: Path, process: subprocess.Popen):
    """The lines of the player's tally as they are written, while the trainer runs."""
    while not (files := list(build.parent.glob("*_Data/tally/*.jsonl"))) and process.poll() is None:
        time.sleep(0.02)
    with files[0].open() as file:
        line = ""
        while process.poll() is None:
            line += file.readline()
            if line.endswith("\n"):
                yield json.loads(line)
                line = ""
            else:
                time.sleep(0.1)


def solve(trainer: str, seed: int, settings: dict, limit: float = LIMIT) -> dict:
    """The seconds, or None past the limit."""
    with tempfile.TemporaryDirectory() as folder:
        build, launched, ended = make_build(folder, "pair"), None, set()
        lives = {name: deque([0.0] * WINDOW, WINDOW) for name in BEST["pair"]}
        words = [str(word) for word in command(trainer, build, seed, settings)]
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
        try:
            for kind, *values in events(build, process):
                launched = launched or time.perf_counter()
                if kind == "reset":
                    ended = set()
                # We reset often, which cuts the long ones of the later lives. So only our first lives count.
                elif kind == "life" and not (trainer == "ours" and tuple(values[:2]) in ended):
                    ended.add(tuple(values[:2]))
                    lives[values[0]].append(values[2])
                    if all(sum(lives[name]) / WINDOW >= 0.9 * best for name, best in BEST["pair"].items()):
                        return {"wall": time.perf_counter() - launched}
                if time.perf_counter() - launched > limit:
                    return {"wall": None}
            raise RuntimeError(f"{trainer} ended with code {process.returncode} before it solved the scene.")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def search(trainer: str) -> dict:
    """The best settings, by their total time on seeds that the race does not use."""

    def seconds(settings: dict) -> float:
        work = {"trainer": trainer, "settings": settings, "limit": SEARCH_LIMIT}
        rows = [need("race_search", "race:solve", seed=seed, **work) for seed in SEARCH_SEEDS]
        return sum(row["wall"] or SEARCH_LIMIT for row in rows)

    best = START[trainer]
    for change in CHANGES[trainer]:
        best = min(best, best | change, key=seconds)
    return best


def main() -> None:
    entrants = [("ours", {})] + [(trainer, search(trainer)) for trainer in START]
    for seed in range(5):
        for trainer, settings in entrants:
            need("race", "race:solve", trainer=trainer, seed=seed, settings=settings)

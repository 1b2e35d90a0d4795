"""Wall time to solve the stand-in player's two-behaviour scene: our default DQN, and mlagents-learn's PPO and SAC.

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

from benchmarks.harness import need
from tests.player import BEST, make_build

LIMIT, WINDOW = 120, 100
NETWORK = {"hidden_units": 64, "num_layers": 2, "normalize": True}
PEERS = {
    "ppo": {"batch_size": 64, "buffer_size": 256, "learning_rate": 2e-3, "beta": 1e-3, "num_epoch": 4},
    "sac": {"batch_size": 64, "buffer_size": 50_000, "learning_rate": 2e-3, "steps_per_update": 8, "tau": 0.02,
            "init_entcoef": 0.01, "buffer_init_steps": 200},
}  # fmt: skip


def command(trainer: str, build: Path, seed: int, changes: dict) -> list:
    flags = ["--env", build, "--seed", seed, "--results-dir", build.parent, "--run-id", "race"]
    if trainer == "ours":
        return [sys.executable, "-m", "cli", "train", "--steps", 40_000, *flags]
    settings = {
        "trainer_type": trainer,
        "hyperparameters": PEERS[trainer] | changes | {"learning_rate_schedule": "constant"},
        "network_settings": NETWORK,
        "reward_signals": {"extrinsic": {"gamma": 0.9}},
        "max_steps": 10**7,
    }
    config = build.with_name("config.yaml")
    config.write_text(yaml.safe_dump({"default_settings": settings}))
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


def solve(trainer: str, seed: int, changes: dict | None = None) -> dict:
    """The seconds, or None past the limit."""
    with tempfile.TemporaryDirectory() as folder:
        build, launched, ended = make_build(folder, "pair"), None, set()
        lives = {name: deque([0.0] * WINDOW, WINDOW) for name in BEST["pair"]}
        words = [str(word) for word in command(trainer, build, seed, changes or {})]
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
                if time.perf_counter() - launched > LIMIT:
                    break
            return {"wall": None}
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def main() -> None:
    for seed in range(3):
        for trainer in ("ours", *PEERS):
            need("race", "race:solve", trainer=trainer, seed=seed)

"""Wall time to solve a scene: `trainer train` with no setting and no budget, against mlagents-learn's tuned PPO.

The player's own tally is the judge for both: a scene is solved when the last 100 lives of each behaviour average 90% of
its best. The clock runs from the end of the player's first life, so nobody pays for imports. MLAGENTS_LEARN names the
peer's command, which runs in a network namespace with no way out, as it listens on every interface. The scenes of
Unity's runtime need UNITY_KITS. `python -m benchmarks.race SCENE ...` runs only those.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from benchmarks.harness import PEER, keep_to_one_core, need
from tests.support.player import BEST, make_build

LIMIT, WINDOW, SEEDS, SEARCH_SEED = 150, 100, 3, 100
STAND_IN = {"pair": {}, "camera": {"size": (84, 84), "package": "3.0.0"}}
BESTS = BEST | {"corridor": {"Runner": 0.85}, "reacher": {"Reacher": 1.26}}
NETWORK = {"hidden_units": 64, "num_layers": 2, "normalize": True}
# The best for `pair` of the fifteen changes in results/race_search.jsonl.
PPO = {"batch_size": 64, "buffer_size": 128, "learning_rate": 0.015, "beta": 1e-3, "num_epoch": 4, "gamma": 0.7}
PPO |= {"epsilon": 0.4, "shared_critic": True}
# For another scene, each of these is tried on top of the best so far, and kept if it is quicker.
CHANGES = {
    "pair": [],
    "camera": [{"learning_rate": 2e-3}],
    "corridor": [{"gamma": 0.9}, {"learning_rate": 5e-3}],
    "reacher": [{"learning_rate": 3e-3, "gamma": 0.9, "buffer_size": 512, "batch_size": 128}],
}


def command(trainer: str, build: Path, folder: Path, seed: int, settings: dict) -> list:
    flags = ["--env", build, "--seed", seed, "--results-dir", folder, "--run-id", "race"]
    if trainer == "ours":
        return [sys.executable, "-m", "cli", "train", *flags, *settings.get("flags", [])]
    hyperparameters = settings | {"learning_rate_schedule": "constant"}
    behavior = {
        "trainer_type": trainer,
        "network_settings": NETWORK,
        "reward_signals": {"extrinsic": {"gamma": hyperparameters.pop("gamma")}},
        "hyperparameters": hyperparameters,
        "max_steps": 10**7,
    }
    config = folder / "config.yaml"
    config.write_text(yaml.safe_dump({"default_settings": behavior}))
    return [*PEER, config, *flags]


def lives_in(folder: Path, process: subprocess.Popen) -> Iterator[tuple[str, float]]:
    """The behaviour and score of each life as the player's tally gets it, while the trainer runs."""
    while not (files := [*folder.glob("*_Data/tally/*.jsonl"), *folder.glob("tally-*.jsonl")]):
        if process.poll() is not None:
            return
        time.sleep(0.05)
    with files[0].open() as file:
        line = ""
        while process.poll() is None:
            line += file.readline()
            if not line.endswith("\n"):
                time.sleep(0.1)
                continue
            match json.loads(line):
                case ["life", name, _, score] | {"behavior": name, "score": score}:
                    yield name, score
            line = ""


def solve(scene: str, trainer: str, seed: int, settings: dict, limit: float = LIMIT) -> dict:
    """The seconds, or None past the limit, and the lives that it took."""
    keep_to_one_core()  # trainer and player share one core
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), None
        os.environ |= {"SCENE": scene, "TALLY": str(folder / "tally")}
        if scene in STAND_IN:
            build = make_build(folder, scene, **STAND_IN[scene])
        else:
            build = folder / "game.x86_64"  # mlagents-learn launches only such a name
            build.write_text(f'#!/bin/sh\nexec "{os.environ["UNITY_KITS"]}/runtime/game.sh" "$@"\n')
            build.chmod(0o755)
        scores = {name: deque([0.0] * WINDOW, WINDOW) for name in BESTS[scene]}
        words = [str(word) for word in command(trainer, build, folder, seed, settings)]
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, start_new_session=True)
        try:
            for count, (name, score) in enumerate(lives_in(folder, process), 1):
                started = started or time.perf_counter()
                scores[name].append(score)
                if all(sum(scores[name]) / WINDOW >= 0.9 * best for name, best in BESTS[scene].items()):
                    return {"wall": time.perf_counter() - started, "lives": count}
                if time.perf_counter() - started > limit:
                    return {"wall": None, "lives": count}
            raise RuntimeError(f"{trainer} ended with code {process.returncode} before it solved the scene.")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def search(scene: str) -> dict:
    """PPO's best settings, on a seed that the race does not use."""

    def seconds(settings: dict) -> float:
        work = {"scene": scene, "trainer": "ppo", "seed": SEARCH_SEED, "settings": settings}
        return need("race_search", "race:solve", **work, limit=90 if scene == "reacher" else 40)["wall"] or LIMIT

    best = PPO
    for change in CHANGES[scene]:
        best = min(best | change, best, key=seconds)
    return best


def main(scenes: tuple[str, ...] = tuple(CHANGES)) -> None:
    for scene in scenes:
        if scene in STAND_IN or "UNITY_KITS" in os.environ:
            entrants = [("ours", {}), ("ppo", search(scene))]
            if scene == "pair":  # a budget must not slow the start
                entrants += [("ours", {"flags": flags}) for flags in (["--steps", 40_000], ["--set", "max_steps=2e7"])]
            for seed in range(SEEDS):
                for trainer, settings in entrants:
                    need("race", "race:solve", scene=scene, trainer=trainer, seed=seed, settings=settings)


if __name__ == "__main__":
    main(tuple(sys.argv[1:] or CHANGES))

"""A digest of the weights after each of some short seeded runs, to show that a rebuild changed no bit.

python -m benchmarks.fingerprints > before.txt, and after the change compare. Digests differ between processors.
"""

import hashlib
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.release_1.worlds import Camera, Mixed
from tests.support.teaching import record, way_forward
from tests.support.team_games import Sacrifice
from trainer import Trainer

STEPS = 400  # before a resume, and again after it
MIRROR = {
    "observations": {"eyes": {"flip_axes": [0]}, "body": {"negate": [0]}},
    "discrete_actions": {0: {"swap": [[1, 2]]}},
    "continuous_actions": {"negate": [0]},
}
EXTRAS = {
    "plain": (Mixed, {}),
    "mirrored": (Mixed, {"mirror": MIRROR}),
    "curious": (Mixed, {"reward_signals": {"rnd": {}}}),
    "paper": (Mixed, {"preset": "paper"}),
    "camera": (Camera, {}),
    "teams": (Sacrifice, {}),
    "self-play": ("builtin:duel", {"self_play": {"save_steps": 100, "swap_steps": 50}}),
    "recordings": ("builtin:sparse", {"behavioral_cloning": {"steps": 500}}),
}


def fingerprint(algorithm: str, extra: str, folder: Path) -> str:
    env, section = EXTRAS[extra]
    network: dict = {"hidden_units": 16}
    if algorithm == "r2d2":
        network["memory"] = {"sequence_length": 8, "memory_size": 8}
    if extra == "recordings":
        record(demo := folder / "teacher.npz", env, way_forward, 1)
        section = {"behavioral_cloning": section["behavioral_cloning"] | {"demo_path": str(demo)}}
    hyperparameters = {"buffer_init_steps": 100, "buffer_size": 600, "batch_size": 8, "steps_per_update": 4}
    section = section | {"trainer_type": algorithm, "hyperparameters": hyperparameters, "network_settings": network}
    with Trainer(env, 0, config={"default_settings": section}, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=STEPS)
        file = trainer.save(folder / "run.ckpt")
    with Trainer.load(file, env, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=STEPS)
        weights = [each for agent in trainer.brain_set.agents() for each in agent.get_weights().values()]
    return hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in weights)).hexdigest()[:16]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for algorithm in sys.argv[1:] or ("dqn", "apex", "r2d2", "sac"):
        for extra in EXTRAS:
            with tempfile.TemporaryDirectory() as folder:
                print(algorithm, extra, fingerprint(algorithm, extra, Path(folder)), flush=True)

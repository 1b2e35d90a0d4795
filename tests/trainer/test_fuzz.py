"""Damaged configs and checkpoints load or get a message, in a process whose CPU time and memory are capped."""

import json
import logging
import random
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from brains import UserError
from tests.trainer.test_config import FULL
from tests.trainer.test_config_input import PPO, RESULTS, TAGGED, places
from trainer import Trainer
from trainer.config import load_config

ODD = [None, True, -1, 2**70, 1e300, float("nan"), "", "text", [], [[1]], {}, {"$array": 0}, {"$tuple": 1}]
PIECES = [*b": - [ ] { } &a *a << ? | \" ' !!float !!binary 1e999 \xff \0".split(), b"\n", b"  ", b"9" * 400]


def mutated(data, rng):
    at, other = rng.randrange(len(data)), rng.randrange(len(data))
    middle = rng.choice([b"", rng.randbytes(1), rng.choice(PIECES), data[other : other + 30]])
    return data[:at] + middle + data[at + rng.choice([0, 1, len(middle), 20]) :]


def configs(rng):
    while True:
        data = rng.choice([FULL, PPO, RESULTS, TAGGED]).encode()
        for _ in range(rng.randint(1, 3)):
            data = mutated(data, rng)
        Path("odd.yaml").write_bytes(data)
        yield lambda: load_config("odd.yaml", agents=["r2d2"]).to_yaml()


def checkpoints(rng):
    """Most have a wrong value in their JSON. The others have wrong bytes, in an array's header or anywhere."""
    learning = {"buffer_size": 64, "buffer_init_steps": 8, "batch_size": 4}
    settings = {"hyperparameters": learning, "network_settings": {"hidden_units": 4}, "self_play": {"save_steps": 20}}
    with Trainer("builtin:duel", config={"default_settings": settings}, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=50)
        good = trainer.save("good.ckpt")
    with zipfile.ZipFile(good) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    spots = [keys for keys in places(json.loads(members["checkpoint.json"])) if "generators" not in keys[:-2]]

    def resume():
        with Trainer.load("odd.ckpt", progress=False) as trainer:
            if keys[0] != "config":  # a valid config may ask for any amount of work
                trainer.train(trainer.brain_set, steps=8)

    while True:
        changed, chance, keys = dict(members), rng.random(), rng.choice(spots)
        if chance < 0.8:
            node = tree = json.loads(members["checkpoint.json"])
            *parents, key = keys
            for parent in parents:
                node = node[parent]
            node[key] = rng.choice(ODD)
            print(keys, node[key], file=sys.stderr)
            changed["checkpoint.json"] = json.dumps(tree)
        elif chance < 0.9:
            name = rng.choice(list(members))
            changed[name] = mutated(members[name][:128], rng) + members[name][128:]
        with zipfile.ZipFile("odd.ckpt", "w") as archive:
            for name, data in changed.items():
                archive.writestr(name, data)
        if chance >= 0.9:
            Path("odd.ckpt").write_bytes(mutated(good.read_bytes(), rng))
        yield resume


def fuzz(reader, count):
    import resource

    import psutil

    logging.disable()
    attempts, outcomes = globals()[reader](random.Random(0)), Counter()
    attempt = next(attempts)
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31,) * 2)
    for _ in range(count):
        try:
            attempt()
            outcomes["loaded"] += 1
        except UserError:
            outcomes["refused"] += 1
        attempt = next(attempts)
    print(json.dumps(outcomes))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize(("reader", "count"), [("configs", 200), ("checkpoints", 100)])
def test_damaged_input_loads_or_gets_a_message(reader, count, tmp_path):
    code = f"import os; from {__name__} import fuzz; os.chdir({str(tmp_path)!r}); fuzz({reader!r}, {count})"
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    outcomes = json.loads(done.stdout)
    assert min(outcomes["loaded"], outcomes["refused"]) > count / 20

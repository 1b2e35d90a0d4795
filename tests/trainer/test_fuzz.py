"""Damaged configs and checkpoints load or get a message, in a process whose CPU time and memory are capped."""

import copy
import io
import itertools
import json
import logging
import os
import random
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from agents import DQNAgent, SACAgent
from brains import UserError
from tests.support.feeding import PLAIN, feed
from tests.trainer.test_config import FULL
from tests.trainer.test_config_input import PPO, RESULTS, TAGGED, places
from trainer import Trainer
from trainer.config import load_config
from trainer.storage.schema import check_state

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


def spots_in(tree):
    """One of each kind: neither how a run went nor the size of its network changes the list."""
    found = {}
    for keys in places(tree):
        if not any(type(key) is int and key > 3 for key in keys) and not {"recent", "$array"} & set(keys[:-1]):
            found.setdefault(str([key for key in keys if "." not in str(key)]) + str(len(keys)), keys)
    return list(found.values())


def with_value(tree, keys, value):
    """A copy of the way to `keys`, which ends in `value`."""
    if not keys:
        return value
    changed = copy.copy(tree)
    changed[keys[0]] = with_value(tree[keys[0]], keys[1:], value)
    return changed


def zipped(members):
    """With no dates, so that the bytes are the same each time."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return file.getvalue()


def checkpoints(rng):
    """Most have a wrong value in their JSON. The others have wrong bytes, in an array's header or anywhere."""
    learning = {"buffer_size": 64, "buffer_init_steps": 8, "batch_size": 4}
    settings = {"hyperparameters": learning, "network_settings": {"hidden_units": 4}, "self_play": {"save_steps": 20}}
    with Trainer("builtin:duel", config={"default_settings": settings}, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=50)
        trainer.session.run.seconds = 1.0
        good = trainer.save("good.ckpt")
    with zipfile.ZipFile(good) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    spots = spots_in(tree := json.loads(members["checkpoint.json"]))

    def resume():
        with Trainer.load("odd.ckpt", progress=False) as trainer:
            if keys[0] != "config":  # a valid config may ask for any amount of work
                trainer.train(trainer.brain_set, steps=8)

    for attempt in itertools.count():
        rng.seed(attempt)  # so that no attempt depends on what an earlier one drew
        changed, chance, keys = dict(members), rng.random(), rng.choice(spots)
        if chance < 0.8:
            print(keys, value := rng.choice(ODD), file=sys.stderr)
            changed["checkpoint.json"] = json.dumps(with_value(tree, keys, value))
        elif chance < 0.9:
            name = rng.choice(list(members))
            changed[name] = mutated(members[name][:128], rng) + members[name][128:]
        Path("odd.ckpt").write_bytes(zipped(changed) if chance < 0.9 else mutated(zipped(members), rng))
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
    place = {"cwd": Path(__file__).parents[2], "env": os.environ | {"PYTHONHASHSEED": "0"}}
    done = subprocess.run([sys.executable, "-c", code], **place, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    outcomes = json.loads(done.stdout)
    assert min(outcomes["loaded"], outcomes["refused"]) > count / 20


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("cls", "settings"), [(DQNAgent, {"rnd": {}}), (SACAgent, {})])
def test_each_odd_value_in_an_agents_state_is_refused_at_once_or_does_no_harm(cls, settings):
    small = {"hidden_units": 4, "batch_size": 4, "buffer_size": 32, "buffer_init_steps": 4, "steps_per_update": 2}
    agent = cls(PLAIN, seed=0, learning_rate_schedule="linear", **small, **settings)
    fresh = copy.deepcopy(agent.state_dict())
    feed(agent, [(0, 9, True)], learn=True)
    good, outcomes = copy.deepcopy(agent.state_dict()) | {"holds": {0: 2}}, Counter()
    for keys, value in itertools.product(spots_in(good), [*ODD, np.zeros(3), np.full(10, -99)]):
        try:
            check_state(state := with_value(good, keys, value), fresh)
            agent.load_state_dict(state)
        except (UserError, LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RuntimeError):
            outcomes["refused"] += 1  # `Checkpoint` makes a message of these
            continue
        print(keys, value)
        feed(agent, [(0, 2, True)], learn=True)
        agent.metrics()
        outcomes["loaded"] += 1
    assert outcomes["refused"] > 5 * outcomes["loaded"] > 100

"""What came with a checkpoint runs only when the user says so, and a user's own runs open unasked."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from brains import UserError
from tests.support.player import make_build, read_tally
from tests.support.running import latest, refused, run
from trainer import Trainer, load_policy
from trainer.storage.file_format import write_checkpoint

MODULE = """
from pathlib import Path
import gymnasium, torch
from agents import DQNAgent
from brains.envs.scenes import Sides
from brains.envs.wrappers.base import Wrapper
Path("ran").touch()
class Agent(DQNAgent): pass
class Wrap(Wrapper): pass
class Encoder(torch.nn.Flatten):
    def __init__(self, *_): super().__init__()
def make(): return Sides()
"""
WAYS = {
    "agent": "--env builtin:sides --agent gift.mod:Agent",
    "wrapper": "--env builtin:sides --set env_wrappers=[gift.mod:Wrap]",
    "encoder": "--env builtin:sides --set network_settings.encoders.0=gift.mod:Encoder",
    "factory": "--env python:gift.mod:make",
    "gym": "--env gym:gift.mod:CartPole-v1",
}
EVALUATE = "evaluate --checkpoint results/run --episodes 1 --max-t 2"


@pytest.fixture(autouse=True)
def at_home(tmp_path, monkeypatch):
    Path(tmp_path, "project/gift").mkdir(parents=True)
    Path(tmp_path, "project/gift/mod.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("MULTIBRAIN_TRAINER_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    has_run()


def has_run():
    """Whether the module was imported. Afterwards all is as in a new process."""
    ran = Path("ran").exists()
    Path("ran").unlink(missing_ok=True)
    for name in ("gift", "gift.mod"):
        sys.modules.pop(name, None)
    sys.path[:] = [entry for entry in sys.path if entry != str(Path.cwd())]
    return ran


def travel():
    """The working folder goes through a zip file to another place."""
    shutil.unpack_archive(shutil.make_archive("../sent", "zip"), "../unzipped")
    os.chdir("../unzipped")


def change(**settings):
    tree = latest("results/run")
    for section, values in settings.items():
        tree["config"][section] = tree["config"].get(section, {}) | values
    write_checkpoint(Path("results/run/checkpoints/latest.ckpt"), tree)


@pytest.mark.parametrize("way", WAYS)
def test_a_module_runs_at_home_and_after_travelling_only_with_trust(way):
    run(f"train --run-id run --steps 20 {WAYS[way]}")
    has_run()
    assert "gift.mod" in run(EVALUATE).stderr.splitlines()[0]
    assert has_run()
    travel()
    export = "export --checkpoint results/run --output out"
    for line in [EVALUATE, "train --resume --steps 40", *[export] * (way not in ("factory", "gym"))]:
        assert "--trust" in refused(line)
    for learning in (True, False):
        with pytest.raises(UserError, match="trust=True"):
            Trainer.load("results/run", learning=learning)
    assert not has_run()
    run(export, "--trust")
    run(EVALUATE, "--trust")
    assert has_run()
    assert "--trust" in refused(EVALUATE)


@pytest.mark.parametrize("way", ["agent", "wrapper", "encoder", "factory"])
def test_a_loaded_policy_needs_trust_for_all_but_the_game_which_it_never_imports(way):
    run(f"train --run-id run --steps 20 {WAYS[way]}")
    has_run()
    travel()
    if way != "factory":
        with pytest.raises(UserError, match="trust=True"):
            load_policy("results/run")
    assert not has_run()
    policy = load_policy("results/run", trust=way != "factory")
    policy.act([np.zeros(sensor.shape) for sensor in policy.spec.sensors])
    assert has_run() == (way != "factory")


@pytest.mark.parametrize("way", ["agent", "wrapper", "factory"])
def test_naming_it_is_trusting_it(way):
    run(f"train --run-id run --steps 20 {WAYS[way]}")
    has_run()
    travel()
    run(f"train --run-id run --resume --steps 40 {WAYS[way]}")
    assert has_run()


def test_the_agent_of_one_slot_counts_too():
    run("train --run-id run --steps 20 --env builtin:sides")
    tree = latest("results/run")
    tree["brains"][0]["agents"][0]["section"] = {"trainer_type": "gift.mod:Agent"}
    write_checkpoint(Path("odd.ckpt"), tree)
    assert "--trust" in refused("export --checkpoint odd.ckpt --output out")
    assert not has_run()


@pytest.mark.parametrize(
    "settings",
    [
        {"env_settings": {"env_path": "python:os:getcwd"}},
        {"env_settings": {"env_path": "pettingzoo:gift.mod"}},
        {"env_settings": {"env_path": "gym:unittest.__main__:CartPole-v1"}},
        {"env_settings": {"env_path": sys.executable}},
        {"env_settings": {"env_path": r"\\host.invalid\share\Game.exe"}},
        {"run_settings": {"ray_address": "127.0.0.1:1"}},
    ],
)
def test_nor_does_a_checkpoint_run_what_it_likes_of_what_is_installed(settings):
    run("train --run-id run --steps 20 --env builtin:sides")
    change(**settings)
    assert "--trust" in refused("train --resume --steps 40")


def test_an_installed_class_does_not_open_the_working_folder_to_imports():
    run("train --run-id run --steps 20 --env python:brains.envs.scenes:Sides")
    travel()
    run(EVALUATE)
    assert str(Path.cwd()) not in sys.path


def test_a_program_and_its_arguments():
    mine, log = make_build(Path.cwd() / "mine"), Path.cwd() / "anywhere.log"
    run("train --run-id run --steps 20 --env", mine, "--env-args", "-logFile", log)
    log.unlink()
    assert f"starts {str(mine)!r} with" in run(EVALUATE).stderr
    log.unlink()

    other = make_build(Path.cwd() / "gift")
    assert "-logFile" in run(EVALUATE, "--env", other).stderr  # in the note that they are left out
    assert not log.exists()

    change(env_settings={"env_args": ["-logFile", str(log := log.with_name("elsewhere.log"))]})
    assert "--trust" in refused(EVALUATE)
    run(EVALUATE, "--env", mine)
    assert not log.exists()

    launches = len(read_tally(other))
    for path in (other, other.relative_to(Path.cwd())):
        change(env_settings={"env_path": str(path), "env_args": []})
        assert "--trust" in refused(EVALUATE)
    assert len(read_tally(other)) == launches

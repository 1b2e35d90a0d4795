"""A command line of mlagents-learn does here what it does there."""

import math
import re
import shutil
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

from agents import DQNAgent, SACAgent
from brains import UserError
from brains.envs import EnvOptions
from brains.envs.restarts import RateLimit, RestartQuota
from brains.envs.unity import OutgoingMessage, SideChannel, library
from brains.errors import EnvError
from brains.loop.runner import EnvFactory, Runner
from tests.support.player import make_build, read_tally
from tests.support.running import QUICK, curve, files, run
from trainer import Trainer, commands
from trainer.config import load_config

SIDES = "--env builtin:sides"
THEIRS = "behaviors: {A: {trainer_type: ppo, behavioral_cloning: {demo_path: a.demo}}}"


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def resolved(text=None, sets=(), **flags):
    Path("c.yaml").write_text(text or "")
    flags = {key.replace("__", "."): value for key, value in flags.items()}
    return commands.training_config(None if text is None else Path("c.yaml"), sets=sets, flags=flags)


@pytest.mark.parametrize(
    ("text", "flags", "env"),
    [
        (None, {}, None),
        (None, {"run_settings__steps": 5}, None),
        (None, {"checkpoint_settings__run_id": "x"}, "editor"),
        (None, {"checkpoint_settings__run_id": "x", "checkpoint_settings__force": True}, "editor"),
        ("", {}, "editor"),
        ("behaviors: {A: null}", {}, "editor"),
        ("", {"env_settings__env_path": "gym:X"}, "gym:X"),
        ("env_settings: {env_path: 'gym:X'}", {}, "gym:X"),
        (THEIRS, {}, "editor"),
        (THEIRS.replace("ppo", "dqn"), {}, None),  # it is cloned
    ],
)
def test_the_editor_is_meant_by_a_config_or_a_run_id_that_names_no_game(text, flags, env):
    assert resolved(text, **flags).env_settings.env_path == env


def test_its_port_for_builds_is_not_taken_for_the_editors():
    record = "env_settings: {base_port: 5005}\ncheckpoint_settings: {train_model: false, load_model: false}"
    assert resolved(record, env_settings__env_path="editor").env_settings.base_port is None
    text = "env_settings: {base_port: 6000}\nbehaviors: {A: {trainer_type: ppo}}"
    assert resolved(text).env_settings.base_port == 5004
    assert resolved(text, env_settings__base_port=6000).env_settings.base_port == 6000


def test_inference_plays_a_run_and_never_changes_it():
    run(f"train {SIDES} --run-id x --steps 120 {QUICK}")
    before, listing = files("results"), sorted(Path().rglob("*"))
    Path("c.yaml").write_text("checkpoint_settings: {inference: true, load_model: true, run_id: x}")
    for flags in ("--run-id x --resume", "--run-id x --load --train", "--run-id x --force", "--resume"):
        result = run(f"train --inference --steps 200 --set summary_freq=100 {flags}")
        assert re.search(r"latest.ckpt, from step 1\d\d", result.stderr) and "untrained" not in result.stderr
        assert re.search(r"Forager: step 1\d\d, mean score", result.stderr)
        assert re.match(r"Played 2\d\d steps.\n\nBrain +Mean.*\nForager", result.stdout)
    assert "Mean score of 2 episodes" in run("train c.yaml --episodes 2").stdout
    assert "untrained" in run(f"train --inference {SIDES} --run-id new --steps 1").stderr
    assert "untrained" not in run(f"train --inference {SIDES} --initialize-from x --steps 1 {QUICK}").stderr
    Path("theirs/old/run_logs").mkdir(parents=True)
    shutil.copy("results/x/Forager.onnx", "theirs/old")
    result = run(f"train {SIDES} --results-dir theirs --run-id old --resume --inference --episodes 2")
    assert "Mean score" in result.stdout and "untrained" not in result.stderr
    assert sorted(path.name for path in Path("theirs/old").iterdir()) == ["Forager.onnx", "run_logs"]
    shutil.rmtree("theirs")
    with pytest.raises(UserError, match="learning=False"):
        Trainer(config="c.yaml")
    Path("c.yaml").unlink()
    assert files("results") == before and sorted(Path().rglob("*")) == listing


def test_the_flags_in_its_record_of_a_command_are_not_obeyed(caplog):
    config = resolved(
        "behaviors: {A: {trainer_type: ppo, network_settings: {deterministic: true}}}\n"
        "checkpoint_settings: {inference: true, load_model: true, train_model: false}"
    )
    place = config.checkpoint_settings
    assert not (place.inference or place.resume or config.behavior("A").deterministic)
    assert "checkpoint_settings.inference" in caplog.text


@pytest.mark.parametrize(("algorithm", "env"), [(DQNAgent, "builtin:sides"), (SACAgent, "builtin:reach")])
@pytest.mark.parametrize("deterministic", [True, False])
def test_a_deterministic_brain_takes_its_best_action_in_training(algorithm, env, deterministic):
    section = {"trainer_type": algorithm.Settings.algorithm, "network_settings": {"deterministic": deterministic}}
    with Trainer(env, config={"default_settings": section}) as trainer:
        trainer.reset_env()
        ((name, states),) = trainer.get_next_states(trainer.brain_set).items()
        (agent,) = trainer.brain_set[name].agents
        best = agent.policy.act(states).value
        assert agent.training
        assert all(np.array_equal(agent.get_action(states).value, best) for _ in range(5)) == deterministic


def test_deterministic_training_says_so_and_zero_keeps_every_checkpoint():
    flags = "--set keep_checkpoints=0 --set checkpoint_interval=32"
    assert "tries nothing new" in run(f"train {SIDES} --steps 256 --deterministic {flags}").stderr
    assert {value for _, value in curve("results/sides", "Forager", "Policy/Epsilon")} == {0}
    assert len(list(Path("results/sides/checkpoints").glob("step-*"))) == 8


def test_each_flag_of_its_last_release_is_taken():
    line = (
        "train --env=Game --force --run-id=x --initialize-from=y --seed=-1 --base-port=5005 --num-envs=2 --num-areas=2 "
        "--debug --max-lifetime-restarts=-1 --results-dir=r --timeout-wait=9 --width=84 --height=84 --quality-level=5 "
        "--time-scale=20 --target-frame-rate=-1 --capture-frame-rate=60 --no-graphics --torch-device=cpu --train "
        "--torch --tensorflow --inference --deterministic --no-graphics-monitor --restarts-rate-limit-n=3 "
        "--restarts-rate-limit-period-s=5 --print-config --env-args --train"
    )
    printed = yaml.safe_load(run(line).stdout)
    assert printed["default_settings"]["deterministic"] and printed["engine_settings"]["no_graphics_monitor"]
    assert load_config(base=printed).env_settings.restart_rate() == (3, 5)
    assert printed["env_settings"]["env_args"] == ["--train"]


@pytest.mark.parametrize(
    ("count", "period", "rate"),
    [(None, None, (math.inf, 60)), (2, None, (2, 60)), (None, 9, (1, 9)), (-1, 9, (math.inf, 9))],
)
def test_restarts_have_a_rate_limit_once_one_of_its_keys_is_set(count, period, rate):
    keys = {"restarts_rate_limit_n": count, "restarts_rate_limit_period_s": period}
    assert load_config(base={"env_settings": keys}).env_settings.restart_rate() == rate


def test_each_instance_has_its_own_restarts_in_all_and_for_a_period():
    quota = RestartQuota(3, RateLimit(2, 60), iter([0, 10, 59, 59, 61, 500]).__next__)
    quota.spend(0, "Boom."), quota.spend(0, "Boom.")
    with pytest.raises(EnvError, match=r"Gave up after 2 restarts in 60 s .* Boom"):
        quota.spend(0, "Boom.")
    assert "(1 of at most 3)" in quota.spend(1, "Boom.")
    assert "(3 of at most 3)" in quota.spend(0, "Boom.")
    with pytest.raises(EnvError, match="max_lifetime_restarts"):
        quota.spend(0, "Boom.")


class Greeter(SideChannel):
    """The stand-in's own channel, on which it says hello."""

    def __init__(self):
        super().__init__(uuid.UUID(int=1))
        self.games, self.heard = 0, set()

    def on_game_started(self):
        self.games += 1
        (message := OutgoingMessage()).write_string("welcome")
        self.queue_message_to_send(message)

    def on_message_received(self, message):
        self.heard.add((self.games, bytes(message.get_raw_bytes())))


def test_a_scripts_channels_and_their_settings_outlast_a_restart(tmp_path, caplog):
    build = make_build(tmp_path, "continuous", own_channel=True, crash_after=115)
    greeter, parameters = Greeter(), library.EnvironmentParametersChannel()
    parameters.set_float_parameter("wind", 1)
    config = {"default_settings": {"trainer_type": "random"}}
    with Trainer(build, config=config, side_channels=[greeter, parameters], restarts_rate_limit_n=1) as trainer:
        parameters.set_float_parameter("wind", 2)
        with pytest.raises(EnvError, match="Gave up after 1 restart in 60 s"):
            trainer.train(trainer.brain_set, steps=10**5)
    first, second = ([tuple(each) for each in launch.parameters] for launch in read_tally(build))
    assert (first, second) == ([("wind", 1), ("wind", 2)], [("wind", 2)])
    assert greeter.heard == {(1, b"hello"), (2, b"hello")} and not greeter.message_queue
    assert "is ignored" not in caplog.text


def test_each_instance_has_its_own_channels_and_only_the_first_a_window(tmp_path):
    build, greeters = make_build(tmp_path, "continuous", own_channel=True), [Greeter(), Greeter()]
    Trainer(build, num_envs=2, no_graphics_monitor=True, side_channels=lambda number: [greeters[number]]).close()
    assert [greeter.heard for greeter in greeters] == [{(1, b"hello")}] * 2
    assert ["-nographics" in launch.arguments for launch in read_tally(build)] == [False, True]


def test_a_camera_that_only_the_first_instance_renders_is_refused(tmp_path):
    factory = EnvFactory(make_build(tmp_path, "camera"), EnvOptions(no_graphics_monitor=True), count=2)
    with closing(Runner(factory)) as runner, pytest.raises(UserError, match="--no-graphics-monitor"):
        runner.specs()


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("Game", {"num_envs": 2}, "lambda instance"),
        ("Game", {"actors": 1}, "remote actors"),
        ("Game", {"side_channels": Greeter()}, "must be a list"),
        ("Game", {"side_channels": [Greeter(), Greeter()]}, "the same id"),
        ("builtin:sides", {}, "Only a Unity game"),
    ],
)
def test_side_channels_that_cannot_work_are_refused(env, settings, words):
    with pytest.raises(UserError, match=words):
        Trainer(env, **{"side_channels": [Greeter()], **settings})

"""What someone who follows the guide may get wrong, and what they are told."""

import socket
from unittest import mock

import numpy as np
import pytest
import yaml

from brains import ActionSpec, BrainSpec, Sensor
from brains.envs.unity import server
from brains.errors import EditorStopped, UserError
from tests.support.player import make_build
from tests.support.running import refused, run
from trainer.build import new_brain
from trainer.config import load_config
from trainer.report import charts

DISCRETE, CONTINUOUS = ActionSpec((2,)), ActionSpec(ranges=((-1, 1),))


def test_a_run_id_is_no_config_and_a_project_is_no_build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "results/ball", "MyGame/ProjectSettings":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "results/ball/configuration.yaml").touch()
    assert "Put --run-id before it" in refused("train ball --resume")
    assert "is a Unity project" in refused("train --env MyGame")


def test_a_setting_that_is_not_indented_is_told_its_place(tmp_path):
    (tmp_path / "game.yaml").write_text("default_settings:\nhyperparameters:\n  n_step: 5\n")
    with pytest.raises(UserError, match=r"line 2: hyperparameters: .* below `default_settings:`"):
        load_config(tmp_path / "game.yaml")


@pytest.mark.parametrize(
    ("actions", "setting", "note"),
    [
        (CONTINUOUS, "hyperparameters.target_update_period=100", "'Kart' gets dqn, as it has a setting that sac"),
        (DISCRETE, "hyperparameters.target_entropy=0", "target_entropy is left out for Kart (dqn)"),
        (CONTINUOUS, "hyperparameters.target_entropy=0", None),
        (CONTINUOUS, "trainer_type=dqn", None),
        (DISCRETE, "network_settings.memory.memory_size=8", None),
    ],
)
def test_auto_says_what_a_setting_of_one_algorithm_has_done(actions, setting, note, caplog):
    config = load_config(sets=[setting, "hyperparameters.buffer_size=500"])
    new_brain(BrainSpec("Kart", (Sensor("speed", (2,)),), actions), config, {}, {})
    assert note in caplog.text if note else not caplog.text


def test_a_second_command_is_not_sent_to_a_port_that_the_editor_never_dials(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(server, "EDITOR_PORT", port := taken.getsockname()[1])
        with pytest.raises(UserError, match="end that one with Ctrl-C") as refusal:
            server.Server(port)
    assert "--base-port" not in str(refusal.value)


def test_a_run_on_builds_is_evaluated_with_a_hint_and_goes_on_in_the_editor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("train --run-id ball --steps 50 --num-envs 2 --env", str(make_build(tmp_path, "hybrid")))
    evaluate = "evaluate --checkpoint results/ball --episodes 1"
    assert "add --time-scale 20" in run(evaluate).stderr
    assert "--time-scale" not in run(f"{evaluate} --time-scale 5").stderr

    def resumed(flags):
        return yaml.safe_load(run(f"train --run-id ball --resume --print-config {flags}").stdout)["env_settings"]

    assert resumed("")["num_envs"] == 2
    assert resumed("--env editor")["num_envs"] == 1
    assert resumed("--env editor --base-port 5010")["base_port"] == 5010


@pytest.mark.parametrize(("changed_at", "start"), [(500, 500), (600, 0), (700, 0)])
def test_the_chart_of_an_added_action_begins_where_it_was_added(changed_at, start):
    layer = charts.Curve([(np.array([600.0, 800.0]), np.ones(2))], "red")
    with mock.patch("matplotlib.axes.Axes.stackplot") as drawn:
        charts.stack([layer], charts.Marks([(changed_at, "black")]))
    assert drawn.call_args.args[0].tolist() == [start, 600, 800]


def test_a_stop_during_the_check_says_what_to_do():
    with mock.patch("brains.envs.scenes.scene.Scene.step", side_effect=EditorStopped("It left Play mode.")):
        assert "It left Play mode. Run the check again" in refused("inspect --check")

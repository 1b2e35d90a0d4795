"""What someone who follows the guide may get wrong, and what they are told."""

import pytest

from brains import ActionSpec, BrainSpec, Sensor
from brains.errors import UserError
from tests.support.running import refused
from trainer.build import new_brain
from trainer.config import load_config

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

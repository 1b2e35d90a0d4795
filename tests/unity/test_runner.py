"""A model that Unity's own sensors and `ModelRunner` feed plays as its agent does on what a trainer is sent."""

from dataclasses import replace

import pytest

from agents.registry import AGENTS
from brains import Brain, Sensor
from tests.trainer.test_export import exported, lively
from tests.unity.runner.scripts import SensorPlan, random_script
from trainer.export import export_brain

VECTOR, BUFFER = SensorPlan("vector", "A", (5,)), SensorPlan("buffer", "B", (4, 3))
ONE_TAG = SensorPlan("tags", "GridSensor-OneHot", (1, 5, 5), Png=True)
COUNTS = SensorPlan("counts", "GridSensor-Counting", (2, 5, 5))
CAMERA = SensorPlan("camera", "CameraSensor", (3, 16, 20), Png=True)
SENSORS = {
    "stacked vector": replace(VECTOR, Stacks=3),
    "buffer": BUFFER,
    "square buffer": replace(BUFFER, Shape=(3, 3)),
    "buffer of one row": replace(BUFFER, Shape=(1, 3)),
    "buffer of one column": replace(BUFFER, Shape=(4, 1)),
    "one tag": ONE_TAG,
    "one tag, stacked": replace(ONE_TAG, Stacks=3),
    "five tags, stacked": replace(ONE_TAG, Shape=(5, 5, 5), Stacks=4),
    "five tags, stacked, uncompressed": replace(ONE_TAG, Shape=(5, 5, 5), Stacks=2, Png=False),
    "counts": COUNTS,
    "camera": CAMERA,
    "grey camera with another name": replace(CAMERA, Name="Eye", Shape=(1, 16, 20)),
    "uncompressed camera": replace(CAMERA, Png=False),
}


def agent_for(play, script, name="dqn", legacy_images=False):
    return lively(AGENTS[name], play(script).spec(legacy_images))


def varies(playthrough):
    return len({tuple(action) for episode in playthrough.actions() for action in episode}) > 1


@pytest.mark.parametrize("sensor", SENSORS)
def test_each_kind_of_sensor_reaches_the_model_as_it_reaches_training(sensor, play, tmp_path):
    script = random_script([SENSORS[sensor]], continuous=2)  # SAC's actions show any change of its input
    agent = agent_for(play, script, "sac")
    played = play(script, exported(agent, tmp_path))
    assert played.failed_checks == []
    assert played.agreement(agent).all() and varies(played)


@pytest.mark.parametrize(("branches", "continuous"), [((4,), 0), ((2, 3), 1)], ids=["discrete", "hybrid"])
@pytest.mark.parametrize("name", [name for name, cls in AGENTS.items() if cls.Settings])
def test_each_agents_model_passes_unitys_checks_and_plays_as_trained(name, branches, continuous, play, tmp_path):
    script = random_script([VECTOR, BUFFER, CAMERA], branches, continuous)
    if name == "r2d2":  # Unity hands a later episode some memory, which is the subject of test_memory.py
        script["Agents"] = [episodes[:1] for episodes in script["Agents"]]
    agent = agent_for(play, script, name)
    played = play(script, exported(agent, tmp_path))
    assert played.failed_checks == []
    assert played.agreement(agent).all() and varies(played)


def test_a_model_for_the_other_version_misreads_a_buffer_and_unitys_checks_are_silent(play, tmp_path):
    script = random_script([BUFFER], continuous=2)
    agent = agent_for(play, script, "sac")
    [model] = export_brain(Brain("A", [agent]), tmp_path, "3.0" if agent.spec.ml_agents < "3" else "2.0")
    played = play(script, model)
    assert played.failed_checks == [] and played.agreement(agent).mean() < 0.5


def test_a_grid_with_one_tag_plays_as_an_earlier_release_trained_it(play, tmp_path):
    script = random_script([ONE_TAG], continuous=2)
    agent = agent_for(play, script, "sac", legacy_images=True)
    played = play(script, exported(agent, tmp_path))
    assert played.agreement(agent, legacy_images=True).all()
    assert played.agreement(agent).mean() < 0.5


def test_unitys_checks_notice_a_model_that_does_not_fit(play, tmp_path):
    script = random_script([VECTOR], (4,))
    spec = replace(play(script).spec(), sensors=(Sensor("A", (6,)),))
    [failure] = play(script, exported(lively(AGENTS["dqn"], spec), tmp_path)).failed_checks
    assert "shape [?x5] but was expecting [?x6]" in failure


def test_at_a_temperature_a_model_with_two_memories_passes_unitys_checks_and_draws(play, tmp_path):
    script = random_script([VECTOR], (2, 3), 1)
    script["Agents"] = [episodes[:1] for episodes in script["Agents"]]
    agent = agent_for(play, script, "r2d2")
    played = play(script, *export_brain(Brain("A", [agent]), tmp_path, temperature=3))
    assert played.failed_checks == [] and varies(played)
    assert played.agreement(agent).mean() < 0.5

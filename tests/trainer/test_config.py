"""The layers of a config, and what reaches the agents."""

import json
import math
import re
import runpy
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.algorithms.r2d2 import R2D2Settings
from agents.dqn import DQNSettings
from brains.envs.base import EnvOptions
from brains.errors import UserError
from brains.specs import ActionSpec, BrainSpec, Sensor
from trainer.config import load_config, starter_config

DOCS = Path(__file__).parents[2] / "docs"
FULL = """
default_settings:
  max_steps: 5e5
  hyperparameters: {learning_rate: 3e-4, n_step: 2, tau: 0.01}
  self_play: {save_steps: 100}
behaviors:
  Striker:
    trainer_type: r2d2
    hyperparameters: {n_step: 7, tau: null}
    network_settings: {memory: {sequence_length: 16}}
    reward_signals: {rnd: {strength: 0.1}}
    mirror:
      observations: {0: {flip_axes: [0, 2]}, body: {negate: [0], swap: [[2, 3]]}}
      discrete_actions: {0: {swap: [[1, 2]]}}
  Goalie?team=1:
    self_play: null
  Mine:
    trainer_type: my.module:Agent
    hyperparameters: {knob: [1, a], nothing: null}
    network_settings: {anything: 3}
env_wrappers:
  - reward_clip: {min_r: -0.5, max_r: .inf}
  - my.module:Wrapper
environment_parameters:
  gravity: 9.8
  mass: {sampler_type: gaussian, sampler_parameters: {mean: 2}}
  wall:
    curriculum:
      - {name: 1, value: 1, completion_criteria: {behavior: "Late?team=0"}}
      - {name: High, value: 4}
env_settings: {seed: 4, env_args: [--level, 010], num_areas: 2}
engine_settings: {time_scale: 5, no_graphics: true}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, **layers):
        path = tmp_path / "config.yaml"
        path.write_text(text, encoding="utf-8")
        return load_config(path, **layers)

    return load


def hyperparameters(config, name, defaults={}):  # noqa: B006
    return config.behavior(name, defaults).agent_keywords().get("hyperparameters")


def test_no_config_sets_nothing(caplog):
    config = load_config()
    behavior = config.behavior("Any")
    assert (behavior.trainer_type, behavior.max_steps, behavior.self_play) == ("dqn", None, None)
    assert behavior.agent_keywords() == {}
    assert config.env_options() == EnvOptions()
    assert not caplog.messages


def test_sections_reach_the_agents(load):
    config = load(FULL)
    striker = R2D2Settings.from_keywords(config.behavior("Striker").agent_keywords())
    assert (striker.max_steps, striker.hyperparameters.learning_rate) == (500_000, 3e-4)
    assert (striker.hyperparameters.n_step, striker.hyperparameters.tau) == (7, None)
    assert striker.network_settings.memory.sequence_length == 16
    assert striker.mirror.discrete_actions[0].swap == [(1, 2)]
    assert config.behavior("Goalie").agent_keywords() == {
        "max_steps": 500_000,
        "hyperparameters": {"learning_rate": 3e-4, "n_step": 2, "tau": 0.01},
    }
    assert config.behavior("Mine").agent_keywords() == {
        **{"learning_rate": 3e-4, "n_step": 2, "tau": 0.01, "knob": [1, "a"], "nothing": None},
        "network_settings": {"anything": 3},
    }
    assert config.env_options() == EnvOptions(
        seed=4, env_args=("--level", "010"), num_areas=2, time_scale=5, no_graphics=True
    )
    assert load(FULL, agents=["Striker=random"]).behavior("Striker").agent_keywords() == {}


def test_self_play_is_inherited_unless_null(load):
    config = load(FULL)
    assert config.behavior("Striker").self_play.turn(10**6) == 500
    assert config.behavior("Goalie?team=0").self_play is None
    assert load_config(sets=["self_play={}"]).behavior("Any").self_play.save_steps == 20_000
    assert load(FULL, sets=["self_play.window=3"]).behavior("Goalie").self_play.window == 3
    assert load_config(sets=["self_play=null"]).behavior("Any", {"self_play": {}}).self_play is None


def test_each_layer_beats_the_ones_before(load):
    scene = {"hyperparameters": {"n_step": 1, "batch_size": 9}}
    default = "default_settings: {hyperparameters: {n_step: 2}}\n"
    own = default + "behaviors: {A: {hyperparameters: {n_step: 3}}}"
    for_all, for_one = "hyperparameters.n_step=4", "A.hyperparameters.n_step=5"
    configs = [load(""), load(default), load(own), load(own, sets=[for_all]), load(own, sets=[for_one, for_all])]
    assert [hyperparameters(config, "A", scene) for config in configs] == [
        {"n_step": n, "batch_size": 9} for n in range(1, 6)
    ]


def test_flags_beat_the_file_which_beats_the_stored_run(load):
    base = {"env_settings": {"seed": 1, "num_envs": 2, "base_port": 6000}}
    flags = {"env_settings.seed": 3, "env_settings.num_envs": None, "checkpoint_settings.results_dir": Path("out")}
    config = load("env_settings: {seed: 2, num_envs: 4}", base=base, flags=flags)
    assert (config.env_settings.seed, config.env_settings.num_envs, config.env_settings.base_port) == (3, 4, 6000)
    assert config.checkpoint_settings.results_dir == "out"
    assert base == {"env_settings": {"seed": 1, "num_envs": 2, "base_port": 6000}}


def test_agent_flags(load, caplog):
    config = load(FULL.replace("anything", "num_layers"), agents=["Goalie?team=1=r2d2", "apex"])
    types = {name: config.behavior(name).trainer_type for name in ("Striker", "Goalie", "Mine", "Late")}
    assert types == {"Striker": "apex", "Goalie": "r2d2", "Mine": "apex", "Late": "apex"}
    assert "network_settings" not in config.behavior("Striker").agent_keywords()
    assert "network_settings.memory is left out for Striker (apex): only r2d2 uses it." in caplog.messages
    assert "behaviors.Mine.hyperparameters.knob" in caplog.text


def test_defaults_serve_mixed_agents(load, caplog):
    config = load("default_settings: {hyperparameters: {burn_in: 4}}\nbehaviors: {A: {trainer_type: r2d2}, B: }")
    assert (hyperparameters(config, "A"), hyperparameters(config, "B")) == ({"burn_in": 4}, None)
    assert caplog.messages == [
        "hyperparameters.burn_in is left out for B (dqn), any other behaviour (dqn): only r2d2 uses it."
    ]
    assert hyperparameters(load_config(base=config.to_dict(), agents=["r2d2"]), "B") == {"burn_in": 4}


def test_free_form_defaults_stay_with_the_users_class(load, caplog):
    config = load("default_settings: {trainer_type: 'm:C', hyperparameters: {knob: 1, n_step: 2}}", agents=["A=dqn"])
    assert hyperparameters(config, "A") == {"n_step": 2}
    assert config.behavior("B", {"hyperparameters": {"tau": 1}}).agent_keywords() == {"knob": 1, "n_step": 2}
    assert "hyperparameters.knob is left out for A (dqn): only m:C uses it." in caplog.messages


@pytest.mark.parametrize("name", ["MinAtar/Breakout-v1", "Agent.v2", "Großer Fisch 魚", "1.10", "On", "a.b.c"])
@pytest.mark.parametrize("team", ["", "?team=1"])
def test_flags_take_any_name(name, team):
    config = load_config(agents=[f"{name}{team}=apex"], sets=[f"{name}{team}.hyperparameters.n_step=9"])
    assert list(config.named_behaviors()) == [name]
    assert (config.behavior(name).trainer_type, hyperparameters(config, name)) == ("apex", {"n_step": 9})
    assert list(load_config(sets=[f"behaviors.{name}{team}.max_steps=9"]).behaviors) == [name]


def test_a_known_name_may_hold_a_key(load):
    assert load("behaviors: {Fish.mirror: }", sets=["Fish.mirror.max_steps=5"]).behavior("Fish.mirror").max_steps == 5


def test_set_reaches_the_top_level(load):
    sets = [
        "environment_parameters.wall={sampler_type: uniform, sampler_parameters: {}}",
        "environment_parameters.mass.sampler_parameters.mean=5",
        "environment_parameters.gravity=null",
        "checkpoint_settings.run_id=1.10",
    ]
    config = load_config(base=load(FULL).to_dict(), sets=sets)
    assert config.to_dict()["environment_parameters"] == {
        "mass": {"sampler_type": "gaussian", "sampler_parameters": {"mean": 5}},
        "wall": {"sampler_type": "uniform", "sampler_parameters": {}},
    }
    assert config.checkpoint_settings.run_id == "1.10"


def test_named_behaviors_come_with_their_place(load):
    named = load(FULL, agents=["New=dqn"], sets=["Other.max_steps=1"]).named_behaviors()
    assert list(named) == ["Striker", "Goalie", "Mine", "New", "Other", "Late"]
    assert named["Goalie"].endswith("config.yaml, line 15)")
    assert "--agent New=dqn" in named["New"] and "--set Other.max_steps=1" in named["Other"]
    assert named["Late"].startswith("environment_parameters.wall.curriculum.0.completion_criteria.behavior")


def test_stored_config_reads_back(load):
    config = load(FULL)
    again = load_config(base=json.loads(json.dumps(config.to_dict())))
    assert again == config != load(FULL, sets=["max_steps=1"])
    assert again.env_wrappers[0]["reward_clip"]["max_r"] == math.inf
    assert "batch_size" not in json.dumps(config.to_dict())


def test_printed_config_spells_out_defaults_and_means_the_same(load):
    config = load(FULL)
    text = config.to_yaml(["Late"], {"Late": {"summary_freq": 77}})
    printed = yaml.safe_load(text)["behaviors"]
    assert printed["Late"]["hyperparameters"]["batch_size"] == DQNSettings().hyperparameters.batch_size
    assert printed["Striker"]["hyperparameters"]["burn_in"] == R2D2Settings().hyperparameters.burn_in
    assert printed["Late"]["summary_freq"] == 77
    again = load(text)
    for name in ("Striker", "Goalie", "Mine", "Unnamed"):
        assert again.behavior(name).spelled_out() == config.behavior(name).spelled_out()
    assert again.environment_parameters == config.environment_parameters
    assert (again.env_wrappers, again.env_options()) == (config.env_wrappers, config.env_options())
    assert again.to_yaml() == text


def test_printed_config_without_behaviors_leaves_a_scene_its_budget(load):
    text = load_config(agents=["r2d2"]).to_yaml()
    assert yaml.safe_load(text)["default_settings"]["network_settings"]["memory"]["memory_size"] > 0
    assert load(text).behavior("Fish", {"max_steps": 123}).max_steps == 123


NAMES = st.text(min_size=1, max_size=12) | st.sampled_from(
    ["1e3", "null", "<<", "010", "a: b", "# x", "yes", "x" * 300]
)


@settings(max_examples=40)
@given(name=NAMES)
def test_any_name_survives_the_starter_and_the_printed_config(tmp_path_factory, name):
    spec = BrainSpec(name, (Sensor(name, (3,)),), ActionSpec((2,), ((-1, 1),)))
    path = tmp_path_factory.getbasetemp() / "starter.yaml"
    path.write_text(starter_config({name: spec}, name), encoding="utf-8")
    config = load_config(path)
    assert (list(config.behaviors), config.env_settings.env_path) == ([name], name)
    assert config.behavior(name).agent_keywords() == {}
    path.write_text(config.to_yaml(), encoding="utf-8")
    again = load_config(path)
    assert (list(again.behaviors), again.env_settings.env_path) == ([name], name)


def test_the_starters_comments_load_too(load):
    spec = BrainSpec("Fish", (Sensor("eyes", (3,)),), ActionSpec((2,), ((-1, 1),)))
    text = re.sub(r"# (\w+:)", r"\1", starter_config({"Fish": spec}, None))
    keywords = load(text).behavior("Fish").agent_keywords()
    assert set(keywords) == {"max_steps", "hyperparameters", "network_settings", "reward_signals"}
    assert load(starter_config({}, None)) == load_config()


def test_a_scenes_bad_default_is_an_error():
    with pytest.raises(UserError, match=r"behaviors\.Fish\.max_steps"):
        load_config().behavior("Fish", {"max_steps": 0})


def test_the_reference_is_current():
    script = runpy.run_path(str(DOCS / "make_config_reference.py"))
    current = (DOCS / "config.md").read_text(encoding="utf-8")
    assert current == script["page"](), "Run: python docs/make_config_reference.py"
